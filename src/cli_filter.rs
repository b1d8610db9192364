//! `cli_filter_gpu_mem.so`: turns what people type into what Slurm schedules.
//!
//! The controller cannot do this alone: srun sends its own request again for the step.

use std::cell::OnceCell;
use std::env;

use gpu_mem_model::node::environment::{
    PER_GPU_VARIABLE, SHARE_VARIABLE, Target, step_limit_variable,
};
use gpu_mem_model::placement::cluster::{Cluster, Node, StoredJob};
use gpu_mem_model::request::{
    Decision, EnclosingJob, FOR_WHOLE_GPUS, RawRequest, Scope, Size, Stage, decide,
};
use gpu_mem_model::{GPU, Result, hostlist, refuse};

use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::hooks::cli_filter::CliFilterPlugin;
use crate::slurm::options::Options;
use crate::slurm::{process, rpc};

/// The options that can name GPUs. Those that start with `gpus` hold only `[type:]count`.
const LISTS: [(&str, Scope); 6] = [
    ("gres", Scope::Node),
    ("tres-per-task", Scope::Task),
    ("gpus", Scope::Job),
    ("gpus-per-node", Scope::Node),
    ("gpus-per-socket", Scope::Socket),
    ("gpus-per-task", Scope::Task),
];
const GPU_BINDINGS: [&str; 2] = ["gpu-bind", "accel-bind"];

pub struct CliFilter;

impl CliFilterPlugin for CliFilter {
    fn before_submit(options: &mut Options) -> Result {
        let lists = LISTS.map(|(name, scope)| (scope, as_tres_list(options, name)));
        let [mib_on_node, mib_per_gpu] =
            [SHARE_VARIABLE, PER_GPU_VARIABLE].map(|name| env::var(name).ok());
        // Only srun has `--jobid`, and reads it from the environment too.
        let stage = match options.get("jobid").and_then(|id| id.parse().ok()) {
            Some(id) => Stage::Step(EnclosingJob {
                id,
                mib_on_node: mib_on_node.as_deref(),
                mib_per_gpu: mib_per_gpu.as_deref(),
                has_gpus: env::var_os(Target::Job.positions_variable()).is_some(),
            }),
            None => Stage::Command {
                is_srun: options.is_srun(),
            },
        };
        let is_given = |name: &str| options.get(name).is_some();
        let request = RawRequest {
            stage,
            lists: &lists,
            size: size(options),
            tres_bind: &tres_bind(options),
            has_gpu_bind: GPU_BINDINGS.into_iter().any(is_given),
            wants_whole_nodes: matches!(
                options.get("exclusive").as_deref(),
                Some("exclusive" | "allocation" | "topo")
            ),
            whole_gpu_option: FOR_WHOLE_GPUS.into_iter().find(|(name, _)| is_given(name)),
        };
        let decision = decide(&request, &RemoteCluster::default(), SLURM_VERSION)?;
        if let (Stage::Step(job), Some(mib)) = (stage, decision.step_limit_mib) {
            process::set_variable(&step_limit_variable(job.id), &mib.to_string());
        }
        apply(decision, &lists, options)
    }
}

/// From 23.11, `--gpu-bind` is another way to set the same value.
fn tres_bind(options: &Options) -> String {
    let of_gpus = || {
        options
            .get("gpu-bind")
            .filter(|_| SLURM_VERSION.binds_any_gres())
    };
    let either = options
        .get("tres-bind")
        .or_else(|| Some(format!("gres/{GPU}:{}", of_gpus()?)));
    either.unwrap_or_default()
}

fn size(options: &Options) -> Size {
    // The least of a range such as `2-4`.
    let number = |name| options.get(name)?.split(['-', ',']).next()?.parse().ok();
    let named = || Some(hostlist::count(&options.get("nodelist")?).ok()? as u64);
    Size {
        nodes: number("nodes").or_else(named),
        tasks: number("ntasks"),
        tasks_per_node: number("ntasks-per-node"),
    }
}

fn as_tres_list(options: &Options, name: &str) -> String {
    match options.get(name) {
        Some(counts) if name.starts_with("gpus") => {
            let entries: Vec<_> = counts
                .split(',')
                .map(|count| format!("{GPU}:{count}"))
                .collect();
            entries.join(",")
        }
        // Slurm's word for an empty list, which would be wrong beside an entry.
        Some(list) if list.eq_ignore_ascii_case("none") => String::new(),
        list => list.unwrap_or_default(),
    }
}

fn apply(decision: Decision, old_lists: &[(Scope, String)], options: &mut Options) -> Result {
    if let Some(bindings) = &decision.tres_bind {
        options.set("tres-bind", bindings)?;
    }
    if let Some(count) = decision.node_count {
        options.set("nodes", &count.to_string())?;
    }
    for name in GPU_BINDINGS {
        if decision.drops_gpu_bind && options.get(name).is_some() {
            options.set(name, "")?;
        }
    }
    if !decision.excluded_nodes.is_empty() {
        let all: Vec<_> = options
            .get("exclude")
            .into_iter()
            .chain(decision.excluded_nodes)
            .collect();
        options.set("exclude", &all.join(","))?;
    }
    let lists = || LISTS.iter().zip(old_lists).zip(&decision.lists);
    if lists().any(|((_, (_, old)), new)| new != old) {
        // These come first: on 23.11, clearing `--gpus-per-task` also clears `--tres-per-task`.
        let cleared = lists().filter(|((_, (_, old)), new)| new.is_empty() && !old.is_empty());
        let set = lists().filter(|(_, new)| !new.is_empty());
        for (((name, _), _), new) in cleared.chain(set) {
            options.set(name, new)?;
        }
    }
    Ok(())
}

/// The cluster as the controller shows it to a user. The common requests ask it nothing.
#[derive(Default)]
struct RemoteCluster {
    /// Each node's name and `Gres=` value, or `None` if the controller did not answer.
    nodes: OnceCell<Option<Vec<(String, String)>>>,
}

struct RemoteNode<'a> {
    name: &'a str,
    gres: &'a str,
}

impl Cluster for RemoteCluster {
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>> {
        let Some(nodes) = self.nodes.get_or_init(rpc::node_gres) else {
            refuse!(
                Daemon,
                "cannot ask the controller which GPUs it has",
                "check `scontrol ping`"
            );
        };
        Ok(nodes.iter().map(|(name, gres)| RemoteNode { name, gres }))
    }

    fn job(&self, id: u32) -> Option<StoredJob> {
        rpc::job(id)
    }
}

impl Node for RemoteNode<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn gres(&self) -> &str {
        self.gres
    }
}

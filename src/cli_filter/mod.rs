//! `cli_filter_gpu_mem.so`: turns what people type into what Slurm schedules.
//!
//! The controller cannot do this alone: srun sends its own request again for the step.

mod as_asked;
mod cluster;
mod per_gpu;

use std::env;
use std::sync::atomic::{AtomicBool, Ordering};

use gpu_mem_model::node::environment::{
    PER_GPU_VARIABLE, SHARE_VARIABLE, Target, step_limit_variable,
};
use gpu_mem_model::placement::reach::NodeOptions;
use gpu_mem_model::request::{
    Decision, EnclosingJob, RawRequest, Scope, Share, Size, Stage, decide,
};
use gpu_mem_model::{GPU, Result, hostlist, retry};

use crate::slurm::conf::{Conf, SLURM_VERSION};
use crate::slurm::hooks::cli_filter::CliFilterPlugin;
use crate::slurm::options::Options;
use crate::slurm::process;
use as_asked::AsAsked;
use cluster::RemoteCluster;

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
/// Slurm's own copies of `--gpu-mem-retry`, from which a command would read it again.
const SLURMS_RETRY_VARIABLES: [&str; 2] = [
    "_SLURM_SPANK_OPTION_gpu_mem_gpu_mem_retry",
    "SLURM_SPANK__SLURM_SPANK_OPTION_gpu_mem_gpu_mem_retry",
];

pub struct CliFilter;

impl CliFilterPlugin for CliFilter {
    /// A job that is submitted from another inherits none of its options.
    fn before_options() {
        as_asked::forget();
        for name in [retry::VARIABLE].iter().chain(&SLURMS_RETRY_VARIABLES) {
            process::unset_variable(name);
        }
    }

    fn before_submit(options: &mut Options, component: u32, conf: Conf) -> Result {
        // Only srun has `--jobid`, and reads it from the environment too.
        let job_id = options.get("jobid").and_then(|id| id.parse().ok());
        if job_id.is_some() {
            as_asked::leave_out_of_step(options)?;
        }
        let lists = LISTS.map(|(name, scope)| (scope, as_tres_list(options, name)));
        let [mib_on_node, mib_per_gpu] =
            [SHARE_VARIABLE, PER_GPU_VARIABLE].map(|name| env::var(name).ok());
        let stage = match job_id {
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
        let (per_gpu, host) = per_gpu::read(options);
        let request = RawRequest {
            stage,
            lists: &lists,
            size: size(options),
            tres_bind: &tres_bind(options),
            has_gpu_bind: GPU_BINDINGS.iter().any(|name| options.get(name).is_some()),
            wants_whole_nodes: matches!(
                options.get("exclusive").as_deref(),
                Some("exclusive" | "allocation" | "topo")
            ),
            per_gpu,
            host,
        };
        let cluster = RemoteCluster::new(conf, node_options(options), request.size, job_id);
        let decision = decide(&request, &cluster, SLURM_VERSION)?;
        if let Some(id) = job_id {
            if let Some(mib) = decision.step_limit_mib {
                process::set_variable(&step_limit_variable(id), &mib.to_string());
            }
            return apply(decision, &lists, options);
        }
        prepare_retry(options, &decision, component)?;
        let as_asked = AsAsked::read(options);
        apply(decision, &lists, options)?;
        // Slurm names each component's variables apart, and these would speak for all.
        if component == 0 {
            as_asked.export(options);
        }
        Ok(())
    }
}

/// `--gpu-mem-retry` is the SPANK plugin's, which has left its value in the environment.
fn prepare_retry(options: &mut Options, decision: &Decision, component: u32) -> Result {
    static IS_GIVEN: AtomicBool = AtomicBool::new(false);
    let most_mib = env::var(retry::VARIABLE)
        .ok()
        .and_then(|mib| mib.parse().ok());
    if !IS_GIVEN.fetch_or(most_mib.is_some(), Ordering::Relaxed) && most_mib.is_none() {
        return Ok(());
    }
    let scopes = LISTS.iter().map(|(_, scope)| *scope);
    let lists: Vec<_> = scopes.zip(&decision.lists).collect();
    let asking = retry::Asking {
        most_mib: most_mib.unwrap_or(0),
        share: Share::of_job(&lists),
        is_batch: options.is_sbatch(),
        is_heterogeneous: component > 0,
        forbids_requeue: options.get("no-requeue").as_deref() == Some("no-requeue"),
    };
    asking.check()?;
    options.set("requeue", "yes")?;
    // Otherwise the next run would wipe out why there is one.
    if options.get("open-mode").is_none() {
        options.set("open-mode", "append")?;
    }
    Ok(())
}

fn node_options(options: &Options) -> NodeOptions {
    NodeOptions {
        partitions: options.get("partition"),
        constraint: options.get("constraint"),
        nodelist: options.get("nodelist"),
        exclude: options.get("exclude"),
        reservation: options.get("reservation"),
    }
    .without_empty()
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
    // A range such as `2-4`, a list such as `2,4`, or a range with a stride such as `2-8:2`.
    let nodes = options.get("nodes").unwrap_or_default();
    let range = nodes.split(':').next().unwrap_or_default();
    let counts = || {
        range
            .split(['-', ','])
            .filter_map(|count| count.parse().ok())
    };
    let named = || Some(hostlist::count(&options.get("nodelist")?).ok()? as u64);
    Size {
        nodes: counts().min().or_else(named),
        most_nodes: counts().max(),
        tasks: options.number("ntasks"),
        tasks_per_node: options.number("ntasks-per-node"),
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
    if let Some(prefix) = decision.comment_prefix {
        options.set(
            "comment",
            &(prefix + &options.get("comment").unwrap_or_default()),
        )?;
    }
    if let Some(amounts) = decision.host {
        per_gpu::replace(options, amounts)?;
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

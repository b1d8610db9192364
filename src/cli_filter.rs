//! `cli_filter_gpu_mem.so`: turns what people type into what Slurm schedules.
//!
//! The controller cannot do this alone: srun sends its own request again for the step.

use std::env;
use std::ffi::c_int;

use gpu_mem_model::node::environment::SHARE_VARIABLE;
use gpu_mem_model::placement::capacity::check_fits;
use gpu_mem_model::placement::node_gres::{Unknown, card_bounds, gpu_count, trade_type_for_nodes};
use gpu_mem_model::request::binding::split_harmful;
use gpu_mem_model::request::{Request, Scope, Share, asks_for_gpus, mentions, without_single_gpu};
use gpu_mem_model::{GPU, GPU_MEM, Refusal, refuse};

use crate::slurm::edge::hooks;
use crate::slurm::options::Options;
use crate::slurm::version::{BINDS_ANY_GRES, GRES_PREFIX};
use crate::slurm::{ERROR, SUCCESS, rpc, sys};

/// The options that can name GPUs. Those that start with `gpus` hold only `[type:]count`.
const LISTS: [(&str, Scope); 6] = [
    ("gres", Scope::Node),
    ("tres-per-task", Scope::Task),
    ("gpus", Scope::Job),
    ("gpus-per-node", Scope::Node),
    ("gpus-per-socket", Scope::Socket),
    ("gpus-per-task", Scope::Task),
];

/// Options that Slurm applies only to whole GPUs, and what to do about each.
const FOR_WHOLE_GPUS: [(&str, &str); 4] = [
    ("cpus-per-gpu", "use --cpus-per-task"),
    ("mem-per-gpu", "use --mem"),
    ("ntasks-per-gpu", "use --ntasks-per-node"),
    ("gpu-freq", "other jobs use the same card, so leave it out"),
];

hooks! {
    /// srun, sbatch and salloc, as the user, before they read their options.
    fn cli_filter_p_setup_defaults(_options: *mut sys::slurm_opt_t, _early: bool)
        -> c_int, or ERROR => {
        SUCCESS
    }

    /// The same, once for each component, after they have read options from every source.
    fn cli_filter_p_pre_submit(options: *mut sys::slurm_opt_t, _component: c_int)
        -> c_int, or ERROR => {
        // SAFETY: Slurm passes the command's options, and waits.
        match rewrite(&mut unsafe { Options::new(options) }) {
            Ok(()) => SUCCESS,
            Err(refusal) => {
                log::error!("{refusal}");
                ERROR
            }
        }
    }

    /// The same, after the job has an id.
    fn cli_filter_p_post_submit(_component: c_int, _job: u32, _step: u32) {}
}

fn rewrite(options: &mut Options) -> Result<(), Refusal> {
    let typed = LISTS.map(|(name, scope)| (scope, list(options, name)));
    let Some(mut request) = Request::parse(
        &typed
            .each_ref()
            .map(|(scope, list)| (*scope, list.as_str())),
    )?
    else {
        return use_the_jobs_share(options, &typed[0].1);
    };
    for (name, advice) in FOR_WHOLE_GPUS {
        if options.get(name).is_some() {
            refuse!("--{name} needs whole GPUs and cannot go with gpu_mem; {advice}");
        }
    }
    let whole_gpus = match enclosing_job(options) {
        // In a step, --exclusive means something else.
        Some(job) if has_whole_gpus(job) => Some(1),
        Some(_) => {
            // The job has one card on each node, and may know it by no type.
            request.share.gpu_type = None;
            None
        }
        None if takes_whole_nodes(options) => Some(choose_whole_nodes(options, &request.share)?),
        None => {
            if request.share.gpu_type.is_some() && options.is_srun() {
                choose_nodes_of_type(options, &mut request.share)?;
            }
            None
        }
    };
    let lists = match whole_gpus {
        Some(count) => request.as_whole_gpus(GRES_PREFIX, count),
        None => {
            unbind(options, binding_changes(options))?;
            request.as_share(GRES_PREFIX)
        }
    };
    for (((name, _), (_, old)), new) in LISTS.iter().zip(&typed).zip(&lists) {
        if new != old {
            options.set(name, new)?;
        }
    }
    Ok(())
}

/// An option's value as a TRES list.
fn list(options: &Options, name: &str) -> String {
    match options.get(name) {
        Some(counts) if name.starts_with("gpus") => {
            let entries: Vec<_> = counts
                .split(',')
                .map(|count| format!("{GPU}:{count}"))
                .collect();
            entries.join(",")
        }
        // Slurm's word for an empty list, which would be wrong beside an entry.
        value => value
            .filter(|list| !list.eq_ignore_ascii_case("none"))
            .unwrap_or_default(),
    }
}

/// The job in which this command starts a step. Only srun has `--jobid`, and reads it
/// from the environment too.
fn enclosing_job(options: &Options) -> Option<u32> {
    options.get("jobid")?.parse().ok()
}

/// Slurm would keep a share on a whole node waiting for ever.
fn takes_whole_nodes(options: &Options) -> bool {
    matches!(
        options.get("exclusive").as_deref(),
        Some("exclusive" | "allocation" | "topo")
    )
}

/// A step of such a job cannot have a share, so it gets one of the job's GPUs.
fn has_whole_gpus(job: u32) -> bool {
    env::var_os(SHARE_VARIABLE).is_none()
        && rpc::job_tres(job).is_some_and(|tres| asks_for_gpus(&tres) && !mentions(&tres, GPU_MEM))
}

/// The controller will see a request for whole GPUs and no size, so this excludes the nodes
/// whose cards are too small. It returns the number of GPUs that all the rest have,
/// as srun's step gets only what it asks for.
fn choose_whole_nodes(options: &mut Options, share: &Share) -> Result<u64, Refusal> {
    let nodes = load_nodes()?;
    let cards = |gres| card_bounds(gres, Unknown::AssumeEqual);
    check_fits(
        share,
        nodes.iter().flat_map(|(_, gres)| cards(gres)),
        "in the cluster",
    )?;
    let (fitting, too_small): (Vec<_>, Vec<_>) = (nodes.iter())
        .filter(|(_, gres)| gpu_count(gres, None) > 0)
        .partition(|(_, gres)| cards(gres).iter().any(|card| card.holds(share)));
    exclude(options, too_small.iter().map(|(name, _)| name.as_str()))?;
    let counts = fitting
        .iter()
        .map(|(_, gres)| gpu_count(gres, share.gpu_type.as_deref()));
    Ok(counts.min().unwrap_or(1))
}

/// The controller does this for sbatch and salloc, but srun's step must ask for the same.
fn choose_nodes_of_type(options: &mut Options, share: &mut Share) -> Result<(), Refusal> {
    let nodes = load_nodes()?;
    let nodes = || {
        nodes
            .iter()
            .map(|(name, gres)| (name.as_str(), gres.as_str()))
    };
    let bounds = nodes().flat_map(|(_, gres)| card_bounds(gres, Unknown::AssumeTotal));
    check_fits(share, bounds, "in the cluster")?;
    exclude(options, trade_type_for_nodes(share, nodes))
}

fn load_nodes() -> Result<Vec<(String, String)>, Refusal> {
    let Some(nodes) = rpc::node_gres() else {
        refuse!("cannot ask the controller which GPUs it has; check `scontrol ping`");
    };
    Ok(nodes)
}

fn exclude<'a>(
    options: &mut Options,
    nodes: impl IntoIterator<Item = &'a str>,
) -> Result<(), Refusal> {
    let nodes = nodes.into_iter().map(String::from);
    let excluded: Vec<_> = options.get("exclude").into_iter().chain(nodes).collect();
    options.set("exclude", &excluded.join(","))
}

/// The binding options that would take a share's card away, each with what may stay of it.
fn binding_changes(options: &Options) -> Vec<(&'static str, String)> {
    let mut changes = Vec::new();
    if let Some(bindings) = options.get("tres-bind") {
        let (harmful, rest) = split_harmful(&bindings, BINDS_ANY_GRES);
        changes.extend((!harmful.is_empty()).then(|| ("tres-bind", rest.join("+"))));
    }
    for name in ["gpu-bind", "accel-bind"] {
        changes.extend(
            (!BINDS_ANY_GRES && options.get(name).is_some()).then(|| (name, String::new())),
        );
    }
    changes
}

fn unbind(options: &mut Options, changes: Vec<(&str, String)>) -> Result<(), Refusal> {
    changes
        .iter()
        .try_for_each(|(name, value)| options.set(name, value))
}

/// A step that names no share inherits its job's. So does one that repeats the `gpu:1` of
/// a job that asked for `gpu:1,gpu_mem:8G`.
fn use_the_jobs_share(options: &mut Options, gres: &str) -> Result<(), Refusal> {
    let share = env::var(SHARE_VARIABLE).ok();
    let on_whole_gpus = share.is_none() && env::var_os("SLURM_JOB_GPUS").is_some();
    let repeated = share.zip(without_single_gpu(gres));
    let bindings = binding_changes(options);
    if on_whole_gpus || repeated.is_none() && bindings.is_empty() {
        return Ok(());
    }
    // The variable may be left over from another job, so the controller has the last word.
    let tres = enclosing_job(options).and_then(rpc::job_tres);
    if !tres.is_some_and(|tres| mentions(&tres, GPU_MEM) && !asks_for_gpus(&tres)) {
        return Ok(());
    }
    if let Some((mib, rest)) = repeated {
        let gres = format!("{rest},{GRES_PREFIX}{GPU_MEM}:{mib}");
        options.set("gres", gres.trim_start_matches(','))?;
    }
    unbind(options, bindings)
}

//! `cli_filter_gpu_mem.so`: turns what people type into what Slurm schedules.
//!
//! The controller cannot do this alone: srun sends its own request again for the step.

use std::env;
use std::ffi::c_int;

use gpu_mem_model::capacity::check_fits;
use gpu_mem_model::environment::SHARE_VARIABLE;
use gpu_mem_model::node_gres::{Unknown, card_bounds};
use gpu_mem_model::request::{Request, Scope, Share, asks_for_gpus, mentions, without_single_gpu};
use gpu_mem_model::{GPU, GPU_MEM, Refusal, refuse};

use crate::slurm::edge::hooks;
use crate::slurm::options::Options;
use crate::slurm::version::GRES_PREFIX;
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
    let Some(request) = Request::parse(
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
    let whole_gpu = match enclosing_job(options) {
        // A step: --exclusive means something else here. Its job may have whole GPUs instead.
        Some(job) => {
            env::var_os(SHARE_VARIABLE).is_none()
                && rpc::job_tres(job)
                    .is_some_and(|tres| asks_for_gpus(&tres) && !mentions(&tres, GPU_MEM))
        }
        None if takes_whole_nodes(options) => {
            exclude_small_cards(options, &request.share)?;
            true
        }
        None => false,
    };
    let lists = if whole_gpu {
        request.as_whole_gpu(GRES_PREFIX)
    } else {
        request.as_share(GRES_PREFIX)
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

/// The controller will see a request for a whole GPU and not the size, so check that here.
fn exclude_small_cards(options: &mut Options, share: &Share) -> Result<(), Refusal> {
    let Some(nodes) = rpc::node_gres() else {
        refuse!("cannot ask the controller for the sizes of its GPUs; check `scontrol ping`");
    };
    let cards = |gres| card_bounds(gres, Unknown::AssumeEqual);
    check_fits(
        share,
        nodes.iter().flat_map(|(_, gres)| cards(gres)),
        "in the cluster",
    )?;
    let too_small = (nodes.iter())
        .filter(|(_, gres)| {
            asks_for_gpus(gres) && !cards(gres).iter().any(|card| card.holds(share))
        })
        .map(|(name, _)| name.clone());
    let excluded: Vec<_> = options
        .get("exclude")
        .into_iter()
        .chain(too_small)
        .collect();
    options.set("exclude", &excluded.join(","))
}

/// In a job that asked for `gpu:1,gpu_mem:8G`, a step that asks for `gpu:1` means that share.
fn use_the_jobs_share(options: &mut Options, gres: &str) -> Result<(), Refusal> {
    let (Ok(mib), Some(rest)) = (env::var(SHARE_VARIABLE), without_single_gpu(gres)) else {
        return Ok(());
    };
    // The variable may be left over from another job, so the controller has the last word.
    let tres = enclosing_job(options).and_then(rpc::job_tres);
    if tres.is_some_and(|tres| mentions(&tres, GPU_MEM) && !asks_for_gpus(&tres)) {
        let gres = format!("{rest},{GRES_PREFIX}{GPU_MEM}:{mib}");
        options.set("gres", gres.trim_start_matches(','))?;
    }
    Ok(())
}

//! The one decision on a request. The cli filter and the controller both apply it: the first
//! because srun sends its request again for the step, and the second because scontrol and the
//! REST API have no cli filter.

use super::binding::{self, split_harmful};
use super::gpus::asks_for_gpus;
use super::lists::Request;
use super::raw::{Decision, RawRequest, Size, Stage, Update};
use super::share::{Scope, Share};
use super::{amounts, host, limits, step, whole_nodes};
use crate::placement::cluster::Cluster;
use crate::placement::nodes;
use crate::version::SlurmVersion;
use crate::{Result, quoted, refuse};

pub fn decide(raw: &RawRequest, cluster: &impl Cluster, slurm: SlurmVersion) -> Result<Decision> {
    amounts::refuse_other_names(raw.lists, cluster)?;
    let with_default = match raw.stage {
        Stage::Step(job) => return step::decide(raw, job, cluster, slurm),
        Stage::Update(update) => return in_update(raw, update, cluster, slurm),
        Stage::Submission { .. } => amounts::with_default_share(raw, cluster),
        // srun's step inherits what the controller gives its job, unless it has other GRES.
        Stage::Command { is_srun: true } if !raw.lists[0].1.is_empty() => {
            amounts::with_default_share(raw, cluster)
        }
        Stage::Command { .. } => None,
    };
    let lists = with_default.as_deref().unwrap_or(raw.lists);
    let Some(mut request) = read(raw, lists, cluster)? else {
        return Ok(Decision::default());
    };
    let size = Size {
        nodes: request.node_count.or(raw.size.nodes),
        most_nodes: request.node_count.or(raw.size.most_nodes),
        ..raw.size
    };
    let raw = &RawRequest { size, ..*raw };
    let mut decision = match raw.stage {
        Stage::Submission { is_batch } => {
            at_submission(raw, &mut request, is_batch, cluster, slurm)?
        }
        _ => in_command(raw, &mut request, cluster, slurm)?,
    };
    decision.node_count = request.node_count;
    Ok(decision)
}

/// Only the spelling, for the plugins that a site lists after ours. They may yet change the partition.
pub fn respell(raw: &RawRequest, slurm: SlurmVersion) -> Decision {
    match Request::parse(raw.lists, raw.size, raw.per_gpu.tasks) {
        // To divide `--gpus` over the nodes of an update, one must know its job.
        Ok(Some(request)) if request.node_count.is_none() => Decision {
            lists: request.as_share(slurm.gres_prefix()),
            ..Decision::default()
        },
        _ => Decision::default(),
    }
}

fn read(
    raw: &RawRequest,
    lists: &[(Scope, String)],
    cluster: &impl Cluster,
) -> Result<Option<Request>> {
    let lists = amounts::in_mib(lists, cluster, || cluster.default_share_mib())?;
    Request::parse(&lists, raw.size, raw.per_gpu.tasks)
}

fn in_command(
    raw: &RawRequest,
    request: &mut Request,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    if raw.wants_whole_nodes {
        return whole_nodes::decide(raw, request, cluster, slurm);
    }
    check_slurm_counts(&request.share, slurm)?;
    let mut decision = binding::decide(raw, Some(request), slurm);
    // The controller would do this too, but srun's step must ask for what the job got.
    if matches!(raw.stage, Stage::Command { is_srun: true }) && request.share.gpu_type.is_some() {
        nodes::check_fits(&request.share, raw.size, cluster)?;
        decision.excluded_nodes = trade_type_for_nodes(&mut request.share, cluster)?;
    }
    decision.host = Some(host::as_asked(raw, request)?);
    decision.lists = request.as_share(slurm.gres_prefix());
    Ok(decision)
}

fn at_submission(
    raw: &RawRequest,
    request: &mut Request,
    is_batch: bool,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    check_can_run(&request.share, raw.size, cluster, slurm)?;
    if raw.wants_whole_nodes || cluster.gives_only_whole_nodes() {
        // srun would go on to ask its step for the share, which the job would not have.
        if !is_batch {
            refuse!(
                Request,
                "this job gets whole nodes with all their GPUs",
                "ask for --gres=gpu:1, not for a share"
            );
        }
        return whole_nodes::decide(raw, request, cluster, slurm);
    }
    // For the same reason the controller cannot drop a binding, as the cli filter does.
    if let [binding, ..] = split_harmful(raw.tres_bind, slurm).0[..] {
        let binding = quoted(binding);
        refuse!(
            Request,
            "the binding {binding} would hide a share's GPU",
            "leave it out"
        );
    }
    limits::check(&request.share, cluster)?;
    let asked = host::as_asked(raw, request)?;
    let host = host::with_site_defaults(asked, raw, request, cluster)?;
    let mut excluded_nodes = trade_type_for_nodes(&mut request.share, cluster)?;
    // Otherwise the scheduler passes such a node over, for just as long as it is faulty.
    if cluster.check_can_choose_cards().is_err() {
        let faulty = cluster.nodes()?.filter_map(nodes::name_if_faulty);
        excluded_nodes.extend(faulty);
    }
    Ok(Decision {
        lists: request.as_share(slurm.gres_prefix()),
        excluded_nodes,
        host: Some(host),
        partitions: cluster.partitions_that_share_nodes(),
        ..Decision::default()
    })
}

/// `raw` has the lists that change, and in all else the job as it would be.
fn in_update(
    raw: &RawRequest,
    update: Update,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    // The order to end the step on a dropped node could get there before the step does.
    if update.resizes_launching_share {
        refuse!(
            Request,
            "a step of this job has only just started, and could go on using the GPU of a node that the job gives up",
            "try again once it has run for MessageTimeout, which is 10 seconds unless the site has changed it"
        );
    }
    let asked = read(raw, raw.lists, cluster)?;
    if !slurm.update_replaces_gres() && update.kept_share.is_none() {
        check_same_gres(raw, update, asked.as_ref())?;
    }
    let (mut request, is_new) = match (asked, update.kept_share) {
        (None, None) => return Ok(Decision::default()),
        (Some(request), None) => (request, true),
        (Some(_), Some(_)) => refuse!(
            Request,
            "the job would have one share for each node and another for each task",
            "submit it again"
        ),
        (None, Some(_)) if raw.lists.iter().any(|(_, list)| asks_for_gpus(list)) => refuse!(
            Request,
            "the job would have whole GPUs beside its share",
            "give both in one value, as in Gres=gpu:2,gpu_mem:8G"
        ),
        (None, Some(kept)) => (
            Request::with_share(kept.clone(), raw.lists, raw.size, None)?,
            false,
        ),
    };
    if update.has_options_for_each_gpu {
        refuse!(
            Request,
            "the job has options for each GPU, such as --mem-per-gpu, which Slurm lets no update take away",
            "submit it again, with the share"
        );
    }
    if raw.wants_whole_nodes || cluster.gives_only_whole_nodes() {
        refuse!(
            Request,
            "the job would get whole nodes, on which a share never starts",
            "submit it again, for whole GPUs"
        );
    }
    check_can_run(&request.share, raw.size, cluster, slurm)?;
    limits::check(&request.share, cluster)?;
    // Excluded nodes in an update would replace those that the job has.
    if is_new && !trade_type_for_nodes(&mut request.share, cluster)?.is_empty() {
        refuse!(
            Request,
            "this cluster chooses a GPU's type at submission",
            "submit the job again"
        );
    }
    Ok(Decision {
        lists: if is_new {
            request.as_share(slurm.gres_prefix())
        } else {
            Vec::new()
        },
        node_count: request.node_count,
        host: Some(host::as_asked(raw, &request)?),
        partitions: cluster.partitions_that_share_nodes(),
        ..Decision::default()
    })
}

/// Whole GPUs, and shares of each type, are different GRES to Slurm.
fn check_same_gres(raw: &RawRequest, update: Update, asked: Option<&Request>) -> Result {
    let has_gpus = |lists: &[(Scope, String)]| lists.iter().any(|(_, list)| asks_for_gpus(list));
    let is_other = match (Share::of_job(update.stored_lists), asked) {
        (Some(old), Some(new)) => old.gpu_type != new.share.gpu_type && old.gpu_type.is_some(),
        (Some(_), None) => has_gpus(raw.lists),
        (None, Some(_)) => has_gpus(update.stored_lists),
        (None, None) => false,
    };
    if is_other {
        refuse!(
            Request,
            "Slurm before 23.02.6 keeps a job's earlier GRES beside those of an update",
            "to change between whole GPUs, shares or their types, submit the job again"
        );
    }
    Ok(())
}

fn check_slurm_counts(share: &Share, slurm: SlurmVersion) -> Result {
    let mib = share.mib;
    if share.cards.can_be_several() && !slurm.counts_each_card() {
        refuse!(
            Request,
            "a share of several GPUs, or of GPUs for each task, needs Slurm 23.11 or later, and this is {slurm}",
            "ask for --gres=gpu_mem:{mib} alone, or for whole GPUs alone"
        );
    }
    if share.cards.scope() == Scope::Task && !slurm.counts_shares_per_task() {
        refuse!(
            Request,
            "Slurm before 23.11 loses count of shares for each task",
            "ask for the node's total with --gres=gpu_mem:SIZE"
        );
    }
    Ok(())
}

fn check_can_run(share: &Share, size: Size, cluster: &impl Cluster, slurm: SlurmVersion) -> Result {
    cluster.check_setup()?;
    check_slurm_counts(share, slurm)?;
    if share.cards.can_be_several() {
        cluster.check_can_choose_cards()?;
    }
    nodes::check_fits(share, size, cluster)
}

/// Slurm cannot find a type in a count that has none. Where the share's type is under such a
/// count, this drops the type and returns the nodes to exclude in its place.
fn trade_type_for_nodes(share: &mut Share, cluster: &impl Cluster) -> Result<Vec<String>> {
    let Some(gpu_type) = &share.gpu_type else {
        return Ok(Vec::new());
    };
    let Some(excluded) = nodes::excluded_in_place_of_type(gpu_type, cluster)? else {
        return Ok(Vec::new());
    };
    share.gpu_type = None;
    Ok(excluded)
}

//! The one decision on a request. The cli filter and the controller both apply it: the first
//! because srun sends its request again for the step, and the second because scontrol and the
//! REST API have no cli filter.

use super::binding::{self, split_harmful};
use super::lists::Request;
use super::raw::{Decision, RawRequest, Scope, Stage};
use super::share::Share;
use super::step;
use crate::placement::cluster::Cluster;
use crate::placement::nodes::{self, Wanted};
use crate::version::SlurmVersion;
use crate::{Result, quoted, refuse};

pub fn decide(raw: &RawRequest, cluster: &impl Cluster, slurm: SlurmVersion) -> Result<Decision> {
    match raw.stage {
        Stage::Step(job) => return step::decide(raw, job, cluster, slurm),
        // The order to end the step on a dropped node could get there before the step does.
        Stage::Update {
            resizes_launching_share: true,
            ..
        } => refuse!(
            Request,
            "a step of this job has only just started, and could go on using the GPU of a node that the job gives up",
            "try again once it has run for MessageTimeout, which is 10 seconds unless the site has changed it"
        ),
        _ => {}
    }
    let Some(mut request) = Request::parse(raw.lists, raw.size)? else {
        return Ok(Decision::default());
    };
    raw.refuse_whole_gpu_option()?;
    let mut decision = match raw.stage {
        Stage::Command { is_srun } => in_command(raw, &mut request, is_srun, cluster, slurm)?,
        Stage::Submission { is_batch } => {
            at_submission(raw, &mut request, is_batch, cluster, slurm)?
        }
        _ => in_update(raw, &mut request, cluster, slurm)?,
    };
    decision.node_count = request.node_count;
    Ok(decision)
}

fn in_command(
    raw: &RawRequest,
    request: &mut Request,
    is_srun: bool,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    if raw.wants_whole_nodes {
        return on_whole_nodes(request, cluster, slurm);
    }
    check_slurm_counts(&request.share, slurm)?;
    let mut decision = binding::decide(raw, Some(request), slurm);
    // The controller would do this too, but srun's step must ask for what the job got.
    if is_srun && request.share.gpu_type.is_some() {
        nodes::check_fits(request.share.wanted(), cluster)?;
        decision.excluded_nodes = trade_type_for_nodes(&mut request.share, cluster)?;
    }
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
    check_can_run(&request.share, cluster, slurm)?;
    if raw.wants_whole_nodes || cluster.gives_only_whole_nodes() {
        // srun would go on to ask its step for the share, which the job would not have.
        if !is_batch {
            refuse!(
                Request,
                "this job gets whole nodes with all their GPUs",
                "ask for --gres=gpu:1, not for a share"
            );
        }
        return on_whole_nodes(request, cluster, slurm);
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
    let mut excluded_nodes = trade_type_for_nodes(&mut request.share, cluster)?;
    excluded_nodes.extend(cluster.faulty_nodes());
    Ok(Decision {
        lists: request.as_share(slurm.gres_prefix()),
        excluded_nodes,
        ..Decision::default()
    })
}

fn in_update(
    raw: &RawRequest,
    request: &mut Request,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    check_can_run(&request.share, cluster, slurm)?;
    let scope = request.share.cards.scope();
    if matches!(raw.stage, Stage::Update { stored_scope: Some(stored), .. } if stored != scope) {
        refuse!(
            Request,
            "the job would have one share for each node and another for each task",
            "submit it again"
        );
    }
    if request.node_count.is_some() && raw.size.nodes.is_none() {
        refuse!(
            Request,
            "an update cannot divide a number of GPUs over the job's nodes",
            "give it for each node, as in Gres=gpu:2,gpu_mem:8G"
        );
    }
    // Excluded nodes in an update would replace those that the job has.
    if !trade_type_for_nodes(&mut request.share, cluster)?.is_empty() {
        refuse!(
            Request,
            "this cluster chooses a GPU's type at submission",
            "submit the job again"
        );
    }
    Ok(Decision {
        lists: request.as_share(slurm.gres_prefix()),
        ..Decision::default()
    })
}

impl Share {
    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            gpu_type: self.gpu_type.as_deref(),
            mib: self.mib,
            cards: self.cards.least(),
        }
    }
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

fn check_can_run(share: &Share, cluster: &impl Cluster, slurm: SlurmVersion) -> Result {
    cluster.check_setup()?;
    check_slurm_counts(share, slurm)?;
    if share.cards.can_be_several() {
        cluster.check_can_choose_cards()?;
    }
    nodes::check_fits(share.wanted(), cluster)
}

/// Slurm would keep a share on a whole node waiting for ever, so the job asks for whole GPUs. That
/// request has no size, so the nodes that are not known to have a large enough card are excluded.
fn on_whole_nodes(
    request: &Request,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let choice = nodes::choose_whole_nodes(request.share.wanted(), cluster)?;
    Ok(Decision {
        lists: request.as_whole_gpus(slurm.gres_prefix(), choice.gpus_on_each),
        excluded_nodes: choice.excluded,
        ..Decision::default()
    })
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

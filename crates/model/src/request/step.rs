//! The decision on a step's request, which depends on what its job holds.

use super::binding;
use super::gpus::asks_for_gpus;
use super::lists::{Request, check_lengths, mentions, other_entries};
use super::raw::{Decision, EnclosingJob, RawRequest, Scope, Size};
use super::share::{Cards, Share};
use crate::placement::cluster::{Cluster, StoredJob};
use crate::version::SlurmVersion;
use crate::{GPU_MEM, Result, refuse};

pub fn decide(
    raw: &RawRequest,
    enclosing: EnclosingJob,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let names_share = raw.lists.iter().any(|(_, list)| mentions(list, GPU_MEM));
    let names_gpus = raw.lists.iter().any(|(_, list)| asks_for_gpus(list));
    let seems_whole = enclosing.has_gpus && enclosing.mib_on_node.is_none();
    if !names_share && seems_whole {
        return Ok(Decision::default());
    }
    if !names_share && !names_gpus {
        let decision = binding::decide(raw, None, slurm);
        let has_share = || {
            cluster
                .job(enclosing.id)
                .is_some_and(|job| Share::of_job(&job.lists).is_some())
        };
        let applies = decision != Decision::default() && has_share();
        return Ok(if applies {
            decision
        } else {
            Decision::default()
        });
    }
    check_lengths(raw.lists)?;
    let lists = without_inherited_share(raw.lists)?;
    // Part of the one card that the environment tells of.
    let seems_plain = !names_gpus
        && !mentions(&raw.lists[1].1, GPU_MEM)
        && enclosing.mib_on_node.is_some()
        && (enclosing.mib_per_gpu.is_none() || enclosing.mib_per_gpu == enclosing.mib_on_node);
    let job = if seems_plain {
        None
    } else {
        cluster.job(enclosing.id)
    };
    let job = job.unwrap_or_default();
    let size = Size {
        nodes: raw.size.nodes.or(Some(job.nodes)),
        ..raw.size
    };
    let of_job = Share::of_job(&job.lists);
    let request = match (Request::parse(&lists, size)?, &of_job) {
        (Some(request), _) => request,
        (None, Some(of_job)) => Request::with_share(on_one_card(of_job, enclosing), &lists, size)?,
        (None, None) => return Ok(Decision::default()),
    };
    if names_share {
        raw.refuse_whole_gpu_option()?;
    }
    match of_job {
        Some(of_job) if of_job.cards.can_be_several() => {
            on_several_cards(raw, request, &of_job, slurm)
        }
        None if has_whole_gpus(&job) => Ok(Decision {
            lists: request.as_whole_gpus(slurm.gres_prefix(), request.share.cards.least()),
            ..Decision::default()
        }),
        _ => within_one_card(raw, request, slurm),
    }
}

/// srun reads its job's `--tres-per-task` from the environment. Where the step has GPU options of its
/// own, they replace the share in that.
fn without_inherited_share(lists: &[(Scope, String)]) -> Result<Vec<(Scope, String)>> {
    let mut lists = lists.to_vec();
    let is_inherited = Share::from_stored(&lists[1].1, Scope::Task)
        .is_some_and(|share| share.cards.can_be_several());
    let mut others = lists
        .iter()
        .enumerate()
        .filter(|&(position, _)| position != 1);
    if is_inherited && others.any(|(_, (_, list))| asks_for_gpus(list) || mentions(list, GPU_MEM)) {
        lists[1].1 = other_entries(&lists[1].1)?.join(",");
    }
    Ok(lists)
}

/// What a step means by one of its job's GPUs.
fn on_one_card(of_job: &Share, enclosing: EnclosingJob) -> Share {
    // The sum over a node's tasks is known only there.
    let sum = enclosing.mib_on_node.and_then(|mib| mib.parse().ok());
    Share {
        cards: Cards::PerNode(1),
        gpu_type: None,
        mib: sum
            .filter(|_| of_job.cards == Cards::OneForAllTasks)
            .unwrap_or(of_job.mib),
    }
}

/// A step of such a job cannot have a share, so it gets as many of the job's GPUs.
fn has_whole_gpus(job: &StoredJob) -> bool {
    job.lists.iter().any(|(_, list)| asks_for_gpus(list))
}

/// Slurm divides the job's share among such steps.
fn within_one_card(
    raw: &RawRequest,
    mut request: Request,
    slurm: SlurmVersion,
) -> Result<Decision> {
    match request.share.cards {
        Cards::PerNode(1) | Cards::PerTask(1) => request.share.cards = Cards::PerNode(1),
        Cards::OneForAllTasks => {}
        Cards::PerNode(count) | Cards::PerTask(count) => return too_many_cards(count, 1),
    }
    request.cards_per_task = None;
    Ok(with_lists(raw, request, slurm))
}

/// Slurm fills a step's cards one by one, so two cards with half of the job's size on each would
/// become one full card. Such a job's steps therefore take its whole size on each of their cards, and
/// a smaller size is left to the guard.
fn on_several_cards(
    raw: &RawRequest,
    mut request: Request,
    of_job: &Share,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let (asked, held) = (request.share.mib, of_job.mib);
    if asked > held {
        refuse!(
            Request,
            "the step asks for {asked} MiB on a card, and its job has {held} MiB on each",
            "ask for at most that, and for several cards as in --gres=gpu:2"
        );
    }
    match (request.share.cards, of_job.cards) {
        (Cards::PerNode(count) | Cards::PerTask(count), Cards::PerNode(most)) if count > most => {
            return too_many_cards(count, most);
        }
        (Cards::OneForAllTasks, _) => {
            request.share.cards = Cards::PerTask(1);
            request.cards_per_task = Some(1);
        }
        _ => {}
    }
    request.share.mib = held;
    Ok(Decision {
        step_limit_mib: (asked < held).then_some(asked),
        ..with_lists(raw, request, slurm)
    })
}

fn too_many_cards(asked: u64, held: u64) -> Result<Decision> {
    refuse!(
        Request,
        "the step asks for {asked} GPUs, and its job has a share of {held} on each node",
        "ask for at most that, or submit a job with --gres=gpu:{asked},gpu_mem:SIZE"
    )
}

fn with_lists(raw: &RawRequest, mut request: Request, slurm: SlurmVersion) -> Decision {
    // The job may know its cards by no type.
    request.share.gpu_type = None;
    Decision {
        lists: request.as_share(slurm.gres_prefix()),
        node_count: request.node_count,
        ..binding::decide(raw, Some(&request), slurm)
    }
}

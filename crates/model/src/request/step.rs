//! The decision on a step's request, which depends on what its job holds.

use super::gpus::asks_for_gpus;
use super::lists::{Request, check_lengths, mentions, other_entries};
use super::raw::{Decision, EnclosingJob, PerGpu, RawRequest, Size};
use super::share::{Cards, Scope, Share};
use super::{amounts, binding, host};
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
        return inheriting(raw, enclosing, cluster, slurm);
    }
    check_lengths(raw.lists)?;
    let lists = without_inherited_share(raw.lists)?;
    if let Some(request) = within_known_card(&lists, raw.size, enclosing).filter(|_| !names_gpus) {
        return within_one_card(raw, request, slurm);
    }
    // Slurm has its own message for a job that does not exist.
    let Some(job) = cluster.job(enclosing.id) else {
        return Ok(Decision::default());
    };
    let size = Size {
        nodes: raw.size.nodes.or(Some(job.nodes)),
        ..raw.size
    };
    let raw = &RawRequest { size, ..*raw };
    let of_job = Share::of_job(&job.lists);
    let on_card = of_job
        .as_ref()
        .map(|of_job| mib_on_card(of_job, &job, enclosing));
    let lists = amounts::in_mib(&lists, cluster, || {
        on_card.or_else(|| cluster.default_share_mib())
    })?;
    let request = match (Request::parse(&lists, size, None)?, on_card) {
        (Some(request), _) => request,
        (None, Some(mib)) => Request::with_share(Share::on_one_card(mib), &lists, size, None)?,
        (None, None) => return Ok(Decision::default()),
    };
    match of_job {
        Some(of_job) if of_job.cards.can_be_several() => {
            on_several_cards(raw, request, &of_job, &job, slurm)
        }
        Some(of_job) => {
            check_within_one_card(&request.share, size, &of_job, &job)?;
            within_one_card(raw, request, slurm)
        }
        None if has_whole_gpus(&job) => {
            let count = request.share.cards.least().to_string();
            Ok(Decision {
                lists: request.as_whole_gpus(slurm.gres_prefix(), &count),
                ..Decision::default()
            })
        }
        None => refuse!(
            Request,
            "the step asks for a share, and its job has no GPU",
            "give the job one, as in sbatch --gres=gpu_mem:8G"
        ),
    }
}

/// A step that names no GPU has all of its job's.
fn inheriting(
    raw: &RawRequest,
    enclosing: EnclosingJob,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let is_plain = raw.per_gpu == PerGpu::default();
    if is_plain && binding::decide(raw, None, slurm) == Decision::default() {
        return Ok(Decision::default());
    }
    let job = cluster.job(enclosing.id).unwrap_or_default();
    let Some(share) = Share::of_job(&job.lists) else {
        return Ok(Decision::default());
    };
    let size = Size {
        nodes: raw.size.nodes.or(Some(job.nodes)),
        ..raw.size
    };
    let mut request = Request::with_share(share, raw.lists, size, None)?;
    request.cards_per_task = None;
    Ok(Decision {
        host: Some(host::as_asked(&RawRequest { size, ..*raw }, &request)?),
        ..binding::decide(raw, Some(&request), slurm)
    })
}

/// The commonest request needs no word from the controller: part of the one card that the environment tells of.
fn within_known_card(
    lists: &[(Scope, String)],
    size: Size,
    enclosing: EnclosingJob,
) -> Option<Request> {
    let request = Request::parse(lists, size, None).ok()??;
    let is_one_card =
        enclosing.mib_per_gpu.is_none() || enclosing.mib_per_gpu == enclosing.mib_on_node;
    let is_within = request.share.mib <= enclosing.mib_on_node?.parse().ok()?;
    (is_one_card && is_within && request.share.cards == Cards::PerNode(1)).then_some(request)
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
fn mib_on_card(of_job: &Share, job: &StoredJob, enclosing: EnclosingJob) -> u64 {
    if of_job.cards != Cards::OneForAllTasks {
        return of_job.mib;
    }
    // The sum over a node's tasks is known only there, unless the job has just the one.
    let here = enclosing.mib_on_node.and_then(|mib| mib.parse().ok());
    here.unwrap_or(of_job.mib * if job.nodes == 1 { job.tasks.max(1) } else { 1 })
}

fn check_within_one_card(asked: &Share, size: Size, of_job: &Share, job: &StoredJob) -> Result {
    let on_fullest_node = |share: &Share, tasks: u64| match share.cards {
        Cards::OneForAllTasks => share.mib.saturating_mul(tasks.max(1)),
        _ => share.mib,
    };
    let tasks = size.least_tasks().div_ceil(size.node_count().unwrap_or(1));
    let asked = on_fullest_node(asked, tasks);
    let held = on_fullest_node(of_job, (job.tasks + 1).saturating_sub(job.nodes));
    if asked > held {
        return too_much(asked, held);
    }
    Ok(())
}

fn too_much<T>(asked: u64, held: u64) -> Result<T> {
    refuse!(
        Request,
        "the step asks for {asked} MiB on a card, and its job has {held} MiB on each",
        "ask for at most that, or submit a job with a larger share"
    )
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
    with_lists(raw, request, slurm)
}

/// Slurm fills a step's cards one by one, so two cards with half of the job's size on each would
/// become one full card. Such a job's steps therefore take its whole size on each of their cards, and
/// a smaller size is left to the guard.
fn on_several_cards(
    raw: &RawRequest,
    mut request: Request,
    of_job: &Share,
    job: &StoredJob,
    slurm: SlurmVersion,
) -> Result<Decision> {
    // The pair that srun reads from its job's environment is stale once the share has been changed.
    if Share::from_stored(&raw.lists[1].1, Scope::Task)
        .is_some_and(|own| own.cards.can_be_several() && own == request.share)
    {
        request.share.mib = of_job.mib;
    }
    let (asked, held) = (request.share.mib, of_job.mib);
    if asked > held {
        return too_much(asked, held);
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
    let in_all = |cards, nodes: u64, tasks: u64| match cards {
        Cards::PerNode(count) => count.saturating_mul(nodes),
        _ => cards.least().saturating_mul(tasks),
    };
    let wanted = in_all(
        request.share.cards,
        raw.size.node_count().unwrap_or(1),
        raw.size.tasks.unwrap_or(1),
    );
    let most = in_all(of_job.cards, job.nodes, job.tasks.max(job.nodes));
    if wanted > most {
        refuse!(
            Request,
            "the step asks for {wanted} GPUs in all, and its job has a share of {most}",
            "ask for fewer GPUs or tasks, or submit a job with more"
        );
    }
    request.share.mib = held;
    Ok(Decision {
        step_limit_mib: (asked < held).then_some(asked),
        ..with_lists(raw, request, slurm)?
    })
}

fn too_many_cards(asked: u64, held: u64) -> Result<Decision> {
    refuse!(
        Request,
        "the step asks for {asked} GPUs, and its job has a share of {held} on each node",
        "ask for at most that, or submit a job with --gres=gpu:{asked},gpu_mem:SIZE"
    )
}

fn with_lists(raw: &RawRequest, mut request: Request, slurm: SlurmVersion) -> Result<Decision> {
    // The job may know its cards by no type.
    request.share.gpu_type = None;
    Ok(Decision {
        lists: request.as_share(slurm.gres_prefix()),
        node_count: request.node_count,
        host: Some(host::as_asked(raw, &request)?),
        ..binding::decide(raw, Some(&request), slurm)
    })
}

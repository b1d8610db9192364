//! `sgpumem check --job`: why a job waits, from the nodes that it can use.

use gpu_mem_model::error;
use gpu_mem_model::placement::node_gres::gpu_count;
use gpu_mem_model::placement::nodes::check_fits;
use gpu_mem_model::placement::reported::{Reach, ReportedCluster};
use gpu_mem_model::report::occupancy::{CardUse, State};
use gpu_mem_model::report::snapshot::{Job, Phase, Snapshot};
use gpu_mem_model::request::{Cards, Share, Size};
use gpu_mem_node::config_files::read_slurm_conf;
use gpu_mem_node::programs::run;

use crate::limits::site::has_database;
use crate::outcome::Outcome;
use crate::slurm::controller;
use crate::status::{self, NodeReport, Report};

/// Slurm's reasons for a job that is ready, and has found no room or has others ahead of it.
const REASONS_OF_ROOM: [&str; 5] = [
    "None",
    "Resources",
    "Priority",
    "ReqNodeNotAvail",
    "Nodes required",
];

pub fn explain(id: u32) -> Outcome {
    let snapshot = controller::snapshot(true)?;
    let Some(job) = snapshot.jobs.iter().find(|job| job.id == id) else {
        return Err(error!(
            Request,
            "the controller shows you no job {id} that asks for GPUs",
            "`squeue` lists the jobs that you may see"
        )
        .into());
    };
    match job.phase {
        Phase::Pending => explain_pending(job, &snapshot)?,
        Phase::Holding => println!("Job {id} does not wait: it has its GPU."),
        Phase::Ended => println!("Job {id} does not wait: it has ended."),
    }
    Ok(())
}

fn explain_pending(job: &Job, snapshot: &Snapshot) -> Outcome {
    let id = job.id;
    let reasons = run("squeue", &["-h", "-j", &id.to_string(), "-o", "%r"])?;
    let slurms_reason = match reasons.lines().next().unwrap_or_default() {
        // With no database, 24.05 says this of any waiting job, and still starts it by backfill.
        "InvalidAccount" if !has_database(&read_slurm_conf()) => "None",
        reason => reason,
    };
    let waiting = job.waiting.clone().unwrap_or_default();
    let size = waiting.size;
    let reach = Reach::new(waiting.options, size, waiting.reserved_nodes.as_deref());
    let in_reach = snapshot.nodes.iter().filter(|node| reach.has(node));
    let names: Vec<_> = in_reach.map(|node| node.name.clone()).collect();
    let partitions: Vec<_> = job.partitions.split(',').map(String::from).collect();
    let report = status::report(snapshot, Some(&names), &partitions);
    let Some(share) = Share::of_job(&job.request) else {
        let all = report.cards().count();
        let shared = report
            .cards()
            .filter(|(_, card)| card.state == State::Shared)
            .count();
        let at_least = if snapshot.jobs_are_private {
            "at least "
        } else {
            ""
        };
        println!(
            "Job {id} asks for whole GPUs, and {at_least}{shared} of {all} hold shares. \
             Slurm's reason is {slurms_reason}."
        );
        return Ok(());
    };
    let cards = match share.cards {
        Cards::PerNode(1) => "on one GPU".to_owned(),
        Cards::OneForAllTasks => format!(
            "for each of {} task(s), with a node's tasks on one GPU,",
            size.least_tasks()
        ),
        Cards::PerNode(count) => format!("on each of {count} GPUs of a node"),
        Cards::PerTask(count) => format!("on each of {count} GPU(s) for each task"),
    };
    println!(
        "Job {id} asks for {} MiB {cards} {}.",
        share.mib,
        reach.describe()
    );
    let cluster = ReportedCluster {
        nodes: &snapshot.nodes,
        reach: &reach,
    };
    if let Err(error) = check_fits(&share, size, &cluster) {
        println!("As the nodes are now, it will never start: {error}.");
    } else if partitions
        .iter()
        .all(|name| snapshot.whole_node_partitions.contains(name))
    {
        // It can be made so after a share has been accepted for it.
        println!(
            "Its partition now has OverSubscribe=EXCLUSIVE, so it will never start. \
             Cancel it, and submit it again."
        );
    } else {
        println!(
            "{}",
            why_share_waits(&share, size, &reach, &report, slurms_reason)
        );
    }
    Ok(())
}

fn why_share_waits(
    share: &Share,
    size: Size,
    reach: &Reach,
    report: &Report,
    slurms_reason: &str,
) -> String {
    let is_required =
        |node: &NodeReport| reach.required().is_some_and(|all| all.contains(node.name));
    let (in_service, out_of_service): (Vec<_>, Vec<_>) = (report.nodes.iter())
        .filter(|node| node.cards.iter().any(|card| may_hold(node, card, share)))
        .partition(|node| node.takes_jobs);
    if let Some(node) = out_of_service.iter().find(|node| is_required(node)) {
        return format!(
            "It needs {}, which takes no jobs ({}).",
            node.name, node.state
        );
    }
    if in_service.is_empty() {
        return match out_of_service.first() {
            Some(node) => format!(
                "Every GPU that is large enough is on a node that takes no jobs, such as {} ({}).",
                node.name, node.state
            ),
            None => "Every GPU that is large enough is kept for whole-GPU jobs, so it will never start. \
                     Ask for less, or for another partition."
                .to_owned(),
        };
    }
    let waits = |room: String| match REASONS_OF_ROOM
        .iter()
        .any(|own| slurms_reason.starts_with(own))
    {
        true => format!("It waits for GPU memory. {room}"),
        false => format!(
            "Slurm's reason is {slurms_reason}. After that, it would wait for GPU memory. {room}"
        ),
    };
    let room = |node: &NodeReport| {
        tasks_with_room(node, share).min(size.tasks_per_node.unwrap_or(u64::MAX))
    };
    if let Some(node) = in_service
        .iter()
        .find(|node| is_required(node) && room(node) == 0)
    {
        return waits(describe_room(share, &[node]));
    }
    let mut best: Vec<_> = in_service
        .iter()
        .map(|node| (room(node), node.name))
        .collect();
    best.retain(|&(tasks, _)| tasks > 0);
    best.sort_by_key(|&(tasks, _)| std::cmp::Reverse(tasks));
    let nodes = size.node_count().unwrap_or(1);
    best.truncate(size.most_nodes.or(size.tasks).unwrap_or(nodes).max(nodes) as usize);
    let served = best
        .iter()
        .fold(0u64, |sum, &(tasks, _)| sum.saturating_add(tasks));
    let lack = match share.cards {
        _ if best.is_empty()
            && nodes == 1
            && !share.cards.can_be_several()
            && size.least_tasks() == 1 =>
        {
            String::new()
        }
        Cards::OneForAllTasks if served < size.least_tasks() => format!(
            "It needs {} MiB in all, and there is room for {served} of its {} task(s). ",
            share.mib * size.least_tasks(),
            size.least_tasks()
        ),
        Cards::PerTask(_) if served < size.least_tasks() => {
            format!(
                "There is room for {served} of its {} task(s). ",
                size.least_tasks()
            )
        }
        _ if (best.len() as u64) < nodes => {
            format!("There is room for {} of its {nodes} node(s). ", best.len())
        }
        _ if report.has_unknowns => {
            return format!(
                "How much is free is hidden from you. Slurm's reason is {slurms_reason}."
            );
        }
        _ => {
            return format!(
                "It does not wait for GPU memory: {} has enough free. Slurm's reason is {slurms_reason}.",
                best[0].1
            );
        }
    };
    waits(lack + &describe_room(share, &in_service))
}

/// The node's cards that could hold the share, each with its free MiB. A card whose use is hidden may be empty.
fn free_cards<'a>(node: &'a NodeReport, share: &Share) -> impl Iterator<Item = (u64, &'a CardUse)> {
    let cards = node.cards.iter().filter(|card| may_hold(node, card, share));
    cards.map(|card| (card.free_mib.or(card.size_mib).unwrap_or(u64::MAX), card))
}

fn cards_with_room(node: &NodeReport, share: &Share) -> u64 {
    free_cards(node, share)
        .filter(|&(free, _)| free >= share.mib)
        .count() as u64
}

fn tasks_with_room(node: &NodeReport, share: &Share) -> u64 {
    match share.cards {
        Cards::PerNode(count) if cards_with_room(node, share) >= count => u64::MAX,
        Cards::PerNode(_) => 0,
        Cards::PerTask(count) => cards_with_room(node, share) / count,
        Cards::OneForAllTasks => free_cards(node, share)
            .map(|(free, _)| free / share.mib)
            .max()
            .unwrap_or(0),
    }
}

/// The best that these nodes have.
fn describe_room(share: &Share, nodes: &[&NodeReport]) -> String {
    if share.cards.can_be_several() {
        let counts = nodes
            .iter()
            .map(|node| (cards_with_room(node, share), node.name));
        let (most, node) = counts.max_by_key(|&(count, _)| count).unwrap_or_default();
        return format!(
            "The most GPUs with {} MiB free on one node is {most}, on {node}.",
            share.mib
        );
    }
    let cards = || {
        nodes
            .iter()
            .flat_map(|node| free_cards(node, share).map(|(free, card)| (free, card, node.name)))
    };
    let Some((most, emptiest, node)) = cards().max_by_key(|&(free, ..)| free) else {
        return String::new();
    };
    let all = cards().fold(0u64, |sum, (free, ..)| sum.saturating_add(free));
    let holders: Vec<_> = emptiest
        .jobs
        .iter()
        .map(|holder| holder.job.to_string())
        .collect();
    let beside = match holders.join(", ") {
        none if none.is_empty() => none,
        jobs => format!(", beside job {jobs}"),
    };
    format!("{all} MiB is free in all, but the most on one GPU is {most} MiB, on {node}{beside}.")
}

/// Whether the card could hold the share once it is empty. A size or a type that is not known
/// does not rule it out.
fn may_hold(node: &NodeReport, card: &CardUse, share: &Share) -> bool {
    if card.takes_no_shares || card.size_mib.is_some_and(|size| size < share.mib) {
        return false;
    }
    if share.gpu_type.is_none() || card.gpu_type == share.gpu_type {
        return true;
    }
    let known_of_that_type = node
        .cards
        .iter()
        .filter(|other| other.gpu_type == share.gpu_type)
        .count();
    card.gpu_type.is_none()
        && gpu_count(node.gres, share.gpu_type.as_deref()) > known_of_that_type as u64
}

//! `sgpumem check --job`: why a job waits.

use gpu_mem_model::error;
use gpu_mem_model::placement::node_gres::gpu_count;
use gpu_mem_model::report::occupancy::{CardUse, State};
use gpu_mem_model::report::snapshot::{Job, Phase, Snapshot};
use gpu_mem_model::request::{Cards, Share};

use crate::outcome::Outcome;
use crate::slurm::controller;
use crate::status::{self, NodeReport, Report};
use gpu_mem_node::programs::run;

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
    let slurms_reason = reasons.lines().next().unwrap_or_default();
    let partitions: Vec<_> = job.partitions.split(',').map(String::from).collect();
    let report = status::report(snapshot, None, &partitions);
    if let Some(share) = Share::of_job(&job.request) {
        let cards = match share.cards {
            Cards::PerNode(1) | Cards::OneForAllTasks => "on one GPU".to_owned(),
            Cards::PerNode(count) => format!("on each of {count} GPUs of a node"),
            Cards::PerTask(count) => format!("on each of {count} GPU(s) for each task"),
        };
        let (mib, partitions) = (share.mib, &job.partitions);
        println!("Job {id} asks for {mib} MiB {cards} in partition {partitions}.");
        let reason = match share.cards {
            Cards::PerNode(1) | Cards::OneForAllTasks => {
                why_share_waits(&share, &report, slurms_reason)
            }
            _ => why_several_cards_wait(job, &share, &report, slurms_reason),
        };
        println!("{reason}");
    } else {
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
    }
    Ok(())
}

fn why_share_waits(share: &Share, report: &Report, slurms_reason: &str) -> String {
    let (in_service, out_of_service): (Vec<_>, Vec<_>) = report
        .cards()
        .filter(|(node, card)| may_hold(node, card, share))
        .partition(|(node, _)| node.takes_jobs);
    let Some((node, emptiest)) = in_service.iter().max_by_key(|(_, card)| card.free_mib) else {
        return match out_of_service.first() {
            Some((node, _)) => format!(
                "Every GPU that is large enough is on a node that takes no jobs, such as {} ({}).",
                node.name, node.state
            ),
            None => "No GPU there is that large, so it will never start. \
                     Ask for less, or for another partition."
                .to_owned(),
        };
    };
    let most_free = emptiest.free_mib.unwrap_or(0);
    if most_free >= share.mib {
        return format!(
            "It does not wait for GPU memory: {} has enough free. Slurm's reason is {slurms_reason}.",
            node.name
        );
    }
    let all_free: Option<u64> = in_service.iter().map(|(_, card)| card.free_mib).sum();
    let Some(all_free) = all_free else {
        return format!("How much is free is hidden from you. Slurm's reason is {slurms_reason}.");
    };
    let holders: Vec<_> = emptiest
        .jobs
        .iter()
        .map(|holder| holder.job.to_string())
        .collect();
    format!(
        "It waits for GPU memory. {all_free} MiB is free in all, but the most on one GPU is \
         {most_free} MiB, on {}, beside job {}.",
        node.name,
        holders.join(", ")
    )
}

fn why_several_cards_wait(
    job: &Job,
    share: &Share,
    report: &Report,
    slurms_reason: &str,
) -> String {
    let (mib, group) = (share.mib, share.cards.least());
    let has_room = |node, card: &CardUse| {
        may_hold(node, card, share) && card.free_mib.is_none_or(|free| free >= mib)
    };
    let in_service = report.nodes.iter().filter(|node| node.takes_jobs);
    let with_room: Vec<_> = in_service
        .map(|node| {
            (
                node.cards
                    .iter()
                    .filter(|card| has_room(node, card))
                    .count() as u64,
                node.name,
            )
        })
        .collect();
    // A node can serve one of the job's nodes, or as many tasks as it has cards for.
    let (needed, most_on_node, what) = match share.cards {
        Cards::PerTask(_) => (job.task_count, u64::MAX, "task(s)"),
        _ => (job.node_count, 1, "node(s)"),
    };
    let served: u64 = with_room
        .iter()
        .map(|(cards, _)| (cards / group).min(most_on_node))
        .sum();
    match with_room.iter().max_by_key(|(cards, _)| cards) {
        None => "No node there that offers gpu_mem takes jobs.".to_owned(),
        Some(_) if served >= needed.into() => {
            format!(
                "It does not wait for GPU memory: enough GPUs have room. Slurm's reason is {slurms_reason}."
            )
        }
        Some((most, node)) => format!(
            "It waits for GPU memory. There is room for {served} of its {needed} {what}: the most GPUs \
             with {mib} MiB free on one node is {most}, on {node}."
        ),
    }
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

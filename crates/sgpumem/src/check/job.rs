//! Why a job waits.

use gpu_mem_model::report::occupancy::CardUse;
use gpu_mem_model::report::snapshot::Phase;
use gpu_mem_model::request::{Request, Scope};

use crate::installation::run;
use crate::{Outcome, controller, status};

pub fn explain(id: u32) -> Outcome {
    let snapshot = controller::snapshot(true)?;
    let job = snapshot
        .jobs
        .iter()
        .find(|job| job.id == id)
        .ok_or(format!(
            "the controller shows you no job {id} that asks for GPUs"
        ))?;
    if job.phase != Phase::Pending {
        println!(
            "Job {id} does not wait: it {}.",
            if job.phase == Phase::Holding {
                "has its GPU"
            } else {
                "has ended"
            }
        );
        return Ok(());
    }
    let reason = run("squeue", &["-h", "-j", &id.to_string(), "-o", "%r"])?;
    let reason = reason.lines().next().unwrap_or_default();
    let partitions: Vec<_> = job.partitions.split(',').map(String::from).collect();
    let report = status::report(&snapshot, None, &partitions);
    let cards = || {
        report
            .nodes
            .iter()
            .flat_map(|node| node.cards.iter().map(move |card| (node, card)))
    };
    let Some(Request { share, .. }) = Request::parse(&[(Scope::Node, &job.request)])? else {
        let shared = cards()
            .filter(|(_, card)| card.jobs.iter().any(|holder| holder.mib.is_some()))
            .count();
        println!(
            "Job {id} asks for whole GPUs, and {shared} of {} hold shares. Slurm's reason is {reason}.",
            cards().count()
        );
        return Ok(());
    };
    let of_type = |card: &CardUse| share.gpu_type.is_none() || share.gpu_type == card.gpu_type;
    let large: Vec<_> = cards()
        .filter(|(_, card)| of_type(card) && card.size_mib.is_none_or(|size| size >= share.mib))
        .collect();
    let in_service: Vec<_> = large.iter().filter(|(node, _)| node.takes_jobs).collect();
    println!(
        "Job {id} asks for {} MiB on one GPU in partition {}.",
        share.mib, job.partitions
    );
    match in_service.iter().max_by_key(|(_, card)| card.free_mib) {
        None if large.is_empty() => println!(
            "No GPU there is that large, so it will never start. Ask for less, or for another partition."
        ),
        None => println!(
            "Every GPU that is large enough is on a node that takes no jobs, such as {} ({}).",
            large[0].0.name, large[0].0.state
        ),
        Some((node, card)) if card.free_mib >= Some(share.mib) => {
            println!(
                "It does not wait for GPU memory: {} has enough free. Slurm's reason is {reason}.",
                node.name
            );
        }
        _ if in_service.iter().any(|(_, card)| card.free_mib.is_none()) => {
            println!("How much is free is hidden from you. Slurm's reason is {reason}.");
        }
        Some((node, card)) => {
            let free: u64 = in_service
                .iter()
                .filter_map(|(_, card)| card.free_mib)
                .sum();
            let holders: Vec<_> = card
                .jobs
                .iter()
                .map(|holder| holder.job.to_string())
                .collect();
            println!(
                "It waits for GPU memory. {free} MiB is free in all, but the most on one GPU is {} MiB, on {}, beside job {}.",
                card.free_mib.unwrap_or(0),
                node.name,
                holders.join(", ")
            );
        }
    }
    Ok(())
}

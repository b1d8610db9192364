//! Turns NVML's list of processes, and root's records, into each card's tenants.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;

use gpu_mem_model::report::verdict::{Card, Tenant};
use gpu_mem_state::records::{NodeFolder, Share};
use gpu_mem_vendor::{Driver, ProcessUse};

use super::owners::Owner;

/// A process that NVML lists, and whose it is.
pub type Listed = (ProcessUse, Owner);

pub fn of_job(listed: &[Listed], job: u32) -> impl Iterator<Item = &ProcessUse> + Clone {
    let its = listed
        .iter()
        .filter(move |(_, owner)| *owner == Owner::Share(job));
    its.map(|(process, _)| process)
}

/// The job's share and use on each card, by UUID. A share whose card NVML could not name is taken
/// to be on the first card that the job uses, and to cover all of them.
pub fn holdings<'a>(share: &'a Share, listed: &'a [Listed]) -> BTreeMap<&'a str, (u64, u64)> {
    let processes = of_job(listed, share.job);
    let first_used = processes.clone().next().map(|process| &process.uuid);
    let mut cards = BTreeMap::new();
    if let Some(own) = share.card.as_ref().or(first_used) {
        cards.insert(own.as_str(), (share.mib << 20, 0));
        for process in processes {
            let card = if share.card.is_some() {
                &process.uuid
            } else {
                own
            };
            cards.entry(card).or_default().1 += process.bytes;
        }
    }
    cards
}

/// The guard maps the ledger at a process's first CUDA call. A process that is ending has no map
/// left to show it, and gets the benefit of the doubt.
fn maps_ledger(pid: u32, inode: &str) -> bool {
    let Ok(maps) = File::open(format!("/proc/{pid}/maps")) else {
        return true;
    };
    let mut lines = BufReader::new(maps)
        .split(b'\n')
        .map_while(Result::ok)
        .peekable();
    let is_ledger = |line: Vec<u8>| {
        line.ends_with(b"/ledger")
            && line.split(|&byte| byte == b' ').nth(4) == Some(inode.as_bytes())
    };
    lines.peek().is_none() || lines.any(is_ledger)
}

/// Whether the job uses CUDA, and only under the guard. A job can fake this, and gains only memory
/// that no other job has a claim to.
fn is_guarded(node: &NodeFolder, job: u32, listed: &[Listed]) -> bool {
    let Ok(ledger) = fs::metadata(node.job(job).ledger()) else {
        return false;
    };
    let inode = ledger.ino().to_string();
    let mut computing = of_job(listed, job)
        .filter(|process| process.computes)
        .peekable();
    computing.peek().is_some() && computing.all(|process| maps_ledger(process.pid, &inode))
}

/// The cards on which one of the jobs `past_grace` is over. Jobs that are being ended have no claim.
pub fn cards(
    node: &NodeFolder,
    driver: &Driver,
    listed: &[Listed],
    past_grace: &BTreeSet<u32>,
) -> Vec<Card> {
    let mut cards = BTreeMap::<String, Card>::new();
    for job in node.job_ids() {
        let folder = node.job(job);
        let goes_on = !folder.stepds().is_empty() && folder.why_stopped().is_none();
        let Some(share) = folder.share().filter(|_| goes_on) else {
            continue;
        };
        let is_past_grace = past_grace.contains(&job);
        let is_guarded = is_past_grace && is_guarded(node, job, listed);
        for (uuid, (share, used)) in holdings(&share, listed) {
            let tenant = Tenant {
                job,
                share,
                used,
                is_past_grace,
                is_guarded,
            };
            cards
                .entry(uuid.to_owned())
                .or_default()
                .tenants
                .push(tenant);
        }
    }
    cards.retain(|_, card| card.tenants.iter().any(|tenant| tenant.is_past_grace));
    for (uuid, card) in &mut cards {
        let strangers = listed.iter().filter(|(process, owner)| {
            process.uuid == *uuid && matches!(owner, Owner::Outside | Owner::OtherJob)
        });
        card.used_by_strangers = strangers.map(|(process, _)| process.bytes).sum();
        card.usable = driver.usable_bytes(uuid);
    }
    cards.into_values().collect()
}

//! Reads root's records and /proc, to say whose each process on a GPU is.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};

use gpu_mem_state::grant::Grant;
use gpu_mem_state::job::JobFolder;
use gpu_mem_state::records::NodeFolder;
use gpu_mem_vendor::ProcessUse;

use crate::complaints::Complaints;
use crate::decision;
use crate::holdings::Listed;
use crate::owners::{Owner, Owners};
use crate::proc::Host;

/// A job whose grant is too new to read in full is still held to its total.
pub fn read_grant(job: &JobFolder) -> Option<Grant> {
    job.grant().unwrap_or_else(|_| job.grant_in_total())
}

/// Of the jobs that have a step on the node and are not being cancelled.
pub fn live_grants(node: &NodeFolder) -> Vec<Grant> {
    let folders = node.job_ids().into_iter().map(|id| node.job(id));
    let live = folders.filter(|job| !job.stepds().is_empty() && !job.is_cancelled());
    live.filter_map(|job| read_grant(&job)).collect()
}

/// What was found for the last list of processes, which is slow to find and seldom changes.
#[derive(Default)]
pub struct Roster {
    /// By pid. Remembered only while NVML lists the process.
    owners: HashMap<u32, Owner>,
    /// By job, for those with no share.
    whole_gpus: HashMap<u32, Vec<String>>,
}

impl Roster {
    fn read_owners(&mut self, node: &NodeFolder) -> Owners<Host> {
        let mut by_stepd = HashMap::new();
        for job in node.job_ids() {
            let stepds = node.job(job).stepds().into_iter();
            by_stepd.extend(stepds.map(|pid| (pid, Owner::Share(job))));
        }
        self.whole_gpus.clear();
        for step in node.other_steps() {
            by_stepd.insert(step.stepd, Owner::NoShare(step.job));
            self.whole_gpus.insert(step.job, step.whole_gpus);
        }
        Owners::new(Host, by_stepd)
    }

    /// Each job's processes are next to each other in the result. It also complains of those that
    /// should not be there and are left alone.
    pub fn attribute(
        &mut self,
        node: &NodeFolder,
        processes: Vec<ProcessUse>,
        complaints: &mut Complaints,
    ) -> Vec<Listed> {
        let remembered = std::mem::take(&mut self.owners);
        let mut fresh = None;
        let shared_cards = OnceCell::<HashSet<_>>::new();
        let is_shared = |uuid: &str| {
            let read = || {
                let shares = live_grants(node).into_iter().flat_map(|grant| grant.cards);
                shares.filter_map(|share| share.uuid).collect()
            };
            shared_cards.get_or_init(read).contains(uuid)
        };
        let mut listed = Vec::new();
        for process in processes {
            let owner = match remembered.get(&process.pid) {
                Some(&owner) => owner,
                None => fresh
                    .get_or_insert_with(|| self.read_owners(node))
                    .of(process.pid),
            };
            self.owners.insert(process.pid, owner);
            complaints.extend(decision::stranger(owner, &process, is_shared));
            let may_be_there = |job| {
                let whole = self.whole_gpus.get(&job);
                whole.is_none_or(|cards| cards.contains(&process.uuid)) || !is_shared(&process.uuid)
            };
            let owner = match owner {
                Owner::NoShare(job) if may_be_there(job) => Owner::OtherJob,
                owner => owner,
            };
            listed.push(Listed { process, owner });
        }
        listed.sort_by_key(|one| one.owner.job());
        listed
    }

    /// The job of a process in the last list, also on a card where that job is not judged.
    pub fn job_of(&self, pid: u32) -> Option<u32> {
        self.owners.get(&pid)?.job()
    }

    /// A process can be moved into a job's cgroup after it has begun to use a GPU.
    pub fn forget_strangers(&mut self) {
        self.owners.retain(|_, owner| owner.job().is_some());
    }
}

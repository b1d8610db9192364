//! Starts enforcement for a step, in its slurmstepd, as root: records the job's grant for the
//! watchdog, and limits the step's processes.

use std::io;
use std::sync::{Mutex, PoisonError};

use gpu_mem_limits::Limiter;
use gpu_mem_limits::terms::{self, StepShare};
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::environment::{Target, share_variables, step_limit_variable};
use gpu_mem_state::cap::CapRecord;
use gpu_mem_state::grant::{CardShare, Grant, distinct_cards};
use gpu_mem_state::job::{JobFolder, Welcome};
use gpu_mem_state::other_steps::Presence;
use gpu_mem_state::records::{Membership, NodeFolder};
use gpu_mem_vendor::naming;

use super::cards;
use crate::slurm::env::Environment;
use crate::slurm::hooks::gres::Held;
use crate::slurm::step::{JobShare, Step};
use crate::slurm::{process, rpc};

/// This slurmstepd's record under /run.
enum Record {
    Share(Membership),
    /// With its part in the job's folder, if the job has whole GPUs that are measured.
    NoShare(Presence, Option<Membership>),
}

/// With the pid that holds it, as slurmstepd's forks run exit handlers too.
static RECORD: Mutex<Option<(u32, Record)>> = Mutex::new(None);

impl gpu_mem_limits::Environment for Environment<'_> {
    fn get(&self, name: &str) -> Option<String> {
        Environment::get(self, name)
    }

    fn set(&mut self, name: &str, value: &str) {
        Environment::set(self, name, value);
    }

    fn unset(&mut self, name: &str) {
        Environment::unset(self, name);
    }
}

/// A step that holds none of its job's share is not limited, but is still watched as part of the job.
pub fn begin(env: &mut Environment, table: Option<&CardTable>, step: &Step, held: &Held) {
    gpu_mem_limits::lift_inherited(env);
    let mib = lower_to_own_limit(env, step, held);
    if lacks_a_card(step, table) {
        return refuse_share_with_no_card(step);
    }
    let Some(table) = table else { return };
    let node = NodeFolder::new(step.node);
    if step.job_shares.is_empty() {
        return note_step_with_no_share(&node, step, table);
    }
    let (grant, folder) = (grant_of(step, &step.job_shares, table), node.job(step.job));
    match node.join(&grant, &welcome(step, table, &grant, &folder)) {
        Ok(membership) => keep_until_exit(Record::Share(membership)),
        Err(cause) => return refuse_step(&node, step, &cause),
    }
    if table.conf.kernel_cap {
        ask_for_cap(&node, step, table);
    }
    // The watchdog knows a process's job by its ancestors.
    process::adopt_orphans();
    if let Some(limiter) = gpu_mem_limits::configured(&table.conf).filter(|_| held.count > 0) {
        let uuids = held.cards.iter().filter_map(|&card| uuid_of(card, table));
        let share = StepShare {
            number: step.step,
            mib,
            uuids: uuids.collect(),
        };
        limiter.hold(&terms::for_step(&grant, &folder, &share), env);
    }
}

/// The SPANK plugin sets it, once the job has a cgroup.
fn ask_for_cap(node: &NodeFolder, step: &Step, table: &CardTable) {
    let of_card = |share: &JobShare| Some((table.cards.get(share.card?)?.clone(), share.mib));
    let shares = step.job_shares.iter().filter_map(of_card);
    let record = CapRecord::new(shares, table.conf.driver_timeout);
    if let Err(cause) = node.ask_for_cap(step.job, &record) {
        let cause = format!("cannot record it: {cause}");
        log::error!("{}", node.note_cap_fault(step.job, &cause));
    }
}

/// The step's MiB on this node. In a job of several cards Slurm gives a step the job's size on each of
/// its cards, and srun tells of a smaller one.
fn lower_to_own_limit(env: &mut Environment, step: &Step, held: &Held) -> u64 {
    let name = step_limit_variable(step.job);
    let Some(limit) = env.get(&name).and_then(|mib| mib.parse::<u64>().ok()) else {
        return held.count;
    };
    // A step that this one starts has its own request.
    env.unset(&name);
    let mib = held
        .count
        .min(limit.saturating_mul(held.cards.len() as u64));
    if mib > 0 {
        env.set_all(&share_variables(mib, held.cards.len()));
    }
    mib
}

fn lacks_a_card(step: &Step, table: Option<&CardTable>) -> bool {
    let is_known = |card| table.is_some_and(|table| card < table.cards.len());
    step.job_shares
        .iter()
        .any(|share| !share.card.is_some_and(is_known))
}

/// It would run with no limit, and on whichever GPU it found.
fn refuse_share_with_no_card(step: &Step) {
    let (job, node) = (step.job, step.node);
    log::error!(
        "job {job} fails: its share is on no GPU that this slurmd has; run `sgpumem check`"
    );
    if !step.is_extern() {
        process::fail_tasks(format!(
            "gpu_mem: this step cannot run, as its share is on no GPU that {node} has. Submit the job again, and tell the administrator"
        ));
    }
}

fn uuid_of(card: usize, table: &CardTable) -> Option<&str> {
    table.cards.get(card)?.uuid.as_deref()
}

fn grant_of(step: &Step, shares: &[JobShare], table: &CardTable) -> Grant {
    let card_share = |share: &JobShare| CardShare {
        uuid: share
            .card
            .and_then(|card| uuid_of(card, table))
            .map(String::from),
        mib: share.mib,
    };
    Grant {
        job: step.job,
        user: step.user,
        cards: distinct_cards(shares.iter().map(card_share).collect()),
        peak_notice: table.conf.peak_notice,
        peak_in_admin_comment: table.conf.peak_in_admin_comment,
    }
}

/// What a batch script of the job would be given.
fn welcome(step: &Step, table: &CardTable, grant: &Grant, folder: &JobFolder) -> Welcome {
    let positions = step.job_shares.iter().filter_map(|share| share.card);
    let selection = cards::select(positions.collect(), Target::Job);
    let sizes = share_variables(grant.total_mib(), step.job_shares.len());
    let all = sizes
        .into_iter()
        .chain(naming::for_cards(table, Target::Job, &selection));
    let mut variables: Vec<_> = all.map(|(name, value)| (name.to_owned(), value)).collect();
    if let Some(limiter) = gpu_mem_limits::configured(&table.conf) {
        limiter.hold(&terms::for_job(grant, folder), &mut variables);
    }
    Welcome {
        cgroup_names: step.cgroup_names.clone(),
        variables,
    }
}

/// A share that the watchdog cannot see must not run. Nor is the node to fail every job of the queue.
fn refuse_step(node: &NodeFolder, step: &Step, cause: &io::Error) {
    let (name, folder) = (step.node, node.path().display());
    let fault = format!("cannot record a share in {folder}: {cause}");
    log::error!(
        "job {} fails: {fault}; see that root can write there",
        step.job
    );
    // A job can use up its own folder, and must not be able to drain the node that way.
    let is_nodes_fault = node.job(step.job).stepds().is_empty() || node.check_room().is_err();
    if is_nodes_fault {
        rpc::drain(name, &format!("gpu_mem: {fault}"));
    }
    if step.is_extern() {
        return;
    }
    let line = format!(
        "gpu_mem: this step cannot run, as {name} {fault}. Submit the job again, and tell the administrator"
    );
    process::fail_tasks(line);
}

/// So that the watchdog can keep it off cards that hold shares. Such a job runs whatever happens here.
fn note_step_with_no_share(node: &NodeFolder, step: &Step, table: &CardTable) {
    // A card that the driver has not named might be the job's own, for all that the watchdog knows.
    if table.cards.iter().any(|card| card.uuid.is_none()) {
        return;
    }
    let uuids: Vec<_> = step
        .job_gpus
        .iter()
        .filter_map(|&card| uuid_of(card, table))
        .collect();
    match node.add_other_step(step.job, &uuids) {
        Ok(presence) => keep_until_exit(Record::NoShare(presence, measure(node, step, table))),
        Err(error) => log::info!("cannot record job {} for the watchdog: {error}", step.job),
    }
}

/// Under `MeasureWholeGpus`, gives a job with whole GPUs a folder in which the watchdog keeps its peak.
fn measure(node: &NodeFolder, step: &Step, table: &CardTable) -> Option<Membership> {
    if !table.conf.measure_whole_gpus || step.job_gpus.is_empty() {
        return None;
    }
    let pools = node.loaded()?.pools;
    let whole_pool = |&card: &usize| {
        Some(JobShare {
            card: Some(card),
            mib: *pools.get(card).filter(|&&mib| mib > 0)?,
        })
    };
    let shares: Option<Vec<_>> = step.job_gpus.iter().map(whole_pool).collect();
    node.join_measured(&grant_of(step, &shares?, table))
        .inspect_err(|error| log::info!("cannot measure job {}: {error}", step.job))
        .ok()
}

/// Only so that the watchdog's metrics cover a node that has no share, as it otherwise lets go of NVML.
pub fn note_whole_gpus(node: &str, table: &CardTable) {
    if table.conf.metrics_file.is_some() {
        let claim = NodeFolder::new(node).claim_whole_gpus();
        // It is to stay open until slurmstepd ends.
        std::mem::forget(claim.ok());
    }
}

/// No GRES hook runs at a step's end.
fn keep_until_exit(record: Record) {
    *RECORD.lock().unwrap_or_else(PoisonError::into_inner) = Some((std::process::id(), record));
    process::at_exit(remove_record);
}

fn remove_record() {
    let Ok(mut held) = RECORD.try_lock() else {
        return;
    };
    // If this fails, the watchdog or the next config load sweeps up.
    match held.take_if(|(pid, _)| *pid == std::process::id()) {
        Some((_, Record::Share(membership))) => _ = membership.leave(),
        Some((_, Record::NoShare(presence, measured))) => {
            drop(presence);
            if let Some(membership) = measured {
                let _ = membership.leave();
            }
        }
        None => {}
    }
}

//! HSA's start and end, and what it takes of a card for itself: queues, code and their scratch memory.

use alloc::string::ToString;

use gpu_mem_inside::job::VISIBLE_DEVICES as CUDAS_FILTER;
use gpu_mem_inside::kfd::VISIBLE_DEVICES;

use super::export::hsa_hooks;
use super::hsa_memory::RUNTIME;
use super::start::choose_jobs_cards;
use crate::abi::{Handle, Opaque, Status};
use crate::driver::Api;
use crate::hsa_abi::{Agent, HSA_STATUS_SUCCESS};
use crate::process::Process;
use crate::{environment, hsa};

hsa_hooks! {
    fn hsa_init() => start();
    fn hsa_shut_down() => shut_down();
    fn hsa_queue_create(
        agent: Agent, size: u32, kind: u32, callback: Opaque, data: Opaque, private: u32, group: u32, queue: Opaque
    ) => create_queue(agent);
    fn hsa_queue_destroy(queue: Opaque) => may_shrink();
    fn hsa_executable_freeze(executable: Handle, options: Opaque) => may_grow();
    fn hsa_executable_destroy(executable: Handle) => may_shrink();
}

/// Whether HIP would take all of the cards that the runtime leaves it, up to the length of its own list.
/// Some programs move the runtime's list to one of HIP's variables, and it must not then apply twice.
fn hip_counts_from_zero() -> bool {
    let filter = environment::get("HIP_VISIBLE_DEVICES").or_else(|| environment::get(CUDAS_FILTER));
    filter.is_none_or(|list| {
        let mut items = list.split(',').enumerate();
        items.all(|(rank, item)| item == rank.to_string())
    })
}

/// With no list, the runtime would put the process on the node's first card.
fn start(process: &Process, call: impl Fn() -> Status) -> Status {
    if environment::get(VISIBLE_DEVICES).is_none() && hip_counts_from_zero() {
        choose_jobs_cards(process, VISIBLE_DEVICES);
    }
    process.kfd_entry.find_during(call)
}

/// The runtime counts its starts, and only the last shutdown ends it.
fn shut_down(process: &Process, call: impl Fn() -> Status) -> Status {
    let status = call();
    if status != HSA_STATUS_SUCCESS || hsa::gpus().is_some() {
        return status;
    }
    process.forget_hsa_gpus();
    for account in &process.accounts {
        let ended = account
            .holdings
            .with_books(|books| books.remove_context(RUNTIME) + books.remove_physical_memory());
        account.holdings.release(ended);
        // Whatever the runtime has left on the card still counts.
        account.meter.measure();
    }
    status
}

/// Like a context of CUDA's, a process's first queue may have to wait for room on a full card.
fn create_queue(process: &Process, agent: Agent, call: impl Fn() -> Status) -> Status {
    let Some(account) = process.account_of_agent(agent) else {
        return call();
    };
    let status = account.call_patiently(Api::Hsa, account.share().room().unwrap_or(0), call);
    account.meter.after_possible_growth();
    status
}

/// HSA has no current card, and these calls are rare, so each card is looked at.
fn may_grow(process: &Process, call: impl Fn() -> Status) -> Status {
    let status = call();
    for account in process.hsa_accounts() {
        account.meter.after_possible_growth();
    }
    status
}

fn may_shrink(process: &Process, call: impl Fn() -> Status) -> Status {
    let status = call();
    for account in process.hsa_accounts() {
        account.meter.measure();
    }
    status
}

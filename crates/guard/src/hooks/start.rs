//! Keeps a process that has lost its variables, as under `env -i`, on its job's cards.

use gpu_mem_inside::job::{TERMS, VISIBLE_DEVICES, naming_cards};

use super::export::hooks;
use crate::abi::Status;
use crate::environment;
use crate::process::Process;

hooks! {
    2000 fn cuInit(flags: u32) => start();
}

// Programs look this name up to learn whether there is a driver, and with musl they do not do so
// through our dlsym. Under a hidden first version, only programs that are linked to it find it.
#[cfg(panic = "abort")]
core::arch::global_asm!(".symver cuInit, cuInit@GLIBC_2.2.5, remove");

/// The driver reads the variable here, and with none would put the process on the node's first card.
fn start(process: &Process, call: impl Fn() -> Status) -> Status {
    if environment::get(TERMS).is_none() && environment::get(VISIBLE_DEVICES).is_none() {
        choose_jobs_cards(process, VISIBLE_DEVICES);
    }
    call()
}

/// Sets one vendor's variable, if the process has a share of any of that vendor's cards.
pub fn choose_jobs_cards(process: &Process, variable: &str) {
    let shares = process.accounts.iter().map(|account| account.share());
    let held = shares.filter(|share| share.step_limit > 0);
    let uuids = held.filter_map(|share| share.card.uuid()?.to_str().ok());
    if let Some(list) = naming_cards(variable, uuids) {
        environment::change(variable, Some(&list));
    }
}

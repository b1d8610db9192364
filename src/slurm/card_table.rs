//! What a GRES plugin keeps between hooks, as Slurm passes them no context. Each plugin has its own.

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::environment::Selection;

use super::devices::DeviceList;
use super::sys;

#[derive(Default)]
struct State {
    table: Option<CardTable>,
    /// Made from the table when Slurm first asks.
    devices: Option<DeviceList>,
    /// In slurmstepd: the step's cards, for its tasks.
    step: Option<Selection>,
}

/// Slurm calls the hooks under its own GRES lock, so this one is never held across a fork.
fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        table: None,
        devices: None,
        step: None,
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn store(table: Option<CardTable>) {
    *state() = State {
        table,
        ..State::default()
    };
}

pub fn with<T>(read: impl FnOnce(Option<&CardTable>) -> T) -> T {
    read(state().table.as_ref())
}

pub fn remember_step(selection: Option<Selection>) {
    state().step = selection;
}

/// Calls `read` only if the step has cards.
pub fn with_step(read: impl FnOnce(&CardTable, &Selection)) {
    let state = state();
    if let (Some(table), Some(step)) = (&state.table, &state.step) {
        read(table, step);
    }
}

/// The list stays ours, and valid until the next config load.
pub fn device_list() -> *mut sys::xlist {
    let State { table, devices, .. } = &mut *state();
    match table {
        Some(table) => devices
            .get_or_insert_with(|| DeviceList::new(table))
            .as_ptr(),
        None => ptr::null_mut(),
    }
}

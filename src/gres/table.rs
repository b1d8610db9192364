//! This process's copy of the card table, and its way from slurmd to slurmstepd.

use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::node::cards::CardTable;

use super::devices::DeviceList;
use crate::slurm::buffer::{Buffer, packed_text};
use crate::slurm::{stub, sys};

struct State {
    /// `None` on a node that offers no `gpu_mem`.
    table: Option<CardTable>,
    devices: Option<DeviceList>,
}

/// Slurm's hooks carry no context of ours. Slurm calls them under its own GRES lock, so
/// this one is never held across a fork.
static STATE: Mutex<State> = Mutex::new(State {
    table: None,
    devices: None,
});

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn store(table: Option<CardTable>) {
    *state() = State {
        table,
        devices: None,
    };
}

pub fn with<T>(read: impl FnOnce(Option<&CardTable>) -> T) -> T {
    read(state().table.as_ref())
}

/// The list stays ours, and valid until the next config load.
pub fn device_list() -> *mut sys::xlist {
    let State { table, devices } = &mut *state();
    match table {
        Some(table) => devices
            .get_or_insert_with(|| DeviceList::new(table))
            .as_ptr(),
        None => ptr::null_mut(),
    }
}

pub fn send(mut buffer: Buffer) {
    let payload = with(|table| table.map(CardTable::to_payload));
    if payload.is_some() && stub::serves_gpu_mem() && mark_context_shared(buffer.packed()).is_none()
    {
        log::error!("cannot tell slurmstepd that gpu_mem is shared; binding tasks to it will fail");
    }
    buffer.pack_block(&payload.unwrap_or_default());
}

pub fn receive(mut buffer: Buffer) {
    let payload = buffer.unpack_block().filter(|payload| !payload.is_empty());
    store(payload.and_then(|payload| {
        CardTable::from_payload(payload)
            .inspect_err(|error| log::error!("{error}"))
            .ok()
    }));
}

/// slurmstepd learns that a GRES is shared only from the context that Slurm has just
/// packed: its flags, then its name, then its name with a colon.
fn mark_context_shared(packed: &mut [u8]) -> Option<()> {
    let names = [
        packed_text(Some(GPU_MEM)),
        packed_text(Some(&format!("{GPU_MEM}:"))),
    ]
    .concat();
    let names_at = packed
        .windows(names.len())
        .rposition(|window| window == names)?;
    let flags = packed[..names_at].last_chunk_mut::<4>()?;
    *flags = (u32::from_be_bytes(*flags) | sys::GRES_CONF_SHARED).to_be_bytes();
    Some(())
}

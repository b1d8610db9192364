//! `gres_gpu_mem.so`: turns each GPU into a pool of MiB, and tells jobs their card.

mod devices;
mod job_env;
mod load;
pub mod prolog;
mod table;

use std::ffi::{c_char, c_int};
use std::ptr;

use gpu_mem_model::environment::Target;

use crate::slurm::bitmap::Bitmap;
use crate::slurm::buffer::Buffer;
use crate::slurm::edge::hooks;
use crate::slurm::env::Environment;
use crate::slurm::records::Records;
use crate::slurm::{ERROR, sys};
use job_env::Allocation;

type Env = *mut *mut *mut c_char;
type Bits = *mut sys::bitstr_t;

/// # Safety
/// The arguments are those of one of Slurm's `set_env` hooks.
unsafe fn set_env(target: Target, env: Env, cards: Bits, mib: u64, bound: Bits) {
    // SAFETY: the caller's promise: all three last for the call, and the bitmaps may be null.
    let (mut env, cards, bound) = unsafe {
        (
            Environment::new(env),
            Bitmap::new(cards),
            Bitmap::new(bound),
        )
    };
    job_env::set(&mut env, target, Allocation { cards, bound, mib });
}

hooks! {
    /// slurmd, as root, at start and on reconfigure; slurmctld for each cloud node.
    fn gres_p_node_config_load(records: *mut sys::xlist, node: *mut sys::node_config_load_t)
        -> c_int, or ERROR => {
        // SAFETY: Slurm passes its record list and the node's details, under its GRES lock.
        unsafe { load::load(Records::new(records), &*node) }
    }

    /// slurmd, once after each config load. Every slurmstepd gets a copy of the buffer.
    fn gres_p_send_stepd(buffer: *mut sys::buf_t) {
        // SAFETY: Slurm passes the buffer that it is packing.
        table::send(unsafe { Buffer::new(buffer) });
    }

    /// slurmstepd, as root, at its start.
    fn gres_p_recv_stepd(buffer: *mut sys::buf_t) {
        // SAFETY: Slurm passes the buffer that it is unpacking.
        table::receive(unsafe { Buffer::new(buffer) });
    }

    /// slurmstepd, as root, under `ConstrainDevices`.
    fn gres_p_get_devices() -> *mut sys::xlist, or ptr::null_mut() => {
        table::device_list()
    }

    /// slurmstepd, as root, for a batch script or an interactive shell.
    fn gres_p_job_set_env(env: Env, cards: Bits, mib: u64, _flags: u32) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { set_env(Target::Job, env, cards, mib, ptr::null_mut()) }
    }

    /// slurmstepd, as root, for every other step.
    fn gres_p_step_set_env(env: Env, cards: Bits, mib: u64, _flags: u32) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { set_env(Target::Step, env, cards, mib, ptr::null_mut()) }
    }

    /// slurmstepd's child, before it runs a task of a step that binds tasks to GRES.
    fn gres_p_task_set_env(env: Env, cards: Bits, mib: u64, bound: Bits, _flags: u32) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { set_env(Target::Step, env, cards, mib, bound) }
    }

    /// slurmstepd, with `--gpu-freq`. A share leaves the clocks alone: others use the card.
    fn gres_p_step_hardware_init(_cards: Bits, _frequencies: *mut c_char) {}

    /// slurmstepd, at the end of such a step.
    fn gres_p_step_hardware_fini() {}
}

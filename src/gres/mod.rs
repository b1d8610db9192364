//! The two GRES plugins. `gres_gpu_mem.so` turns each GPU into a pool of MiB, and our
//! `gres_gpu.so` finds GPUs and gives out whole ones. Both tell jobs their true cards.

mod devices;
mod enforce;
mod gpus;
mod job_env;
mod load_gpu;
mod load_gpu_mem;
pub mod prolog;
mod table;

use std::ffi::{c_char, c_int};
use std::ptr;

use gpu_mem_model::node::environment::Target;
use gpu_mem_model::{GPU, GPU_MEM};

use crate::slurm::bitmap::Bitmap;
use crate::slurm::buffer::Buffer;
use crate::slurm::edge::{guard, hooks};
use crate::slurm::env::Environment;
use crate::slurm::records::Records;
use crate::slurm::{ERROR, SUCCESS, nvml_stand_in, step, stub, sys};

type Env = *mut *mut *mut c_char;
type Bits = *mut sys::bitstr_t;

fn load(mut records: Records, node: &sys::node_config_load_t) -> c_int {
    let (name, loaded) = match stub::serves_gpu_mem() {
        true => (GPU_MEM, load_gpu_mem::load(&mut records, node)),
        false => (GPU, load_gpu::load(&mut records, node)),
    };
    let result = loaded.as_ref().map_or_else(
        |refusal| {
            log::error!("{refusal}");
            // Slurm sometimes ignores the error. With no count, the node cannot register.
            records.replace(name, &[]);
            ERROR
        },
        |_| SUCCESS,
    );
    table::store(loaded.ok().flatten());
    result
}

/// # Safety
/// The arguments are those of `job_set_env` or `step_set_env`.
unsafe fn set_env(target: Target, env: Env, cards: Bits, count: u64) {
    // SAFETY: the caller's promise: both last for the call, and the bitmap may be null.
    let (step, mut env, cards) =
        unsafe { (step::owning(env), Environment::new(env), Bitmap::new(cards)) };
    job_env::set(
        &mut env,
        target,
        cards.map(Bitmap::positions).unwrap_or_default(),
        count,
    );
    if stub::serves_gpu_mem() {
        table::with(|table| enforce::begin(&mut env, table, &step, count));
    }
}

/// Any daemon, as it loads our `gres_gpu.so`. An error here would make `gpu` a bare count.
#[unsafe(no_mangle)]
extern "C" fn gres_gpu_init() -> c_int {
    // SAFETY: the plugin is being loaded.
    guard("init", (), || unsafe { nvml_stand_in::offer() });
    SUCCESS
}

hooks! {
    /// slurmd, as root, at start and on reconfigure; slurmctld for each cloud node.
    fn gres_p_node_config_load(records: *mut sys::xlist, node: *mut sys::node_config_load_t)
        -> c_int, or ERROR => {
        // SAFETY: Slurm passes its record list and the node's details, under its GRES lock.
        unsafe { load(Records::new(records), &*node) }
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
    fn gres_p_job_set_env(env: Env, cards: Bits, count: u64, _flags: u32) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { set_env(Target::Job, env, cards, count) }
    }

    /// slurmstepd, as root, for every other step.
    fn gres_p_step_set_env(env: Env, cards: Bits, count: u64, _flags: u32) {
        // SAFETY: Slurm's arguments, passed on.
        unsafe { set_env(Target::Step, env, cards, count) }
    }

    /// slurmstepd's child, as the user, before it runs a task of a step that binds tasks to GRES.
    fn gres_p_task_set_env(env: Env, cards: Bits, count: u64, bound: Bits, flags: u32) {
        // SAFETY: all three last for the call, and the bitmaps may be null.
        let (mut env, cards, bound) = unsafe { (Environment::new(env), Bitmap::new(cards), Bitmap::new(bound)) };
        let (cards, bound) = (cards.map(Bitmap::positions), bound.map(Bitmap::positions));
        let verbose = flags & sys::GRES_INTERNAL_FLAG_VERBOSE != 0;
        job_env::set_for_task(&mut env, &cards.unwrap_or_default(), count, bound.as_deref(), verbose);
    }

    /// slurmstepd, as root, with `--gpu-freq`. A share leaves the clocks alone: others use the card.
    fn gres_p_step_hardware_init(cards: Bits, frequencies: *mut c_char) {
        if !stub::serves_gpu_mem() {
            // SAFETY: Slurm's arguments, passed on to its own plugin for the GPUs' vendor.
            unsafe { sys::gpu_g_step_hardware_init(cards, frequencies) }
        }
    }

    /// slurmstepd, as root, at the end of such a step.
    fn gres_p_step_hardware_fini() {
        if !stub::serves_gpu_mem() {
            // SAFETY: it has no preconditions.
            unsafe { sys::gpu_g_step_hardware_fini() }
        }
    }
}

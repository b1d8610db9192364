//! The hooks of a GRES plugin.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use gpu_mem_model::Result;
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::environment::{Selection, Target};

use crate::slurm::bitmap::positions_in;
use crate::slurm::buffer::Buffer;
use crate::slurm::conf::Conf;
use crate::slurm::config_load::ConfigLoad;
use crate::slurm::env::Environment;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::records::Records;
use crate::slurm::step::Step;
use crate::slurm::sys::{self, ERROR, SUCCESS};
use crate::slurm::{card_table, compat, devices, process, prolog, self_check};

pub type RawEnv = *mut *mut *mut c_char;

/// What a job or step holds of one GRES on this node.
#[derive(Debug, Clone)]
pub struct Held {
    /// Positions in the card table.
    pub cards: Vec<usize>,
    /// GPUs for `gpu`, and MiB for `gpu_mem`.
    pub count: u64,
}

/// One task of a step that binds tasks to GRES.
pub struct Task<'a> {
    /// Slurm may have renumbered these cards since the step began.
    pub held: Held,
    /// What `set_env` returned for the step.
    pub step: &'a Selection,
    /// The part of the cards that the task is bound to, if the binding is for this GRES.
    pub bound: Option<Vec<usize>>,
    /// `--gpu-bind=verbose`.
    pub is_verbose: bool,
}

impl Task<'_> {
    /// Whether `bound` has ranks among the step's cards, and not positions.
    pub fn is_renumbered(&self) -> bool {
        devices::are_constrained() || self.held.cards != self.step.positions
    }
}

/// A table is `None` on a node where the plugin has no cards.
pub trait GresPlugin {
    const NAME: &str;
    /// Whether several jobs can hold parts of one card.
    const IS_SHARED: bool;

    /// Rewrites the node's records, and returns its card table if this is slurmd.
    fn load(records: &mut Records, load: &ConfigLoad) -> Result<Option<CardTable>>;

    /// Sets the variables of a job, step, prolog or epilog, and returns the cards that it is to use.
    fn set_env(
        env: &mut Environment,
        target: Target,
        held: &Held,
        table: Option<&CardTable>,
    ) -> Option<Selection>;

    /// Follows `set_env` for a job or step, before any of its processes has started.
    fn begin_step(
        _env: &mut Environment,
        _target: Target,
        _step: &Step,
        _held: &Held,
        _table: Option<&CardTable>,
    ) {
    }

    fn set_task_env(env: &mut Environment, task: &Task, table: &CardTable);
}

/// Any daemon, as it loads the plugin. It always succeeds: an error would make the GRES a bare count.
pub unsafe fn init<P: GresPlugin>() -> c_int {
    if !P::IS_SHARED {
        // SAFETY: Slurm is loading this plugin.
        catch_panics("init", (), || unsafe { compat::offer_nvml_placeholder() });
    }
    SUCCESS
}

/// slurmd, as root, at start and on reconfigure; `slurmd -G`, as anyone; slurmctld for each cloud node.
pub unsafe fn load_config<P: GresPlugin>(
    records: *mut sys::xlist,
    node: *mut sys::node_config_load_t,
) -> c_int {
    let list = records;
    // SAFETY: Slurm passes its record list and the node's details, under its GRES lock.
    let (mut records, load) = unsafe {
        (
            Records::new(records, (*node).cpu_cnt),
            ConfigLoad::new(&*node),
        )
    };
    let table = catch_panics("node_config_load", None, || {
        // SAFETY: as above.
        if !(unsafe { self_check::gres_records(list) }
            && self_check::buffer()
            && load.passes_self_check())
        {
            return None;
        }
        P::load(&mut records, &load)
            .inspect_err(|error| log::error!("{error}"))
            .ok()
    });
    catch_panics("node_config_load", ERROR, || {
        let Some(table) = table else {
            // Slurm sometimes ignores the error. With no count, the node cannot register.
            records.remove(P::NAME);
            card_table::store(None);
            return ERROR;
        };
        card_table::store(table);
        SUCCESS
    })
}

/// slurmd, as root, once after each config load. Every slurmstepd gets a copy of the buffer.
pub unsafe fn send_table<P: GresPlugin>(buffer: *mut sys::buf_t) {
    // SAFETY: Slurm passes the buffer that it is packing.
    let mut buffer = unsafe { Buffer::new(buffer) };
    catch_panics("send_stepd", (), || {
        let payload = card_table::with(|table| table.map(CardTable::to_payload));
        if P::IS_SHARED && payload.is_some() {
            compat::tell_stepd_gres_is_shared(buffer.packed());
        }
        buffer.pack_block(&payload.unwrap_or_default());
    });
}

/// slurmstepd, as root, at its start.
pub unsafe fn receive_table<P: GresPlugin>(buffer: *mut sys::buf_t) {
    // SAFETY: Slurm passes the buffer that it is unpacking.
    let mut buffer = unsafe { Buffer::new(buffer) };
    catch_panics("recv_stepd", (), || {
        if let Some(payload) = buffer.unpack_block().filter(|payload| !payload.is_empty()) {
            let table =
                CardTable::from_payload(payload).inspect_err(|error| log::error!("{error}"));
            card_table::store(table.ok());
        }
        if P::IS_SHARED {
            // SAFETY: this is slurmstepd, at its start.
            unsafe { compat::tell_stepmgr_gres_is_shared() };
        }
    });
}

/// slurmstepd, as root, under `ConstrainDevices`.
pub fn devices() -> *mut sys::xlist {
    catch_panics("get_devices", ptr::null_mut(), card_table::device_list)
}

/// slurmstepd, as root, for a batch script or an interactive shell.
pub unsafe fn set_job_env<P: GresPlugin>(
    env: RawEnv,
    cards: *mut sys::bitstr_t,
    count: u64,
    _flags: u32,
) {
    // SAFETY: Slurm's arguments, passed on.
    unsafe { begin_step::<P>(Target::Job, env, cards, count) }
}

/// slurmstepd, as root, for every other step.
pub unsafe fn set_step_env<P: GresPlugin>(
    env: RawEnv,
    cards: *mut sys::bitstr_t,
    count: u64,
    _flags: u32,
) {
    // SAFETY: Slurm's arguments, passed on.
    unsafe { begin_step::<P>(Target::Step, env, cards, count) }
}

unsafe fn begin_step<P: GresPlugin>(
    target: Target,
    env: RawEnv,
    cards: *mut sys::bitstr_t,
    count: u64,
) {
    catch_panics("set_env", (), || {
        // SAFETY: it is the hook's argument, and slurmstepd never loads its config again.
        if !unsafe { self_check::step(env) && Conf::stable().node_name().is_some() } {
            if let (Err(mismatch), true) = (self_check::verdict(), P::IS_SHARED && count > 0) {
                process::fail_tasks(format!("gpu_mem: {mismatch}"));
            }
            return;
        }
        // SAFETY: the environment is that of slurmstepd's step, and the bitmap is null or lasts for
        // the call. slurmstepd never loads its config again.
        let (step, mut env, cards) = unsafe {
            (
                Step::owning(env, Conf::stable()),
                Environment::new(env),
                positions_in(cards),
            )
        };
        let held = Held {
            cards: cards.unwrap_or_default(),
            count,
        };
        let selection = card_table::with(|table| {
            let selection = P::set_env(&mut env, target, &held, table);
            P::begin_step(&mut env, target, &step, &held, table);
            selection
        });
        card_table::remember_step(selection);
    });
}

/// slurmstepd's child, as the user, before it runs a task of a step that binds tasks to GRES.
pub unsafe fn set_task_env<P: GresPlugin>(
    env: RawEnv,
    cards: *mut sys::bitstr_t,
    count: u64,
    bound: *mut sys::bitstr_t,
    flags: u32,
) {
    catch_panics("task_set_env", (), || {
        // SAFETY: all three last for the call, and the bitmaps may be null.
        let (mut env, cards, bound) = unsafe {
            (
                Environment::new(env),
                positions_in(cards),
                positions_in(bound),
            )
        };
        card_table::with_step(|table, step| {
            let task = Task {
                held: Held {
                    cards: cards.unwrap_or_default(),
                    count,
                },
                step,
                bound,
                is_verbose: flags & sys::GRES_INTERNAL_FLAG_VERBOSE != 0,
            };
            P::set_task_env(&mut env, &task, table);
        });
    });
}

/// slurmstepd, as root, with `--gpu-freq`. A share leaves the clocks alone: others use the card.
pub unsafe fn set_clocks<P: GresPlugin>(cards: *mut sys::bitstr_t, frequencies: *mut c_char) {
    if !P::IS_SHARED {
        // SAFETY: Slurm's arguments, passed on to its own plugin for the GPUs' vendor.
        unsafe { sys::gpu_g_step_hardware_init(cards, frequencies) }
    }
}

/// slurmstepd, as root, at the end of such a step.
pub unsafe fn reset_clocks<P: GresPlugin>() {
    if !P::IS_SHARED {
        // SAFETY: it has no preconditions.
        unsafe { sys::gpu_g_step_hardware_fini() }
    }
}

/// slurmctld, as SlurmUser and under its job and node locks, when a job starts and just after it
/// is freed; slurmd, as root, when it runs a prolog itself.
pub unsafe fn copy_allocation(job: *mut sys::gres_job_state_t) -> *mut sys::gres_prep_t {
    // SAFETY: the locks are as above, and `job` is the hook's argument.
    catch_panics("prep_build_env", ptr::null_mut(), || unsafe {
        match self_check::job_gres_data(job) {
            true => prolog::copy_allocation(job),
            false => ptr::null_mut(),
        }
    })
}

/// slurmd, as root, before a prolog or an epilog.
pub unsafe fn set_prolog_env<P: GresPlugin>(env: RawEnv, job: *mut sys::gres_prep_t, node: c_int) {
    catch_panics("prep_set_env", (), || {
        // SAFETY: `job` is null or what `copy_allocation` made, perhaps after a trip over the network.
        if let Some((cards, count)) = unsafe { prolog::held_on(job, node) } {
            // SAFETY: Slurm is building this environment, and waits.
            let mut env = unsafe { Environment::new(env) };
            card_table::with(|table| {
                P::set_env(
                    &mut env,
                    Target::PrologOrEpilog,
                    &Held { cards, count },
                    table,
                )
            });
        }
    });
}

/// Any daemon up to 24.05, for data of a kind that Slurm does not know itself. We define none.
pub fn no_info<State>(_state: *mut State, _node: u32, _kind: u32, _answer: *mut c_void) -> c_int {
    libc::EINVAL
}

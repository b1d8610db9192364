//! The calls that we redirect inside slurmctld, which runs as SlurmUser. The model's
//! `placement/hooks.rs` lists them. Each replacement calls Slurm's own function.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::{PoisonError, RwLock};

use gpu_mem_model::Result;
use gpu_mem_model::placement::hooks::{Caller, Dependant, Hook};

use super::later_plugins;
use crate::slurm::conf::{Conf, SLURM_VERSION};
use crate::slurm::imports::{LoadedFile, loaded_files};
use crate::slurm::job_record::Job;
use crate::slurm::memory::slice;
use crate::slurm::node_table::NodeTable;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::scheduling::job_test::{Arguments, JobTest};
use crate::slurm::scheduling::reserved::Reservations;
use crate::slurm::scheduling::{views, whole_nodes};
use crate::slurm::sys::{self, ERROR, xlist};
#[cfg(not(slurm_since_24_5_0))]
use crate::slurm::sys::{gres_ctld_job_alloc as job_alloc, gres_ctld_job_dealloc as job_dealloc};
#[cfg(slurm_since_24_5_0)]
use crate::slurm::sys::{
    gres_stepmgr_job_alloc as job_alloc, gres_stepmgr_job_dealloc as job_dealloc,
};
use crate::slurm::{compat, self_check};

pub trait SchedulerPlugin {
    /// At each load of the config, and when nodes or partitions change.
    fn load_settings(conf: Conf);

    /// For each test of a job that has a share, or may preempt others. The answer is that of the last [`JobTest::run`].
    fn test_job(test: &mut JobTest);
}

/// The hooks for which this Slurm has no slot.
static MISSING: RwLock<Vec<Hook>> = RwLock::new(Vec::new());

/// Refuses if a hook that this depends on is missing.
pub fn check(dependant: Dependant) -> Result {
    let missing = MISSING.read().unwrap_or_else(PoisonError::into_inner);
    let hook = missing
        .iter()
        .find(|hook| hook.dependant(SLURM_VERSION) == dependant);
    hook.map_or(Ok(()), |hook| Err(hook.missing(SLURM_VERSION)))
}

/// # Safety
/// This is slurmctld, which has loaded its select plugin and is not scheduling.
pub(super) unsafe fn install<P: SchedulerPlugin>() {
    let files = loaded_files();
    let mut missing = Vec::new();
    for hook in Hook::all(SLURM_VERSION) {
        let caller = match hook.caller() {
            Caller::Controller => files.first(),
            plugin => files.iter().find(|file| file.name() == plugin.file_name()),
        };
        // SAFETY: the caller's promise.
        if !caller.is_some_and(|file| unsafe { redirect::<P>(file, hook) }) {
            log::error!("{}", hook.missing(SLURM_VERSION));
            missing.push(hook);
        }
    }
    *MISSING.write().unwrap_or_else(PoisonError::into_inner) = missing;
    // SAFETY: the caller's promise.
    unsafe { redirect_sched_plugins::<P>() };
}

/// Backfill tests jobs too, from a plugin that is loaded after ours.
unsafe fn redirect_sched_plugins<P: SchedulerPlugin>() {
    for file in loaded_files() {
        if file.name().starts_with("sched_") {
            // SAFETY: only the thread that loads that plugin unloads it.
            unsafe { redirect::<P>(&file, Hook::JobTest) };
        }
    }
}

unsafe fn redirect<P: SchedulerPlugin>(file: &LoadedFile, hook: Hook) -> bool {
    // An array has one element type, so this compiles only if the signature is slurm-headers/'s.
    macro_rules! in_place_of {
        ($slurms:path, $ours:path) => {
            [$ours, $slurms][0] as *const ()
        };
    }
    let ours = match hook {
        Hook::JobTest => in_place_of!(sys::select_g_job_test, test_job::<P>),
        Hook::PluginLoad => in_place_of!(sys::plugin_context_create, load_plugin::<P>),
        Hook::NodeTest => in_place_of!(sys::gres_job_test, test_node),
        Hook::GresLookup => in_place_of!(sys::slurm_list_find_first, find_in_list),
        Hook::NodeCopy => in_place_of!(sys::gres_node_state_list_dup, copy_node),
        Hook::JobAllocation => in_place_of!(job_alloc, allocate_job),
        Hook::JobRelease => in_place_of!(job_dealloc, release_job),
        Hook::NodesBuilt => in_place_of!(sys::cr_init_global_core_data, note_nodes::<P>),
        Hook::Registration => in_place_of!(sys::gres_node_config_unpack, unpack_registration),
        Hook::GresUsed => in_place_of!(sys::gres_get_node_used, describe_use),
    };
    // SAFETY: the file is loaded, and the signatures agree.
    unsafe { file.redirect(hook.symbol(SLURM_VERSION), ours) }
}

/// Whether a job can run, and where: now, later, or ever. Under the job write lock and the node lock,
/// which a start and backfill hold for writing.
unsafe extern "C" fn test_job<P: SchedulerPlugin>(
    job: *mut sys::job_record_t,
    nodes: *mut sys::bitstr_t,
    least_nodes: u32,
    most_nodes: u32,
    wanted_nodes: u32,
    mode: u16,
    candidates: *mut xlist,
    victims: *mut *mut xlist,
    reservations: *mut Reservations,
    #[cfg(slurm_since_24_11_0)] plan: *mut sys::will_run_data_t,
) -> c_int {
    let arguments = Arguments {
        job,
        nodes,
        node_counts: [least_nodes, most_nodes, wanted_nodes],
        mode,
        candidates,
        victims,
        reservations,
        #[cfg(slurm_since_24_11_0)]
        plan,
    };
    // SAFETY: Slurm's arguments, under its locks.
    catch_panics("select_g_job_test", ERROR, || unsafe {
        let can_read_job = match u32::from(mode) {
            sys::SELECT_MODE_RUN_NOW | sys::SELECT_MODE_TEST_ONLY => self_check::placed_job(job),
            _ => self_check::any_job(job),
        };
        if !can_read_job {
            return arguments.call();
        }
        if !self_check::job_gres(sys::job_record_t_gres_list_req(job)) || !self_check::all_hold() {
            // A share that was accepted before the mismatch waits.
            return Job::new(job)
                .share()
                .map_or_else(|| arguments.call(), |_| ERROR);
        }
        let test = || match JobTest::new(arguments) {
            Some(mut test) if check(Dependant::ChoiceOfCards).is_ok() => {
                P::test_job(&mut test);
                test.result()
            }
            // It was accepted by a controller that had the hooks. Slurm would put its sum on one card.
            Some(test) if test.is_for_several_cards() => ERROR,
            _ => arguments.call(),
        };
        let starts_now = u32::from(mode) == sys::SELECT_MODE_RUN_NOW;
        let test = || whole_nodes::around_test(job, nodes, starts_now, test);
        if starts_now || sys::is_tested_by_backfill(job) {
            compat::around_start(job, nodes, test)
        } else {
            test()
        }
    })
}

unsafe extern "C" fn load_plugin<P: SchedulerPlugin>(
    kind: *const c_char,
    name: *const c_char,
    functions: *mut *mut c_void,
    function_names: *mut *const c_char,
    names_size: usize,
) -> *mut sys::plugin_context_t {
    // SAFETY: Slurm's arguments, passed on. The backfill thread sleeps before its first pass.
    unsafe {
        let context = sys::plugin_context_create(kind, name, functions, function_names, names_size);
        catch_panics("plugin_context_create", (), || {
            redirect_sched_plugins::<P>();
            if !context.is_null() {
                later_plugins::take(name, functions, names_size);
            }
        });
        context
    }
}

/// Within a job's test, for each node, with its real GRES or a copy from which jobs have been taken.
/// It returns 0 if the job cannot run there.
unsafe extern "C" fn test_node(
    job_gres: *mut xlist,
    node_gres: *mut xlist,
    use_total: bool,
    #[cfg(not(slurm_since_24_11_0))] cores: *mut sys::bitstr_t,
    first_core: c_int,
    last_core: c_int,
    job_id: u32,
    node_name: *mut c_char,
    #[cfg(not(slurm_since_24_11_0))] no_binding: bool,
) -> u32 {
    // SAFETY: Slurm's arguments, under the locks of the job's test.
    unsafe {
        let fits = match views::active_for(job_gres) {
            Some(views) => Some(catch_panics("gres_job_test", false, || {
                views.prepare(node_gres, node_name)
            })),
            None => catch_panics("gres_job_test", true, || {
                self_check::all_hold() && compat::must_wait_for_node(job_gres, node_gres)
            })
            .then_some(false),
        };
        match fits {
            // Slurm tests each of the job's GRES again, in more detail.
            Some(true) => sys::NO_VAL,
            Some(false) => 0,
            None => sys::gres_job_test(
                job_gres,
                node_gres,
                use_total,
                #[cfg(not(slurm_since_24_11_0))]
                cores,
                first_core,
                last_core,
                job_id,
                node_name,
                #[cfg(not(slurm_since_24_11_0))]
                no_binding,
            ),
        }
    }
}

/// Any search of a list by the select plugin. One of them finds a node's `gpu_mem` for the job under test.
unsafe extern "C" fn find_in_list(
    list: *mut xlist,
    matches: Option<unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int>,
    key: *mut c_void,
) -> *mut c_void {
    // SAFETY: Slurm's arguments, passed on. With a job's GRES id as its key, it finds a GRES state.
    unsafe {
        let found = sys::slurm_list_find_first(list, matches, key);
        match views::active_with_key(key) {
            Some(views) => catch_panics("list_find_first", ptr::null_mut(), || {
                views.in_place_of(found.cast(), list).cast()
            }),
            None => found,
        }
    }
}

/// For backfill and preemption, under the node lock.
unsafe extern "C" fn copy_node(node_gres: *mut xlist) -> *mut xlist {
    // SAFETY: Slurm's argument, passed on; nothing else has the copy yet.
    unsafe {
        let copy = sys::gres_node_state_list_dup(node_gres);
        if self_check::all_hold() {
            catch_panics("gres_node_state_list_dup", (), || compat::tie_copy(copy));
        }
        copy
    }
}

unsafe fn can_use(job_gres: *mut xlist, node_gres: *mut xlist) -> bool {
    // SAFETY: a hook's arguments, under its locks.
    unsafe {
        self_check::job_gres(job_gres) && self_check::node_gres(node_gres) && self_check::all_hold()
    }
}

/// Puts a job on one node: as it starts, and again at each load of the config. Under the job and node
/// write locks.
unsafe extern "C" fn allocate_job(
    request: *mut xlist,
    allocation: *mut *mut xlist,
    node_gres: *mut xlist,
    node_count: c_int,
    node_index: c_int,
    node_offset: c_int,
    job_id: u32,
    node_name: *mut c_char,
    cores: *mut sys::bitstr_t,
    is_new: bool,
) -> c_int {
    // SAFETY: Slurm's arguments, under its locks.
    catch_panics("job_alloc", ERROR, || unsafe {
        let allocate = || {
            job_alloc(
                request,
                allocation,
                node_gres,
                node_count,
                node_index,
                node_offset,
                job_id,
                node_name,
                cores,
                is_new,
            )
        };
        // A new controller puts its jobs back before any of them is tested.
        if is_new || !can_use(request, node_gres) {
            allocate()
        } else {
            compat::without_limit(node_gres, || {
                compat::around_putting_back(request, node_offset as usize, node_name, allocate)
            })
        }
    })
}

/// Takes a job off one node, or off a copy of it. Under the job and node write locks.
unsafe extern "C" fn release_job(
    job_gres: *mut xlist,
    node_gres: *mut xlist,
    node_offset: c_int,
    job_id: u32,
    node_name: *mut c_char,
    is_old: bool,
    is_resize: bool,
) -> c_int {
    // SAFETY: Slurm's arguments, under its locks.
    catch_panics("job_dealloc", ERROR, || unsafe {
        let release = || {
            job_dealloc(
                job_gres,
                node_gres,
                node_offset,
                job_id,
                node_name,
                is_old,
                is_resize,
            )
        };
        if !can_use(job_gres, node_gres) {
            return release();
        }
        let result = if is_resize {
            compat::around_resize(job_id, job_gres, node_offset as usize, release)
        } else {
            release()
        };
        compat::keep_shared_cards_taken(node_gres);
        result
    })
}

/// Once the controller has built or changed its nodes, under the node write lock.
unsafe extern "C" fn note_nodes<P: SchedulerPlugin>(
    nodes: *mut *mut sys::node_record_t,
    count: c_int,
) {
    // SAFETY: Slurm's arguments, passed on, under its locks.
    unsafe {
        sys::cr_init_global_core_data(nodes, count);
        catch_panics("cr_init_global_core_data", (), || {
            if self_check::built_tables(slice(nodes, count as usize)) && self_check::all_hold() {
                compat::tie_older_nodes(NodeTable::locked());
                compat::cut_saved_pools(NodeTable::locked());
            }
            P::load_settings(Conf::stable());
        });
    }
}

/// As a node registers, under the node write lock.
unsafe extern "C" fn unpack_registration(buffer: *mut sys::buf_t, node_name: *mut c_char) -> c_int {
    // SAFETY: Slurm's arguments, under its locks.
    unsafe {
        if self_check::all_hold() {
            catch_panics("gres_node_config_unpack", (), || {
                compat::let_pools_change(buffer, node_name)
            });
        }
        sys::gres_node_config_unpack(buffer, node_name)
    }
}

/// For `sinfo` and `scontrol`, under the node read lock.
unsafe extern "C" fn describe_use(node_gres: *mut xlist) -> *mut c_char {
    // SAFETY: Slurm's argument, under its lock; the text is handed over.
    unsafe {
        let mut text = sys::gres_get_node_used(node_gres);
        catch_panics("gres_get_node_used", (), || {
            if self_check::node_gres(node_gres) && self_check::all_hold() {
                compat::show_mib_in_use(node_gres, &mut text);
            }
        });
        text
    }
}

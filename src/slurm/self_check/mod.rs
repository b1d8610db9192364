//! Slurm loads a plugin by its version number, and a patched Slurm of that number can have other
//! layouts. So before a plugin relies on a private structure, it tests the first one that it meets
//! against values that must hold. After a mismatch it refuses shares, and writes to none of Slurm's records.
//!
//! Each `unsafe fn` here takes Slurm's own pointers, under the locks of the hook that has them, and says
//! whether that structure can be used.
#![allow(clippy::missing_safety_doc)]

mod probe;

use std::ffi::c_char;
use std::sync::OnceLock;

use gpu_mem_model::{Error, Result, error};

use super::memory::give_slice;
use super::{list, sys};
use probe::Probe;

static FIRST_MISMATCH: OnceLock<&str> = OnceLock::new();

pub fn all_hold() -> bool {
    FIRST_MISMATCH.get().is_none()
}

pub fn verdict() -> Result {
    FIRST_MISMATCH
        .get()
        .map_or(Ok(()), |name| Err(mismatch(name)))
}

fn mismatch(name: &str) -> Error {
    error!(
        Installation,
        "this Slurm's {name} is not laid out as in the Slurm that the plugins were built for, so shares are refused",
        "the administrator must build slurm-gpu-mem again for this very Slurm, with SLURM_SOURCE or its debug information"
    )
}

/// The result of a structure's one test.
struct Check(&'static str, OnceLock<bool>);

impl Check {
    const fn of(name: &'static str) -> Self {
        Self(name, OnceLock::new())
    }

    fn is_settled(&self) -> bool {
        self.1.get().is_some()
    }

    fn holds(&self, test: impl FnOnce(&Probe) -> bool) -> bool {
        if let Some(&holds) = self.1.get() {
            return holds;
        }
        // Being out of file descriptors says nothing of a layout, so the next record is tested.
        let Some(probe) = Probe::new() else {
            return true;
        };
        *self.1.get_or_init(|| {
            let holds = test(&probe);
            if !holds {
                log::error!("{}", mismatch(self.0));
                FIRST_MISMATCH.get_or_init(|| self.0);
            }
            holds
        })
    }

    /// Tests the first item of a list. An empty one leaves the test for later.
    unsafe fn holds_for_first<T>(
        &self,
        items: *mut sys::xlist,
        test: impl FnOnce(&Probe, *mut T) -> bool,
    ) -> bool {
        if self.is_settled() {
            return self.holds(|_| true);
        }
        // SAFETY: it is null or a list.
        let first = unsafe { list::items(items) }.first().copied();
        first.is_none_or(|first| self.holds(|probe| test(probe, first)))
    }
}

pub fn buffer() -> bool {
    static CHECK: Check = Check::of("buf_t");
    // SAFETY: the buffer is ours from its making to its freeing, and owns the block.
    CHECK.holds(|_| unsafe {
        let block = give_slice(&[0 as c_char; 64]);
        let buffer = sys::slurm_create_buf(block, 64);
        // A length of four bytes, and then these three.
        sys::slurm_packmem(c"abc".as_ptr().cast_mut().cast(), 3, buffer);
        let read = (
            sys::buf_t_head(buffer),
            sys::buf_t_size(buffer),
            sys::buf_t_processed(buffer),
        );
        sys::slurm_free_buf(buffer);
        read == (block, 64, 7)
    })
}

/// slurmctld's nodes and partitions, just after `cr_init_global_core_data` has been given this table.
pub unsafe fn built_tables(table: &[*mut sys::node_record_t]) -> bool {
    static CORES: Check = Check::of("node_record_t");
    let nodes = || {
        table
            .iter()
            .copied()
            .enumerate()
            .filter(|(_, node)| !node.is_null())
    };
    // SAFETY: the caller's promise.
    unsafe {
        let Some((index, first)) = nodes().next() else {
            return partitions();
        };
        // Slurm has just added up their cores, which is the last member that we read.
        let cores = || {
            nodes()
                .map(|(_, node)| u32::from(sys::node_record_t_tot_cores(node)))
                .sum::<u32>()
        };
        CORES.holds(|_| {
            sys::node_record_t_index(first) as usize == index
                && cores() == sys::cr_get_coremap_offset(table.len() as u32)
        }) && nodes().all(|(_, record)| node(record))
            && partitions()
    }
}

pub unsafe fn node(node: *mut sys::node_record_t) -> bool {
    static CHECK: Check = Check::of("node_record_t");
    // SAFETY: each member is tested before it is followed.
    unsafe {
        CHECK.holds(|probe| {
            let (name, config) = (
                sys::node_record_t_name(node),
                sys::node_record_t_config_ptr(node),
            );
            probe.is_block(name)
                && sys::find_node_record2(name) == node
                && probe.is_null_or_block(config)
                && (config.is_null() || probe.is_null_or_text(sys::config_record_t_gres(config)))
                && probe.is_null_or_text(sys::node_record_t_features(node))
                && probe.is_null_or_list(sys::node_record_t_gres_list(node))
        }) && node_gres(sys::node_record_t_gres_list(node))
    }
}

/// Whether a GRES state has our size, and data of this size.
unsafe fn has_data_of(probe: &Probe, state: *mut sys::gres_state_t, size: usize) -> bool {
    probe.block_size(state) == Some(sys::GRES_STATE_BYTES as usize)
        // SAFETY: the state has that member.
        && probe.block_size(unsafe { sys::gres_state_t_gres_data(state) }) == Some(size)
}

pub unsafe fn node_gres(states: *mut sys::xlist) -> bool {
    static CHECK: Check = Check::of("gres_state_t or gres_node_state_t");
    // SAFETY: each member is tested before it is followed.
    unsafe {
        CHECK.holds_for_first(states, |probe, state| {
            let counts = sys::gres_state_t_gres_data(state).cast();
            has_data_of(probe, state, sys::GRES_NODE_STATE_BYTES as usize)
                && sys::gres_state_t_state_type(state) == sys::GRES_STATE_TYPE_NODE
                && probe.is_null_or_bitmap(sys::gres_node_state_t_gres_bit_alloc(counts))
                && probe.is_null_or_block(sys::gres_node_state_t_topo_gres_cnt_avail(counts))
                && probe.is_null_or_block(sys::gres_node_state_t_topo_type_name(counts))
        })
    }
}

pub unsafe fn partitions() -> bool {
    static CHECK: Check = Check::of("part_record_t");
    // SAFETY: each member is tested before it is followed.
    unsafe {
        CHECK.holds_for_first(sys::part_list, |probe, partition| {
            let name = sys::part_record_t_name(partition);
            probe.is_block(name)
                && sys::find_part_record(name) == partition
                && probe.is_null_or_list(sys::part_record_t_job_defaults_list(partition))
                && probe.is_null_or_bitmap(sys::part_record_t_node_bitmap(partition))
                && probe.is_null_or_block(sys::part_record_t_qos_ptr(partition))
        })
    }
}

pub unsafe fn reservation(reservation: *const sys::slurmctld_resv_t) -> bool {
    static CHECK: Check = Check::of("slurmctld_resv_t");
    // SAFETY: the accessors only read.
    CHECK.holds(|probe| unsafe {
        probe.is_null_or_bitmap(sys::slurmctld_resv_t_node_bitmap(reservation))
            && probe.is_null_or_text(sys::slurmctld_resv_t_partition(reservation))
    })
}

/// A job that the controller is placing, which always has a partition and a list of steps.
pub unsafe fn placed_job(job: *const sys::job_record_t) -> bool {
    // SAFETY: the caller's promise.
    JOB.holds(|probe| unsafe {
        !sys::job_record_t_part_ptr(job).is_null()
            && !sys::job_record_t_step_list(job).is_null()
            && has_sound_pointers(probe, job)
    })
}

/// Any other job, such as the one that Slurm makes up to place a reservation. Its nulls prove
/// nothing, so only a failure settles the test.
pub unsafe fn any_job(job: *const sys::job_record_t) -> bool {
    // SAFETY: the caller's promise.
    let is_sound = || Probe::new().is_none_or(|probe| unsafe { has_sound_pointers(&probe, job) });
    !JOB.is_settled() && is_sound() || JOB.holds(|_| false)
}

static JOB: Check = Check::of("job_record_t");

unsafe fn has_sound_pointers(probe: &Probe, job: *const sys::job_record_t) -> bool {
    // SAFETY: each member is tested before it is followed.
    unsafe {
        let partition = sys::job_record_t_part_ptr(job);
        (partition.is_null()
            || probe.is_block(partition) && probe.is_block(sys::part_record_t_name(partition)))
            && probe.is_null_or_list(sys::job_record_t_step_list(job))
            && probe.is_null_or_list(sys::job_record_t_gres_list_req(job))
            && probe.is_null_or_list(sys::job_record_t_gres_list_alloc(job))
            && probe.is_null_or_text(sys::job_record_t_tres_per_node(job))
            && probe.is_null_or_text(sys::job_record_t_tres_per_task(job))
    }
}

static JOB_GRES: Check = Check::of("gres_job_state_t");

/// Most of a new job's members are still zero, so only the size tells of one that has been added.
pub unsafe fn job_gres(states: *mut sys::xlist) -> bool {
    // SAFETY: the caller's promise, and the size is a constant.
    unsafe {
        JOB_GRES.holds_for_first(states, |probe, state| {
            has_data_of(probe, state, sys::gres_job_state_t_bytes)
        })
    }
}

pub unsafe fn job_gres_data(data: *const sys::gres_job_state_t) -> bool {
    // SAFETY: the size is a constant.
    JOB_GRES.holds(|probe| probe.block_size(data) == Some(unsafe { sys::gres_job_state_t_bytes }))
}

/// The records of gres.conf, which we also make.
pub unsafe fn gres_records(records: *mut sys::xlist) -> bool {
    static CHECK: Check = Check::of("gres_slurmd_conf_t");
    // SAFETY: the record is read only if it has our size.
    unsafe {
        CHECK.holds_for_first(records, |probe, record: *mut sys::gres_slurmd_conf_t| {
            probe.block_size(record) == Some(size_of::<sys::gres_slurmd_conf_t>())
                && probe.is_block((*record).name)
        })
    }
}

pub unsafe fn slurmd_conf(conf: *const sys::slurmd_conf_t) -> bool {
    static CHECK: Check = Check::of("slurmd_conf_t");
    // SAFETY: the accessor only reads.
    CHECK.holds(|probe| probe.is_block(unsafe { sys::slurmd_conf_t_node_name(conf) }))
}

/// slurmstepd's record of its step, which must begin where its member `env` says.
pub unsafe fn step(env: *mut *mut *mut c_char) -> bool {
    static CHECK: Check = Check::of("stepd_step_rec_t");
    // SAFETY: the record is read only if there is one.
    unsafe {
        let step = sys::step_owning_env(env);
        CHECK.holds(|probe| {
            probe.is_block(step) && probe.is_null_or_list(sys::stepd_step_rec_t_job_gres_list(step))
        }) && job_gres(sys::stepd_step_rec_t_job_gres_list(step))
    }
}

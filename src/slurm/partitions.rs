//! slurmctld's table of partitions.

use std::marker::PhantomData;

use gpu_mem_model::request::PerGpu;

use super::bitmap::Bitmap;
use super::conf::Conf;
use super::memory::{c_string, name};
use super::{list, sys};

/// Proof that the partitions cannot change for `'a`.
#[derive(Clone, Copy)]
pub struct PartitionTable<'a>(PhantomData<&'a ()>);

#[derive(Clone, Copy)]
pub struct Partition<'a>(&'a sys::part_record_t);

impl<'a> PartitionTable<'a> {
    /// # Safety
    /// This is slurmctld, and for `'a` it holds its partition lock.
    pub(super) unsafe fn locked() -> Self {
        Self(PhantomData)
    }

    /// The named partition, or with no name the default one.
    pub fn find(self, name: Option<&str>) -> Option<Partition<'a>> {
        // SAFETY: promised to `locked`; Slurm only reads the name.
        unsafe {
            let record = match name {
                Some(name) => sys::find_part_record(c_string(name).as_ptr().cast_mut()),
                None => sys::default_part_loc,
            };
            Some(Partition::new(record.as_ref()?))
        }
    }
}

impl<'a> Partition<'a> {
    /// # Safety
    /// The partition lock is held for `'a`.
    pub(super) unsafe fn new(record: &'a sys::part_record_t) -> Self {
        Self(record)
    }

    pub fn name(self) -> Option<&'a str> {
        // SAFETY: promised to `new`; the member is null or a string.
        unsafe { name(sys::part_record_t_name(self.0)) }
    }

    /// `index` is a node's position in the controller's table.
    pub fn has_node(self, index: usize) -> bool {
        // SAFETY: promised to `new`.
        let nodes = unsafe { Bitmap::new(sys::part_record_t_node_bitmap(self.0)) };
        nodes.is_some_and(|nodes| nodes.contains(index))
    }

    /// `OverSubscribe=EXCLUSIVE`.
    pub fn gives_whole_nodes(self) -> bool {
        // SAFETY: promised to `new`.
        unsafe { sys::part_record_t_max_share(self.0) == 0 }
    }

    /// Null if it has none.
    pub(super) fn qos(self) -> *mut sys::slurmdb_qos_rec_t {
        // SAFETY: promised to `new`.
        unsafe { sys::part_record_t_qos_ptr(self.0) }
    }

    /// `DefCpuPerGPU` and `DefMemPerGPU`, here or else for the cluster.
    pub fn gpu_defaults(self, conf: Conf) -> PerGpu {
        // SAFETY: promised to `new`; each list is null or holds such defaults.
        let find = |kind| unsafe {
            let lists = [
                sys::part_record_t_job_defaults_list(self.0),
                conf.raw().job_defaults_list,
            ];
            let mut all = lists
                .into_iter()
                .flat_map(|own| list::items::<sys::job_defaults_t>(own));
            let found = all.find(|&default| u32::from((*default).type_) == kind)?;
            Some((*found).value).filter(|value| (1..sys::NOT_SET).contains(value))
        };
        PerGpu {
            cpus: find(sys::JOB_DEF_CPU_PER_GPU),
            mem_mib: find(sys::JOB_DEF_MEM_PER_GPU),
            ..PerGpu::default()
        }
    }

    /// `LLN`, here or for the cluster.
    pub fn prefers_idle_nodes(self, conf: Conf) -> bool {
        // SAFETY: promised to `new`; the accessor only reads.
        unsafe { sys::prefers_idle_nodes(conf.raw(), self.0) }
    }

    /// Whether Slurm may put a job on CPUs that are in use, if it finds no idle ones.
    pub fn may_share_cpus(self, conf: Conf) -> bool {
        // SAFETY: promised to `new`; the accessor only reads.
        unsafe { sys::may_share_cpus(conf.raw(), self.0) }
    }
}

//! slurmctld's tables of nodes and partitions.

use std::marker::PhantomData;

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::placement::capacity::CardBound;
use gpu_mem_model::placement::node_gres::{self, Unknown};

use super::bitmap::Bitmap;
use super::conf::configured_gres;
use super::memory::{c_string, name, slice};
use super::records::gres_id;
use super::{list, sys};

/// Slurm's `NO_VAL64`.
pub(super) const NOT_SET: u64 = u64::MAX - 1;

/// Proof that the tables cannot change for `'a`.
#[derive(Clone, Copy)]
pub struct Tables<'a>(PhantomData<&'a ()>);

/// A node whose config offers `gpu_mem`.
pub struct Node<'a> {
    pub index: usize,
    pub(super) record: *mut sys::node_record_t,
    state: *mut sys::gres_state_t,
    pub(super) memory: &'a sys::gres_node_state_t,
}

pub struct Partition<'a> {
    pub nodes: Option<Bitmap<'a>>,
    /// `OverSubscribe=EXCLUSIVE`.
    pub gives_whole_nodes: bool,
}

impl<'a> Tables<'a> {
    /// # Safety
    /// This is slurmctld, and for `'a` it holds its node lock, and its partition lock
    /// if partitions are read, or it has not yet started its threads.
    pub unsafe fn locked() -> Self {
        Self(PhantomData)
    }

    pub fn has_nodes(self) -> bool {
        // SAFETY: promised to `locked`.
        !unsafe { sys::next_node(&mut 0) }.is_null()
    }

    pub fn gpu_mem_nodes(self) -> impl Iterator<Item = Node<'a>> {
        let id = gres_id(GPU_MEM);
        let mut next = 0;
        std::iter::from_fn(move || {
            // SAFETY: promised to `locked`. Slurm moves `next` past any gaps in the table.
            let record = unsafe { sys::next_node(&mut next) };
            next += 1;
            (!record.is_null()).then_some((next as usize - 1, record))
        })
        .filter_map(move |(index, record)| {
            // SAFETY: promised to `locked`.
            unsafe {
                let (state, memory) = gres_state(record, id)?;
                let memory = &*memory;
                let offered =
                    !matches!(sys::gres_node_state_t_gres_cnt_config(memory), 0 | NOT_SET);
                offered.then_some(Node {
                    index,
                    record,
                    state,
                    memory,
                })
            }
        })
    }

    /// The named partition, or with no name the default one.
    pub fn partition(self, name: Option<&str>) -> Option<Partition<'a>> {
        // SAFETY: promised to `locked`; Slurm only reads the name.
        unsafe {
            let record = match name {
                Some(name) => sys::find_part_record(c_string(name).as_ptr().cast_mut()),
                None => sys::default_part_loc,
            };
            (!record.is_null()).then(|| Partition {
                nodes: Bitmap::new(sys::part_record_t_node_bitmap(record)),
                gives_whole_nodes: sys::part_record_t_max_share(record) == 0,
            })
        }
    }
}

/// A node's state for one GRES, and the counts in it.
///
/// # Safety
/// `record` is a node record, under the node lock.
pub(super) unsafe fn gres_state(
    record: *const sys::node_record_t,
    id: u32,
) -> Option<(*mut sys::gres_state_t, *mut sys::gres_node_state_t)> {
    // SAFETY: the caller's promise; a node's list holds states whose data are node states.
    unsafe {
        let states = list::items(sys::node_record_t_gres_list(record));
        let state = *states
            .iter()
            .find(|&&state| sys::gres_state_t_plugin_id(state) == id)?;
        let counts = sys::gres_state_t_gres_data(state);
        (!counts.is_null()).then_some((state, counts.cast()))
    }
}

/// slurmctld's locks, held until this is dropped. Only for our own threads, which hold no others.
pub(super) struct Locks(sys::slurmctld_lock_t);

impl Locks {
    pub(super) fn take(levels: sys::slurmctld_lock_t) -> Self {
        // SAFETY: only the job_submit plugin starts threads, so this is slurmctld.
        unsafe { sys::lock_slurmctld(levels) };
        Self(levels)
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        // SAFETY: these are the locks that were taken.
        unsafe { sys::unlock_slurmctld(self.0) }
    }
}

/// Runs `change` under the node write lock. The calling thread must hold none of Slurm's locks.
pub fn with_nodes_locked<T>(change: impl FnOnce(Tables) -> T) -> T {
    let _held = Locks::take(sys::slurmctld_lock_t {
        conf: sys::READ_LOCK,
        node: sys::WRITE_LOCK,
        ..Default::default()
    });
    // SAFETY: the lock is held until `change` returns.
    change(unsafe { Tables::locked() })
}

impl<'a> Node<'a> {
    /// Its `Gres=` value.
    pub fn gres(&self) -> &'a str {
        // SAFETY: the record is locked for 'a.
        configured_gres(unsafe { &*self.record })
    }

    /// Has Slurm tie `gpu_mem` to `gpu` on a node that was built without knowing it is shared.
    ///
    /// # Safety
    /// The node lock is held for writing.
    pub unsafe fn tie_to_gpus(&self) {
        // SAFETY: the caller's promise. The list exists, so Slurm does not replace it.
        unsafe {
            let flags = sys::gres_state_t_config_flags(self.state);
            if flags & sys::GRES_CONF_SHARED == 0 {
                sys::gres_state_t_set_config_flags(self.state, flags | sys::GRES_CONF_SHARED);
                let mut states = sys::node_record_t_gres_list(self.record);
                sys::gres_init_node_config(c_string(self.gres()).as_ptr().cast_mut(), &mut states);
            }
        }
    }

    pub fn name(&self) -> &'a str {
        // SAFETY: the record is locked for 'a.
        unsafe { name(sys::node_record_t_name(self.record)) }.unwrap_or_default()
    }

    /// The numbers of CPUs and of cores.
    pub fn cpus_and_cores(&self) -> (u32, u32) {
        // SAFETY: the record is locked for 'a.
        unsafe {
            let cpus = sys::node_record_t_cpus(self.record);
            (
                cpus.into(),
                sys::node_record_t_tot_cores(self.record).into(),
            )
        }
    }

    /// Why Slurm would run shares here on no GPU in particular, and the cure.
    pub fn fault(&self) -> Option<&'static str> {
        if self.lacks_plugin() {
            return Some(
                "registered without gres_gpu_mem.so; \
                 install that there, then restart its slurmd and slurmctld",
            );
        }
        // SAFETY: the record is locked for 'a.
        (self.pools().is_empty() && unsafe { sys::takes_jobs(self.record) }).then_some(
            "has not reported its cards since it was given gpu_mem; \
             power it up, or restart its slurmd",
        )
    }

    /// Whether the node has registered `gpu_mem` as a bare count, as a slurmd does that
    /// could not load our plugin.
    fn lacks_plugin(&self) -> bool {
        // SAFETY: as in `pools`.
        unsafe {
            let found = sys::gres_node_state_t_gres_cnt_found(self.memory);
            // Our plugin gives every card its cores; the pools that Slurm makes up have none.
            let cores = slice(
                sys::gres_node_state_t_topo_core_bitmap(self.memory),
                self.pools().len(),
            );
            !matches!(found, 0 | NOT_SET) && cores.iter().all(|cores| cores.is_null())
        }
    }

    /// The MiB of each card. Until the node registers there are none, or zeros.
    pub fn pools(&self) -> &'a [u64] {
        // SAFETY: the state is locked for 'a, and its topo arrays have `topo_cnt` items.
        unsafe {
            let count = sys::gres_node_state_t_topo_cnt(self.memory).into();
            slice(
                sys::gres_node_state_t_topo_gres_cnt_avail(self.memory),
                count,
            )
        }
    }

    /// The cards as registered, or until then the most that the config allows.
    pub fn card_bounds(&self) -> Vec<CardBound<'a>> {
        let pools = self.pools();
        if pools.is_empty() || pools.contains(&0) {
            return node_gres::card_bounds(self.gres(), Unknown::AssumeTotal);
        }
        // SAFETY: as in `pools`; each name is null or a string.
        unsafe {
            let types = slice(
                sys::gres_node_state_t_topo_type_name(self.memory),
                pools.len(),
            );
            (pools.iter().zip(types))
                .map(|(&mib, &gpu_type)| CardBound {
                    gpu_type: name(gpu_type)
                        .or_else(|| node_gres::type_under_untyped_count(self.gres())),
                    mib,
                })
                .collect()
        }
    }
}

//! slurmctld's tables of nodes and partitions.

use std::marker::PhantomData;

use gpu_mem_model::GPU_MEM;
use gpu_mem_model::capacity::CardBound;
use gpu_mem_model::node_gres::{self, Unknown};

use super::bitmap::Bitmap;
use super::memory::{c_string, name, slice};
use super::records::gres_id;
use super::{list, sys};

/// Proof that the tables cannot change for `'a`.
#[derive(Clone, Copy)]
pub struct Tables<'a>(PhantomData<&'a ()>);

/// A node whose config offers `gpu_mem`.
pub struct Node<'a> {
    pub index: usize,
    record: &'a sys::node_record_t,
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

    pub fn gpu_mem_nodes(self) -> impl Iterator<Item = Node<'a>> {
        let id = gres_id(GPU_MEM);
        let mut next = 0;
        std::iter::from_fn(move || {
            // SAFETY: promised to `locked`. Slurm moves `next` past any gaps in the table.
            let record = unsafe { sys::next_node(&mut next).as_ref() }?;
            next += 1;
            Some((next as usize - 1, record))
        })
        .filter_map(move |(index, record)| {
            // SAFETY: promised to `locked`; a node's list holds states whose data are node states.
            unsafe {
                let states = list::items(sys::node_record_t_gres_list(record));
                let state = *states
                    .iter()
                    .find(|&&state| sys::gres_state_t_plugin_id(state) == id)?;
                let memory = sys::gres_state_t_gres_data(state).cast::<sys::gres_node_state_t>();
                let memory = memory.as_ref()?;
                // All ones is Slurm's "not set".
                let offered =
                    !matches!(sys::gres_node_state_t_gres_cnt_config(memory), 0 | u64::MAX);
                offered.then_some(Node {
                    index,
                    record,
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

impl<'a> Node<'a> {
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

    /// The MiB of each card, known once the node has registered.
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
        // SAFETY: as in `pools`; each name is null or a string.
        unsafe {
            if pools.is_empty() {
                let gres = name(sys::node_record_t_gres(self.record)).unwrap_or_default();
                return node_gres::card_bounds(gres, Unknown::AssumeTotal);
            }
            let types = slice(
                sys::gres_node_state_t_topo_type_name(self.memory),
                pools.len(),
            );
            (pools.iter().zip(types))
                .map(|(&mib, &gpu_type)| CardBound {
                    gpu_type: name(gpu_type),
                    mib,
                })
                .collect()
        }
    }
}

//! What the controller knows of one GRES on one node.

use std::marker::PhantomData;
use std::ptr;
use std::sync::LazyLock;

use gpu_mem_model::{GPU, GPU_MEM};

use super::bitmap::Bitmap;
use super::conf::SLURM_VERSION;
use super::memory::{name, slice};
use super::records::gres_id;
use super::sys::NOT_SET;
use super::{list, sys};

pub static GPU_ID: LazyLock<u32> = LazyLock::new(|| gres_id(GPU));
pub static GPU_MEM_ID: LazyLock<u32> = LazyLock::new(|| gres_id(GPU_MEM));

/// The states with this id in a list of a node, a job or a step. The last two have one for each type.
///
/// # Safety
/// `list` is null or a list of GRES states, which this thread does not hold locked.
pub unsafe fn with_id(list: *mut sys::xlist, id: u32) -> Vec<*mut sys::gres_state_t> {
    // SAFETY: the caller's promise.
    unsafe {
        let mut states = list::items(list);
        states.retain(|&state| {
            sys::gres_state_t_plugin_id(state) == id
                && !sys::gres_state_t_gres_data(state).is_null()
        });
        states
    }
}

/// Tells Slurm which other GRES has the same cards, so that it keeps each off those that the other has taken.
///
/// # Safety
/// `counts` is a node's state that no other thread uses, and `other` lives as long.
pub unsafe fn set_tie(counts: *mut sys::gres_node_state_t, other: Option<GresState>) {
    // SAFETY: the caller's promise.
    unsafe {
        #[cfg(slurm_since_23_11_4)]
        sys::gres_node_state_t_set_alt_gres(
            counts,
            other.map_or(ptr::null_mut(), |other| other.state),
        );
        #[cfg(not(slurm_since_23_11_4))]
        sys::gres_node_state_t_set_alt_gres_ns(
            counts,
            other.map_or(ptr::null_mut(), |other| other.counts),
        );
    }
}

/// A node that offers `gpu_mem`, or a copy of one.
#[derive(Clone, Copy)]
pub struct SharingNode<'a> {
    pub gpu: Option<GresState<'a>>,
    pub gpu_mem: GresState<'a>,
}

#[derive(Clone, Copy)]
pub struct GresState<'a> {
    pub(super) state: *mut sys::gres_state_t,
    pub(super) counts: *mut sys::gres_node_state_t,
    lock: PhantomData<&'a ()>,
}

impl SharingNode<'_> {
    /// `None` if the node's config offers no `gpu_mem`.
    ///
    /// # Safety
    /// `list` is null or a node's list of GRES states, and the node lock is held while the result lives.
    pub unsafe fn new(list: *mut sys::xlist) -> Option<Self> {
        let (mut gpu, mut gpu_mem) = (None, None);
        // SAFETY: the caller's promise; the data of those states are node states.
        unsafe {
            list::for_each(list, |state| {
                let found = match sys::gres_state_t_plugin_id(state) {
                    id if id == *GPU_ID => &mut gpu,
                    id if id == *GPU_MEM_ID => &mut gpu_mem,
                    _ => return,
                };
                let counts = sys::gres_state_t_gres_data(state).cast::<sys::gres_node_state_t>();
                *found = (!counts.is_null()).then_some(GresState {
                    state,
                    counts,
                    lock: PhantomData,
                });
            });
        }
        let gpu_mem = gpu_mem.filter(|state| !matches!(state.configured_count(), 0 | NOT_SET))?;
        Some(Self { gpu, gpu_mem })
    }
}

impl<'a> GresState<'a> {
    /// One of the arrays that have an item for each card.
    ///
    /// # Safety
    /// `array` is a `topo_` member of this state.
    unsafe fn per_card<T>(self, array: *const T) -> &'a [T] {
        // SAFETY: the state is locked for 'a, and those arrays are null or have `topo_cnt` items.
        unsafe { slice(array, sys::gres_node_state_t_topo_cnt(self.counts).into()) }
    }

    pub(super) fn configured_count(self) -> u64 {
        // SAFETY: the state is locked for 'a.
        unsafe { sys::gres_node_state_t_gres_cnt_config(self.counts) }
    }

    /// The count that the node's slurmd has registered, if it has.
    pub fn registered_count(self) -> Option<u64> {
        // SAFETY: the state is locked for 'a.
        Some(unsafe { sys::gres_node_state_t_gres_cnt_found(self.counts) })
            .filter(|&count| count != NOT_SET)
    }

    /// What Slurm would allocate in all. It can be below the sum of the pools while a count is changed.
    pub(super) fn total(self) -> u64 {
        // SAFETY: the state is locked for 'a.
        unsafe { sys::gres_node_state_t_gres_cnt_avail(self.counts) }
    }

    pub(super) fn total_in_use(self) -> u64 {
        // SAFETY: the state is locked for 'a.
        unsafe { sys::gres_node_state_t_gres_cnt_alloc(self.counts) }
    }

    /// The MiB of each card. Until the node registers there are none, or zeros.
    pub fn pools(self) -> &'a [u64] {
        // SAFETY: it is a `topo_` member.
        unsafe { self.per_card(sys::gres_node_state_t_topo_gres_cnt_avail(self.counts)) }
    }

    /// What jobs hold of each card.
    pub(super) fn in_use(self) -> &'a [u64] {
        // SAFETY: it is a `topo_` member.
        unsafe { self.per_card(sys::gres_node_state_t_topo_gres_cnt_alloc(self.counts)) }
    }

    /// The cards of which jobs hold any.
    pub(super) fn taken(self) -> Option<Bitmap<'a>> {
        // SAFETY: the state is locked for 'a.
        unsafe { Bitmap::new(sys::gres_node_state_t_gres_bit_alloc(self.counts)) }
    }

    /// The type of each card.
    pub fn types(self) -> impl ExactSizeIterator<Item = Option<&'a str>> {
        // SAFETY: it is a `topo_` member.
        let names = unsafe { self.per_card(sys::gres_node_state_t_topo_type_name(self.counts)) };
        // SAFETY: each name is null or a string.
        names.iter().map(|&gpu_type| unsafe { name(gpu_type) })
    }

    pub(super) fn type_ids(self) -> &'a [u32] {
        // SAFETY: it is a `topo_` member.
        unsafe { self.per_card(sys::gres_node_state_t_topo_type_id(self.counts)) }
    }

    /// Whether the controller knows each card's pool, and which cards the running shares are on.
    pub fn has_known_cards(self) -> bool {
        self.pools().iter().any(|&mib| mib > 0)
            && self.in_use().iter().sum::<u64>() >= self.total_in_use()
            && !self.is_bare_count()
            && (self.registered_count().is_some() || SLURM_VERSION.knows_unregistered_nodes())
    }

    /// Whether the node has registered `gpu_mem` without our plugin. That gives every card cores which
    /// the controller takes, and the pools that Slurm makes up have none.
    pub fn is_bare_count(self) -> bool {
        // SAFETY: it is a `topo_` member.
        let cores = unsafe { self.per_card(sys::gres_node_state_t_topo_core_bitmap(self.counts)) };
        self.registered_count().is_some_and(|count| count > 0)
            && cores.iter().all(|cores| cores.is_null())
    }
}

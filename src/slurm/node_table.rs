//! slurmctld's table of nodes.

use std::marker::PhantomData;

use gpu_mem_model::GPU_MEM;

use super::memory::{name, slice};
use super::records::gres_id;
use super::sys::NOT_SET;
use super::{list, sys};

/// Proof that the nodes cannot change for `'a`.
#[derive(Clone, Copy)]
pub struct NodeTable<'a>(PhantomData<&'a ()>);

#[derive(Clone, Copy)]
pub struct Node<'a> {
    /// Its position in the table, and its bit in Slurm's bitmaps of nodes.
    pub index: usize,
    pub(super) record: *mut sys::node_record_t,
    table: PhantomData<NodeTable<'a>>,
}

/// What the controller knows of one GRES on one node.
#[derive(Clone, Copy)]
pub struct GresState<'a> {
    pub(super) state: *mut sys::gres_state_t,
    pub(super) counts: *mut sys::gres_node_state_t,
    table: PhantomData<NodeTable<'a>>,
}

impl<'a> NodeTable<'a> {
    /// # Safety
    /// This is slurmctld, and for `'a` it holds its node lock, or it has not yet started its threads.
    pub(super) unsafe fn locked() -> Self {
        Self(PhantomData)
    }

    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            // SAFETY: promised to `locked`. Slurm moves `next` past any gaps in the table.
            let record = unsafe { sys::next_node(&mut next) };
            let node = Node {
                index: next as usize,
                record,
                table: PhantomData,
            };
            next += 1;
            (!record.is_null()).then_some(node)
        })
    }

    /// The nodes whose config offers `gpu_mem`, each with its state of that.
    pub fn gpu_mem_nodes(self) -> impl Iterator<Item = (Node<'a>, GresState<'a>)> {
        self.nodes()
            .filter_map(|node| Some((node, node.gpu_mem()?)))
    }
}

/// A node's `Gres=` value in slurm.conf.
pub(super) fn configured_gres(node: &sys::node_record_t) -> &str {
    // SAFETY: a node's config record, if it has one, lives as long as the node.
    unsafe {
        let config = sys::node_record_t_config_ptr(node).as_ref();
        config
            .and_then(|config| name(sys::config_record_t_gres(config)))
            .unwrap_or_default()
    }
}

impl<'a> Node<'a> {
    pub fn name(self) -> &'a str {
        // SAFETY: the record is locked for 'a.
        unsafe { name(sys::node_record_t_name(self.record)) }.unwrap_or_default()
    }

    /// Its `Gres=` value.
    pub fn gres(self) -> &'a str {
        // SAFETY: the record is locked for 'a.
        configured_gres(unsafe { &*self.record })
    }

    pub fn cpus(self) -> u32 {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::node_record_t_cpus(self.record) }.into()
    }

    pub fn cores(self) -> u32 {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::node_record_t_tot_cores(self.record) }.into()
    }

    /// Whether Slurm would place a job there now, if need be by powering it up.
    pub fn takes_jobs(self) -> bool {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::takes_jobs(self.record) }
    }

    pub(super) fn gres_state(self, name: &str) -> Option<GresState<'a>> {
        // SAFETY: the record is locked for 'a, and its list holds states whose data are node states.
        unsafe {
            let mut states = list::items(sys::node_record_t_gres_list(self.record))
                .into_iter()
                .peekable();
            // Most nodes of a large cluster have no GRES at all.
            let id = states.peek().map(|_| gres_id(name))?;
            let state = states.find(|&state| sys::gres_state_t_plugin_id(state) == id)?;
            let counts = sys::gres_state_t_gres_data(state).cast::<sys::gres_node_state_t>();
            (!counts.is_null()).then_some(GresState {
                state,
                counts,
                table: PhantomData,
            })
        }
    }

    /// `None` if its config offers none.
    pub fn gpu_mem(self) -> Option<GresState<'a>> {
        let state = self.gres_state(GPU_MEM)?;
        // SAFETY: the state is locked for 'a.
        let configured = unsafe { sys::gres_node_state_t_gres_cnt_config(state.counts) };
        (!matches!(configured, 0 | NOT_SET)).then_some(state)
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

    /// The count that the node's slurmd has registered, if it has.
    pub fn registered_count(self) -> Option<u64> {
        // SAFETY: the state is locked for 'a.
        Some(unsafe { sys::gres_node_state_t_gres_cnt_found(self.counts) })
            .filter(|&count| count != NOT_SET)
    }

    /// The MiB of each card. Until the node registers there are none, or zeros.
    pub fn pools(self) -> &'a [u64] {
        // SAFETY: it is a `topo_` member.
        unsafe { self.per_card(sys::gres_node_state_t_topo_gres_cnt_avail(self.counts)) }
    }

    /// The type of each card.
    pub fn types(self) -> impl Iterator<Item = Option<&'a str>> {
        // SAFETY: it is a `topo_` member.
        let names = unsafe { self.per_card(sys::gres_node_state_t_topo_type_name(self.counts)) };
        // SAFETY: each name is null or a string.
        names.iter().map(|&gpu_type| unsafe { name(gpu_type) })
    }

    pub fn any_card_has_cores(self) -> bool {
        // SAFETY: it is a `topo_` member.
        let cores = unsafe { self.per_card(sys::gres_node_state_t_topo_core_bitmap(self.counts)) };
        cores.iter().any(|cores| !cores.is_null())
    }
}

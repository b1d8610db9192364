//! slurmctld's table of nodes.

use std::ffi::c_char;
use std::marker::PhantomData;

pub use super::gres_state::GresState;
use super::gres_state::SharingNode;
use super::memory::name;
use super::sys;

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

impl<'a> NodeTable<'a> {
    /// # Safety
    /// For `'a` this daemon holds its node lock, or it has not yet started its threads.
    pub(super) unsafe fn locked() -> Self {
        Self(PhantomData)
    }

    pub fn nodes(self) -> impl Iterator<Item = Node<'a>> {
        self.nodes_from(0)
    }

    pub(super) fn nodes_from(self, index: usize) -> impl Iterator<Item = Node<'a>> {
        let mut next = index as i32;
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

    /// # Safety
    /// `name` is a C string.
    pub(super) unsafe fn find(self, name: *mut c_char) -> Option<Node<'a>> {
        // SAFETY: promised to `locked`; Slurm only reads the name.
        unsafe {
            let record = sys::find_node_record2(name);
            (!record.is_null()).then(|| Node {
                index: sys::node_record_t_index(record) as usize,
                record,
                table: PhantomData,
            })
        }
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

    /// Those that it has or can be given, with commas between.
    pub fn features(self) -> &'a str {
        // SAFETY: the record is locked for 'a.
        unsafe { name(sys::node_record_t_features(self.record)) }.unwrap_or_default()
    }

    pub fn cpus(self) -> u32 {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::node_record_t_cpus(self.record) }.into()
    }

    pub fn cores(self) -> u32 {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::node_record_t_tot_cores(self.record) }.into()
    }

    pub fn is_cloud(self) -> bool {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::is_cloud_node(self.record) }
    }

    /// Whether Slurm would place a job there now, if need be by powering it up.
    pub fn takes_jobs(self) -> bool {
        // SAFETY: the record is locked for 'a.
        unsafe { sys::takes_jobs(self.record) }
    }

    /// `None` if its config offers no `gpu_mem`.
    pub(super) fn sharing(self) -> Option<SharingNode<'a>> {
        // SAFETY: the record is locked for 'a.
        unsafe { SharingNode::new(sys::node_record_t_gres_list(self.record)) }
    }

    /// `None` if its config offers none.
    pub fn gpu_mem(self) -> Option<GresState<'a>> {
        Some(self.sharing()?.gpu_mem)
    }
}

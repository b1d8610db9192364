//! slurmctld's table of partitions.

use std::marker::PhantomData;

use super::bitmap::Bitmap;
use super::memory::c_string;
use super::sys;

/// Proof that the partitions cannot change for `'a`.
#[derive(Clone, Copy)]
pub struct PartitionTable<'a>(PhantomData<&'a ()>);

pub struct Partition<'a> {
    nodes: Option<Bitmap<'a>>,
    /// `OverSubscribe=EXCLUSIVE`.
    pub gives_whole_nodes: bool,
}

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
            let record = record.as_ref()?;
            Some(Partition {
                nodes: Bitmap::new(sys::part_record_t_node_bitmap(record)),
                gives_whole_nodes: sys::part_record_t_max_share(record) == 0,
            })
        }
    }
}

impl Partition<'_> {
    /// `index` is a node's position in the controller's table.
    pub fn has_node(&self, index: usize) -> bool {
        self.nodes.is_some_and(|nodes| nodes.contains(index))
    }
}

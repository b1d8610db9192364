//! slurmctld's table of reservations, as far as it says where a job can run.

use super::bitmap::Bitmap;
use super::memory::{c_string, name};
use super::partitions::PartitionTable;
use super::{self_check, sys};

#[derive(Clone, Copy)]
pub struct Reservation<'a>(&'a sys::slurmctld_resv_t);

impl<'a> Reservation<'a> {
    /// Reservations change only under the node write lock, which whoever has the table holds off.
    pub fn find(name: &str, _locked: PartitionTable<'a>) -> Option<Self> {
        // SAFETY: as above; Slurm only reads the name.
        unsafe {
            let record = sys::find_resv_name(c_string(name).as_ptr().cast_mut()).as_ref()?;
            self_check::reservation(record).then_some(Self(record))
        }
    }

    /// Where its jobs go if they name none.
    pub fn partition(self) -> Option<&'a str> {
        // SAFETY: the record is locked for 'a, and the member is null or a string.
        unsafe { name(sys::slurmctld_resv_t_partition(self.0)) }
    }

    /// `index` is a node's position in the controller's table.
    pub fn allows_node(self, index: usize) -> bool {
        // SAFETY: the record is locked for 'a.
        unsafe {
            sys::lets_jobs_leave(sys::slurmctld_resv_t_flags(self.0))
                || Bitmap::new(sys::slurmctld_resv_t_node_bitmap(self.0))
                    .is_none_or(|nodes| nodes.contains(index))
        }
    }
}

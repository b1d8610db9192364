//! The cards that reservations hold. Slurm keeps a job off them only for the GRES that is reserved, so
//! a reservation of `gres/gpu` would not stop a share.

use crate::slurm::bitmap::Bitmap;
use crate::slurm::gres_state::{self, GPU_ID, GPU_MEM_ID};
use crate::slurm::memory::slice;
use crate::slurm::sys;

#[cfg(slurm_since_23_11_0)]
pub type Reservations = sys::resv_exc_t;
/// Only cores can be reserved.
#[cfg(not(slurm_since_23_11_0))]
pub type Reservations = sys::bitstr_t;

/// Each slice has a bitmap of cards, or null, for each node of the cluster.
pub struct Reserved<'a> {
    for_others: Vec<&'a [*mut sys::bitstr_t]>,
    for_this_job: Vec<&'a [*mut sys::bitstr_t]>,
}

impl Reserved<'_> {
    /// # Safety
    /// `reservations` is null or the argument of a job's test, which the result does not outlive.
    pub unsafe fn new(reservations: *mut Reservations) -> Self {
        // SAFETY: the caller's promise. The lists hold GRES states of the kind that jobs have.
        let [for_others, for_this_job] = unsafe { lists(reservations) }.map(|list| unsafe {
            let states = [*GPU_ID, *GPU_MEM_ID]
                .into_iter()
                .flat_map(|id| gres_state::with_id(list, id));
            let cards_by_node = |state: *mut sys::gres_state_t| {
                let state = sys::gres_state_t_gres_data(state).cast();
                let nodes = sys::gres_job_state_t_node_cnt(state) as usize;
                slice(sys::gres_job_state_t_gres_bit_alloc(state), nodes)
            };
            states.map(cards_by_node).collect()
        });
        Self {
            for_others,
            for_this_job,
        }
    }

    /// Whether the job runs in a reservation of cards, and so on those alone.
    pub fn has_own_cards(&self) -> bool {
        !self.for_this_job.is_empty()
    }

    pub fn allows(&self, node: usize, card: usize) -> bool {
        let has_card = |by_node: &&[*mut sys::bitstr_t]| {
            // SAFETY: promised to `new`.
            let cards = by_node
                .get(node)
                .and_then(|&cards| unsafe { Bitmap::new(cards) });
            cards.is_some_and(|cards| cards.contains(card))
        };
        if self.has_own_cards() {
            self.for_this_job.iter().any(has_card)
        } else {
            !self.for_others.iter().any(has_card)
        }
    }
}

/// The GRES that others have reserved, and those of the job's own reservation.
#[allow(unused_variables)]
unsafe fn lists(reservations: *mut Reservations) -> [*mut sys::xlist; 2] {
    #[cfg(slurm_since_23_11_0)]
    if !reservations.is_null() {
        // SAFETY: as in `Reserved::new`.
        return unsafe {
            [
                sys::resv_exc_t_gres_list_exc(reservations),
                sys::resv_exc_t_gres_list_inc(reservations),
            ]
        };
    }
    [std::ptr::null_mut(); 2]
}

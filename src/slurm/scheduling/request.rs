//! Slurm's state of a waiting job's share: what it asks for, and the cards that a test has picked.

use std::ffi::c_void;

use gpu_mem_model::request::{Cards, Scope, Share};

use crate::slurm::bitmap::positions_in;
use crate::slurm::job_record::Job;
use crate::slurm::memory::slice;
use crate::slurm::sys;

pub struct Request {
    pub share: Share,
    /// All the job's GRES.
    pub list: *mut sys::xlist,
    state: *mut sys::gres_state_t,
    counts: *mut sys::gres_job_state_t,
}

impl Request {
    /// `None` for a job with no share, or with one that a later plugin has left in a form that we do not write.
    ///
    /// # Safety
    /// The job lock is held for writing while the result lives.
    pub unsafe fn of(job: Job) -> Option<Self> {
        let (state, share) = (job.requested_gpu_mem()?, job.share()?);
        // SAFETY: the caller's promise.
        unsafe {
            let counts = sys::gres_state_t_gres_data(state).cast();
            let count = match share.cards.scope() {
                Scope::Task => sys::gres_job_state_t_gres_per_task(counts),
                _ => sys::gres_job_state_t_gres_per_node(counts),
            };
            (count == share.mib * share.cards.least()).then(|| Self {
                share,
                list: sys::job_record_t_gres_list_req(job.0),
                state,
                counts,
            })
        }
    }

    /// The key with which Slurm looks the job's `gpu_mem` up on a node.
    pub fn key(&self) -> *mut c_void {
        // SAFETY: promised to `of`.
        unsafe { sys::address_of_gres_id(self.state) }
    }

    pub fn type_id(&self) -> u32 {
        // SAFETY: promised to `of`.
        unsafe { sys::gres_job_state_t_type_id(self.counts) }
    }

    pub fn total_mib(&self) -> u64 {
        // SAFETY: promised to `of`.
        unsafe { sys::gres_job_state_t_total_gres(self.counts) }
    }

    /// Whether Slurm tests it as a number of cards, and not of MiB.
    pub fn is_in_cards(&self) -> bool {
        self.share.cards.can_be_several()
    }

    /// Runs a test of Slurm's, which cannot unwind. For several cards, the job seems meanwhile to ask for
    /// that many devices that are not shared.
    pub fn in_units_of_view<T>(&self, test: impl FnOnce() -> T) -> T {
        if !self.is_in_cards() {
            return test();
        }
        // SAFETY: promised to `of`.
        unsafe {
            let flags = sys::gres_state_t_config_flags(self.state);
            sys::gres_state_t_set_config_flags(self.state, flags & !sys::GRES_CONF_SHARED);
            self.scale(|mib| mib / self.share.mib);
            let result = test();
            self.scale(|cards| cards.saturating_mul(self.share.mib));
            sys::gres_state_t_set_config_flags(self.state, flags);
            result
        }
    }

    fn scale(&self, convert: impl Fn(u64) -> u64) {
        let counts = self.counts;
        // SAFETY: promised to `of`.
        unsafe {
            // Slurm works it out for a share of each task.
            sys::gres_job_state_t_set_gres_per_job(
                counts,
                convert(sys::gres_job_state_t_gres_per_job(counts)),
            );
            sys::gres_job_state_t_set_gres_per_node(
                counts,
                convert(sys::gres_job_state_t_gres_per_node(counts)),
            );
            sys::gres_job_state_t_set_gres_per_task(
                counts,
                convert(sys::gres_job_state_t_gres_per_task(counts)),
            );
            sys::gres_job_state_t_set_total_gres(
                counts,
                convert(sys::gres_job_state_t_total_gres(counts)),
            );
        }
    }

    /// The cards that Slurm has picked on a node, and the MiB on each. `None` if they are not the share's.
    pub fn picked_on(&self, node: usize) -> Option<(Vec<usize>, u64)> {
        // SAFETY: promised to `of`; both arrays are null or have an item for each node of the cluster.
        let (cards, count) = unsafe {
            let nodes = sys::gres_job_state_t_total_node_cnt(self.counts) as usize;
            (
                positions_in(
                    *slice(sys::gres_job_state_t_gres_bit_select(self.counts), nodes).get(node)?,
                )?,
                *slice(
                    sys::gres_job_state_t_gres_cnt_node_select(self.counts),
                    nodes,
                )
                .get(node)?,
            )
        };
        let (picked, mib) = (cards.len() as u64, self.share.mib);
        let is_right = match self.share.cards {
            Cards::PerNode(wanted) => picked == wanted,
            Cards::PerTask(wanted) => picked >= wanted,
            Cards::OneForAllTasks => picked == 1 && count >= mib,
        };
        let each = if self.share.cards == Cards::OneForAllTasks {
            count
        } else {
            mib
        };
        is_right.then_some((cards, each))
    }

    /// An amount for each of a node's cards: the share on `cards`, and nothing on the rest.
    ///
    /// # Safety
    /// `bits` is a bitmap of that node's cards.
    #[cfg(slurm_since_23_11_0)]
    unsafe fn amounts_on(&self, cards: &[usize], bits: *mut sys::bitstr_t) -> Vec<u64> {
        // SAFETY: the caller's promise.
        let mut amounts = vec![0; unsafe { sys::slurm_bit_size(bits) } as usize];
        for &card in cards {
            amounts[card] = self.share.mib;
        }
        amounts
    }

    /// Turns the devices that Slurm has picked on a node into the share on each of them.
    #[cfg(slurm_since_23_11_0)]
    pub fn book_in_mib(&self, node: usize, cards: &[usize]) {
        use crate::slurm::memory::give_slice;
        // SAFETY: promised to `of`, and `picked_on` has found the node in these arrays. The job owns them.
        unsafe {
            let bits = *sys::gres_job_state_t_gres_bit_select(self.counts).add(node);
            let amounts = self.amounts_on(cards, bits);
            *sys::gres_job_state_t_gres_cnt_node_select(self.counts).add(node) =
                amounts.iter().sum();
            if sys::gres_job_state_t_gres_per_bit_select(self.counts).is_null() {
                let nodes = sys::gres_job_state_t_total_node_cnt(self.counts) as usize;
                sys::gres_job_state_t_set_gres_per_bit_select(
                    self.counts,
                    give_slice(&vec![std::ptr::null_mut(); nodes]),
                );
            }
            let of_node = sys::gres_job_state_t_gres_per_bit_select(self.counts).add(node);
            sys::slurm_xfree(of_node.cast());
            *of_node = give_slice(&amounts);
        }
    }

    /// Slurm keeps the picks of earlier tests on other nodes. Once any node has amounts, its copy of a job
    /// (`gres_job_state_dup`) reads them for every node that has picks. So those get amounts of nothing.
    #[cfg(slurm_since_23_11_0)]
    pub fn give_every_pick_amounts(&self) {
        use crate::slurm::memory::give_slice;
        // SAFETY: promised to `of`; both arrays are null or have an item for each node of the cluster.
        unsafe {
            let amounts = sys::gres_job_state_t_gres_per_bit_select(self.counts);
            if amounts.is_null() {
                return;
            }
            let nodes = sys::gres_job_state_t_total_node_cnt(self.counts) as usize;
            let picks = slice(sys::gres_job_state_t_gres_bit_select(self.counts), nodes);
            for (node, &bits) in picks.iter().enumerate() {
                if !bits.is_null() && (*amounts.add(node)).is_null() {
                    *amounts.add(node) = give_slice(&self.amounts_on(&[], bits));
                }
            }
        }
    }

    /// No share of several cards gets this far.
    #[cfg(not(slurm_since_23_11_0))]
    pub fn book_in_mib(&self, _node: usize, _cards: &[usize]) {}
}

//! What Slurm is shown of each node's `gpu_mem` while it tests a job with a share.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::ptr;

use gpu_mem_model::placement::choice::{Order, choose};

use super::node_cards::CardReader;
use super::request::Request;
use crate::slurm::bitmap::OwnedBitmap;
use crate::slurm::gres_state::{self, GresState, SharingNode};
use crate::slurm::node_table::NodeTable;
use crate::slurm::sys;

/// The views for one call of Slurm's test.
pub struct Views<'a> {
    request: &'a Request,
    reader: &'a CardReader<'a>,
    order: Order,
    /// Whether Slurm only asks if the job could ever run.
    is_for_idle_nodes: bool,
    /// By the list of GRES that each stands for. Slurm keeps pointers to them until the call ends.
    by_list: RefCell<HashMap<*mut sys::xlist, Option<Box<View>>>>,
}

thread_local! {
    /// Null unless this thread is in [`Views::show_during`].
    static ACTIVE: Cell<*const Views<'static>> = const { Cell::new(ptr::null()) };
}

/// # Safety
/// The result is not kept beyond the hook that asks.
unsafe fn active<'a>() -> Option<&'a Views<'a>> {
    // SAFETY: the caller's promise; the hook is called from within `show_during`.
    unsafe { ACTIVE.get().cast::<Views>().as_ref() }
}

/// The views, if `job_gres` is the request of the job that they are for.
///
/// # Safety
/// The result is not kept beyond the hook that asks.
pub unsafe fn active_for<'a>(job_gres: *mut sys::xlist) -> Option<&'a Views<'a>> {
    // SAFETY: the caller's promise.
    unsafe { active() }.filter(|views| views.request.list == job_gres)
}

/// The views, if a search with `key` is for that job's `gpu_mem`.
///
/// # Safety
/// The result is not kept beyond the hook that asks.
pub unsafe fn active_with_key<'a>(key: *mut c_void) -> Option<&'a Views<'a>> {
    // SAFETY: the caller's promise.
    unsafe { active() }.filter(|views| views.request.key() == key)
}

impl<'a> Views<'a> {
    pub(super) fn new(
        request: &'a Request,
        reader: &'a CardReader,
        order: Order,
        is_for_idle_nodes: bool,
    ) -> Self {
        Self {
            request,
            reader,
            order,
            is_for_idle_nodes,
            by_list: RefCell::default(),
        }
    }

    /// `test` is a call of Slurm's, which cannot unwind.
    pub(super) fn show_during<T>(&self, test: impl FnOnce() -> T) -> T {
        let outer = ACTIVE.replace(ptr::from_ref(self).cast());
        let result = test();
        ACTIVE.set(outer);
        result
    }

    /// Chooses a node's cards for the test that follows, and returns whether there are enough.
    ///
    /// # Safety
    /// These are arguments of `gres_job_test`. Slurm has let go of any earlier view of that list.
    pub unsafe fn prepare(&self, node_gres: *mut sys::xlist, node_name: *mut c_char) -> bool {
        // SAFETY: the caller's promise; a job's test holds the node lock.
        let (state, node) = unsafe {
            (
                SharingNode::new(node_gres),
                NodeTable::locked().find(node_name),
            )
        };
        let view = state.zip(node).and_then(|(state, node)| {
            let choice = self.reader.choose_now(node, state, self.order)?;
            Some(self.view_of(state, &choice.cards))
        });
        let fits = view.is_some();
        self.by_list.borrow_mut().insert(node_gres, view);
        fits
    }

    /// What Slurm is to find in `list`. To Slurm, null is a node that lacks the GRES.
    ///
    /// # Safety
    /// `found` is null or a GRES state in `list`, during a job's test.
    pub unsafe fn in_place_of(
        &self,
        found: *mut sys::gres_state_t,
        list: *mut sys::xlist,
    ) -> *mut sys::gres_state_t {
        // SAFETY: the caller's promise.
        let kind = unsafe {
            found
                .as_ref()
                .map(|state| sys::gres_state_t_state_type(state))
        };
        if kind != Some(sys::GRES_STATE_TYPE_NODE) {
            return found;
        }
        let mut by_list = self.by_list.borrow_mut();
        // Slurm calls `gres_job_test` first for any other purpose.
        let view = by_list.entry(list).or_insert_with(|| {
            // SAFETY: the caller's promise, and the list is a node's.
            let state = unsafe { SharingNode::new(list) }.filter(|_| self.is_for_idle_nodes)?;
            if !state.gpu_mem.has_known_cards() {
                return Some(View::of_count(state.gpu_mem));
            }
            let choice = choose(&self.reader.when_idle(state), self.order)?;
            Some(self.view_of(state, &choice.cards))
        });
        view.as_mut().map_or(ptr::null_mut(), |view| view.state())
    }

    fn view_of(&self, state: SharingNode, chosen: &[usize]) -> Box<View> {
        if self.request.is_in_cards() {
            View::in_cards(state, chosen)
        } else {
            View::in_mib(state.gpu_mem, chosen)
        }
    }
}

/// Shallow copies of Slurm's two structures, and the arrays that replace theirs. Slurm only reads them.
struct View {
    state: [u64; sys::GRES_STATE_BYTES as usize / 8],
    counts: [u64; sys::GRES_NODE_STATE_BYTES as usize / 8],
    /// Each card's size, and then each card's use.
    _amounts: Vec<u64>,
    taken: Option<OwnedBitmap>,
}

impl View {
    fn state(&mut self) -> *mut sys::gres_state_t {
        self.state.as_mut_ptr().cast()
    }

    fn counts(&mut self) -> *mut sys::gres_node_state_t {
        self.counts.as_mut_ptr().cast()
    }

    fn new(real: GresState, mut amounts: Vec<u64>) -> Box<Self> {
        let (cards, sizes) = (amounts.len() / 2, amounts.as_mut_ptr());
        // SAFETY: abi-check has the structures' sizes. The box and the vector do not move their contents.
        unsafe {
            let mut view = Box::new(Self {
                state: *real.state.cast(),
                counts: *real.counts.cast(),
                _amounts: amounts,
                taken: None,
            });
            let counts = view.counts();
            sys::gres_state_t_set_gres_data(view.state(), counts.cast());
            sys::gres_node_state_t_set_topo_cnt(counts, cards as u16);
            sys::gres_node_state_t_set_topo_gres_cnt_avail(counts, sizes);
            sys::gres_node_state_t_set_topo_gres_cnt_alloc(counts, sizes.add(cards));
            // The choice has left out the cards of whole-GPU jobs.
            gres_state::set_tie(counts, None);
            view
        }
    }

    /// With no cards, so that Slurm goes by the node's count, and does not refuse the job for good.
    fn of_count(real: GresState) -> Box<Self> {
        Self::new(real, Vec::new())
    }

    /// For a share of one card. The others seem to have 1 MiB, in use: to 22.05, a size of 0 is no limit.
    fn in_mib(real: GresState, chosen: &[usize]) -> Box<Self> {
        let cards = real.pools().len();
        let mut amounts = vec![1; 2 * cards];
        for &card in chosen {
            amounts[card] = real.pools()[card];
            amounts[cards + card] = real.in_use()[card];
        }
        Self::new(real, amounts)
    }

    /// For a share of several cards. Each chosen card seems a free device that is not shared, so Slurm
    /// treats them as it does whole GPUs, and cannot put two of the job's shares on one.
    fn in_cards(SharingNode { gpu, gpu_mem }: SharingNode, chosen: &[usize]) -> Box<Self> {
        let cards = gpu_mem.pools().len();
        let mut amounts = vec![0; 2 * cards];
        for &card in chosen {
            amounts[card] = 1;
        }
        let mut view = Self::new(gpu_mem, amounts);
        let (state, counts) = (view.state(), view.counts());
        let taken = view.taken.insert(OwnedBitmap::empty(cards)).as_ptr();
        // SAFETY: both are the view's own copies, and `gpu` outlives the test.
        unsafe {
            sys::gres_state_t_set_config_flags(
                state,
                sys::gres_state_t_config_flags(state) & !sys::GRES_CONF_SHARED,
            );
            sys::gres_node_state_t_set_gres_bit_alloc(counts, taken);
            sys::gres_node_state_t_set_gres_cnt_avail(counts, chosen.len() as u64);
            sys::gres_node_state_t_set_gres_cnt_alloc(counts, 0);
            if let Some(gpu) = gpu {
                sys::gres_node_state_t_set_link_len(
                    counts,
                    sys::gres_node_state_t_link_len(gpu.counts),
                );
                sys::gres_node_state_t_set_links_cnt(
                    counts,
                    sys::gres_node_state_t_links_cnt(gpu.counts),
                );
            }
        }
        view
    }
}

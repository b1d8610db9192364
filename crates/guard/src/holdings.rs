//! What this process holds on one card: its books, and its slot in the ledger, kept in step.
//!
//! The slot counts the books' total, and also what is reserved for calls that are still in the
//! driver. Bytes are added before the driver allocates, and taken off after it has freed.

use core::ffi::c_int;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::abi::{
    CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
    CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CUDA_SUCCESS, Device, Handle,
};
use crate::books::Books;
use crate::books::charge::MemoryKind;
use crate::capture::{Captures, in_relaxed_mode};
use crate::driver;
use crate::share::Share;
use crate::spin_lock::SpinLock;

pub struct Holdings {
    pub share: Share,
    /// Never held over a call that can wait for the GPU.
    books: SpinLock<Books>,
    /// Whether a memory pool or a graph has allocated. Until then there is nothing to recount.
    has_mem_pools: AtomicBool,
}

impl Holdings {
    pub fn new(share: Share) -> Self {
        Self {
            share,
            books: SpinLock::default(),
            has_mem_pools: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub fn with_books<T>(&self, work: impl FnOnce(&mut Books) -> T) -> T {
        self.books.with(work)
    }

    /// Gives back to the job what was reserved, or what the driver has freed.
    #[inline(always)]
    pub fn release(&self, bytes: u64) {
        self.share.slot.subtract(bytes);
    }

    pub fn overhead(&self) -> u64 {
        self.with_books(|books| books.sums.overhead)
    }

    pub fn set_overhead(&self, overhead: u64) {
        let slot = &self.share.slot;
        self.with_books(|books| {
            let old = core::mem::replace(&mut books.sums.overhead, overhead);
            slot.add(overhead.wrapping_sub(old));
            slot.take_over_uncounted(overhead.saturating_sub(old));
        });
    }

    #[inline(always)]
    pub fn has_mem_pools(&self) -> bool {
        self.has_mem_pools.load(Relaxed)
    }

    /// Asks the driver what the memory pools and the graphs' store have reserved, and counts that.
    #[inline(always)]
    pub fn recount_mem_pools(&self) {
        if self.has_mem_pools() {
            self.recount_mem_pools_in_place_of(0);
        }
    }

    /// The same, and in one step ends the `reservation` that was made for their growth.
    pub fn recount_mem_pools_in_place_of(&self, reservation: u64) {
        self.has_mem_pools.store(true, Relaxed);
        // Under the books' lock, so that no memory pool is asked after it is destroyed.
        in_relaxed_mode(|| {
            self.with_books(|books| {
                let change = recount(books).wrapping_sub(reservation);
                if change != 0 {
                    self.share.slot.add(change);
                }
            })
        });
    }

    /// Has the memory pools return what they do not use, after pending frees if it is safe to wait.
    pub fn trim_mem_pools(&self, captures: &Captures) {
        let is_empty = |books: &mut Books| books.mem_pools.iter().all(|one| one.reserved == 0);
        if self.with_books(is_empty) {
            return;
        }
        // The wait is for the calling thread's context, which on another card would gain nothing.
        if self.share.card.is_current() {
            // SAFETY: it takes no arguments.
            captures.unless_underway(|| _ = unsafe { driver::cuCtxSynchronize() });
        }
        in_relaxed_mode(|| {
            self.with_books(|books| {
                for mem_pool in books.mem_pools.iter().filter(|one| one.reserved > 0) {
                    // SAFETY: a memory pool leaves the books before it is destroyed.
                    unsafe { driver::cuMemPoolTrimTo(mem_pool.handle, 0) };
                }
            })
        });
        self.recount_mem_pools();
    }
}

/// The bytes of a memory pool that are allocated. Call in the relaxed capture mode.
pub fn used_in_mem_pool(mem_pool: Handle) -> Option<u64> {
    mem_pool_attribute(mem_pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
}

fn mem_pool_attribute(mem_pool: Handle, attribute: c_int) -> Option<u64> {
    let mut value = 0u64;
    // SAFETY: the handle is the program's, and both attributes that are asked for have 64 bits.
    let status =
        unsafe { driver::cuMemPoolGetAttribute(mem_pool, attribute, (&raw mut value).cast()) };
    (status == CUDA_SUCCESS).then_some(value)
}

fn reserved_for_graphs(device: Device) -> Option<u64> {
    let (attribute, mut value) = (CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, 0u64);
    // SAFETY: the attribute has 64 bits.
    let status =
        unsafe { driver::cuDeviceGetGraphMemAttribute(device, attribute, (&raw mut value).cast()) };
    (status == CUDA_SUCCESS).then_some(value)
}

/// Returns the change of the total, which wraps if it is a fall. A query that fails changes nothing.
fn recount(books: &mut Books) -> u64 {
    let mut change = 0u64;
    for mem_pool in &mut books.mem_pools {
        if mem_pool.kind != MemoryKind::Host {
            let old = mem_pool.charge();
            let reserved =
                mem_pool_attribute(mem_pool.handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
            mem_pool.reserved = reserved.unwrap_or(mem_pool.reserved);
            change = change.wrapping_add(books.sums.replace(old, mem_pool.charge()));
        }
    }
    let graphs = &mut books.graphs;
    let stores = graphs.devices.iter().copied().map(reserved_for_graphs);
    let reserved: Option<u64> = stores.sum();
    let old = graphs.charge;
    graphs.charge = graphs.charge_with(reserved.unwrap_or(old.listed));
    change.wrapping_add(books.sums.replace(old, graphs.charge))
}

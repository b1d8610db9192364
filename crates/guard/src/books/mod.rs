//! The books: what this process holds on one card, by handle. Nothing here calls the driver.

mod by_handle;
pub mod charge;
pub mod graphs;

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use by_handle::ByHandle;
use charge::{Charge, MemoryKind, Sums};
use graphs::GraphBooks;

use crate::abi::{Device, Handle};

/// Linear or managed memory, or an array.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub charge: Charge,
    /// The driver frees it when this context ends.
    pub context: Handle,
}

/// Memory from `cuMemCreate` or `hsa_amd_vmem_handle_create`.
#[derive(Clone, Copy)]
pub struct PhysicalMemory {
    pub charge: Charge,
    /// Its references and mappings. The driver frees it when the last is gone.
    pub holds: u64,
}

/// One of CUDA's stream-ordered memory pools. It keeps freed memory from other processes, so it
/// is charged for all that it has reserved.
#[derive(Clone, Copy)]
pub struct MemPool {
    pub handle: Handle,
    pub kind: MemoryKind,
    pub reserved: u64,
}

impl MemPool {
    pub fn charge(&self) -> Charge {
        Charge::of(self.kind, self.reserved)
    }
}

#[derive(Clone, Copy)]
pub struct Context {
    pub handle: Handle,
    /// The device whose primary context it is, if it is one.
    pub primary_of: Option<Device>,
}

#[derive(Default)]
pub struct Books {
    pub sums: Sums,
    /// By device pointer or array handle, which share one address space.
    pub allocations: ByHandle<Allocation>,
    pub physical: ByHandle<PhysicalMemory>,
    /// The handle of the physical memory that is mapped at each address.
    pub mappings: BTreeMap<u64, Handle>,
    pub mem_pools: Vec<MemPool>,
    /// A memory pool that is destroyed while in use keeps its memory, which is then overhead.
    pub has_orphaned_mem_pool: bool,
    pub graphs: GraphBooks,
    pub contexts: Vec<Context>,
}

impl Books {
    pub fn mem_pool_position(&self, handle: Handle) -> Option<usize> {
        self.mem_pools
            .iter()
            .position(|known| known.handle == handle)
    }

    /// The entry for a memory pool. One that is not in the books yet is entered as this kind.
    pub fn mem_pool(&mut self, handle: Handle, kind: MemoryKind) -> MemPool {
        if let Some(at) = self.mem_pool_position(handle) {
            return self.mem_pools[at];
        }
        let new = MemPool {
            handle,
            kind,
            reserved: 0,
        };
        self.mem_pools.push(new);
        new
    }

    pub fn has_context(&self, handle: Handle) -> bool {
        self.contexts.iter().any(|known| known.handle == handle)
    }

    /// Removes all of it, mapped or not, and returns its bytes.
    pub fn remove_physical_memory(&mut self) -> u64 {
        self.mappings.clear();
        let mut bytes = 0;
        for (_, memory) in self.physical.drain() {
            self.sums.remove(memory.charge);
            bytes += memory.charge.total();
        }
        bytes
    }

    /// Removes a context and the allocations that ended with it, and returns their bytes.
    pub fn remove_context(&mut self, handle: Handle) -> u64 {
        self.contexts.retain(|known| known.handle != handle);
        let ended = self
            .allocations
            .extract_if(|_, allocation| allocation.context == handle);
        let mut bytes = 0;
        for (_, allocation) in ended {
            self.sums.remove(allocation.charge);
            bytes += allocation.charge.total();
        }
        bytes
    }
}

//! What memory costs against the share, and the sums of those costs.

use crate::abi::{
    CU_MEM_ALLOCATION_TYPE_MANAGED, CU_MEM_LOCATION_TYPE_HOST, CU_MEM_LOCATION_TYPE_HOST_NUMA,
    CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, MemLocation,
};
use crate::system::MIB;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryKind {
    Device,
    Managed,
    /// It takes nothing of the card, and is never charged.
    Host,
}

impl MemoryKind {
    /// `allocation_type` is a `CUmemAllocationType`.
    pub fn at(location: MemLocation, allocation_type: u32) -> Self {
        match location.location_type {
            CU_MEM_LOCATION_TYPE_HOST
            | CU_MEM_LOCATION_TYPE_HOST_NUMA
            | CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Self::Host,
            _ if allocation_type == CU_MEM_ALLOCATION_TYPE_MANAGED => Self::Managed,
            _ => Self::Device,
        }
    }
}

/// What an allocation really takes: both vendors pack small ones, and give others pages of 2 MiB.
#[inline(always)]
pub fn rounded_in_units_of(small_unit: u64, bytes: u64) -> u64 {
    let unit = if bytes > MIB { 2 * MIB } else { small_unit };
    bytes.saturating_add(unit - 1) & !(unit - 1)
}

/// By CUDA.
#[inline(always)]
pub fn rounded_as_allocated(bytes: u64) -> u64 {
    rounded_in_units_of(512, bytes)
}

/// Bytes that count against the share.
#[derive(Clone, Copy, Default)]
pub struct Charge {
    /// What the driver also lists for the process.
    pub listed: u64,
    /// What it does not: managed memory, and what a graph will take when it is launched.
    pub unlisted: u64,
}

impl Charge {
    #[inline(always)]
    pub fn of(kind: MemoryKind, bytes: u64) -> Self {
        let (listed, unlisted) = match kind {
            MemoryKind::Device => (bytes, 0),
            MemoryKind::Managed => (0, bytes),
            MemoryKind::Host => (0, 0),
        };
        Self { listed, unlisted }
    }

    #[inline(always)]
    pub fn total(self) -> u64 {
        self.listed + self.unlisted
    }
}

/// The sums of every charge in one card's books.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    /// This and the next only grow, so two copies show what was allocated and freed between them.
    pub listed_ever: u64,
    pub listed_freed: u64,
    pub unlisted: u64,
    /// What the driver listed beyond the charges: contexts, code, stacks and the driver's own buffers.
    pub overhead: u64,
}

impl Sums {
    pub fn listed(&self) -> u64 {
        self.listed_ever.wrapping_sub(self.listed_freed)
    }

    pub fn total(&self) -> u64 {
        self.listed() + self.unlisted + self.overhead
    }

    /// Call once the driver has granted the memory.
    #[inline(always)]
    pub fn enter(&mut self, charge: Charge) {
        self.listed_ever = self.listed_ever.wrapping_add(charge.listed);
        self.unlisted += charge.unlisted;
    }

    /// Call before the driver frees the memory.
    #[inline(always)]
    pub fn remove(&mut self, charge: Charge) {
        self.listed_freed = self.listed_freed.wrapping_add(charge.listed);
        self.unlisted -= charge.unlisted;
    }

    /// Enters only the difference, so that what stayed does not look freed and allocated again.
    /// Returns the change of the total, which wraps if it is a fall.
    pub fn replace(&mut self, old: Charge, new: Charge) -> u64 {
        let kept = old.listed.min(new.listed);
        let beyond_kept = |charge: Charge| Charge {
            listed: charge.listed - kept,
            ..charge
        };
        self.remove(beyond_kept(old));
        self.enter(beyond_kept(new));
        new.total().wrapping_sub(old.total())
    }
}

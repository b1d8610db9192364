//! Linear, pitched and managed memory. Arrays are booked by the same functions.

use super::export::hooks;
use super::{graphs, mem_pools};
use crate::abi::{CUDA_SUCCESS, Handle, Opaque, Status};
use crate::books::Allocation;
use crate::books::charge::{Charge, MemoryKind, rounded_as_allocated};
use crate::driver::{self, Api};
use crate::holdings::Holdings;
use crate::process::Process;

hooks! {
    3020 fn cuMemAlloc_v2(pointer: *mut Handle, bytes: u64) => allocate(pointer, bytes);
    3020 fn cuMemAllocPitch_v2(pointer: *mut Handle, pitch: Opaque, width: u64, height: u64, element: u32)
        => allocate_pitched(pointer, width, height);
    6000 fn cuMemAllocManaged(pointer: *mut Handle, bytes: u64, flags: u32) => allocate_managed(pointer, bytes);
    3020 fn cuMemFree_v2(pointer: Handle) => free_and_wait(pointer);
    11020 fn cuMemFreeAsync(pointer: Handle, stream: Handle) => free(pointer);
    11020 fn cuMemFreeAsync_ptsz(pointer: Handle, stream: Handle) => free(pointer);
}

/// Rows are padded to the texture alignment, which is this on every card.
const ROW_ALIGNMENT: u64 = 512;

/// Allocates on the current card, and enters the memory under the handle that `call` writes.
#[inline(always)]
unsafe fn allocate_kind(
    process: &Process,
    kind: MemoryKind,
    handle: *const Handle,
    bytes: u64,
    call: impl Fn() -> Status,
) -> Status {
    let (account, bytes) = (process.current_account(), rounded_as_allocated(bytes));
    account.allocate(Api::Cuda, bytes, call, || {
        let allocation = Allocation {
            charge: Charge::of(kind, bytes),
            context: driver::current_context(),
        };
        // SAFETY: the driver has written the handle.
        enter(account.holdings, unsafe { *handle }, allocation);
    })
}

#[inline(always)]
pub unsafe fn allocate(
    process: &Process,
    handle: *const Handle,
    bytes: u64,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointer, passed on.
    unsafe { allocate_kind(process, MemoryKind::Device, handle, bytes, call) }
}

unsafe fn allocate_managed(
    process: &Process,
    pointer: *const Handle,
    bytes: u64,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointer, passed on.
    unsafe { allocate_kind(process, MemoryKind::Managed, pointer, bytes, call) }
}

unsafe fn allocate_pitched(
    process: &Process,
    pointer: *const Handle,
    width: u64,
    height: u64,
    call: impl Fn() -> Status,
) -> Status {
    let pitch = width.div_ceil(ROW_ALIGNMENT).saturating_mul(ROW_ALIGNMENT);
    // SAFETY: the program's pointer, passed on.
    unsafe { allocate(process, pointer, pitch.saturating_mul(height), call) }
}

#[inline(always)]
pub fn enter(holdings: &Holdings, handle: Handle, allocation: Allocation) {
    holdings.with_books(|books| {
        books.sums.enter(allocation.charge);
        // An address that is given out again was freed in some way that no hook saw.
        if let Some(stale) = books.allocations.insert(handle, allocation) {
            books.sums.remove(stale.charge);
            holdings.release(stale.charge.total());
        }
    });
}

/// `None`, with no call made, if it is not in the books. The entry goes first, as the driver can give the
/// address to another thread at once.
#[inline(always)]
pub fn free_if_booked(
    process: &Process,
    handle: Handle,
    call: impl FnOnce() -> Status,
) -> Option<Status> {
    let account = process.holder_of(|books| books.allocations.contains_key(&handle));
    let allocation = account.holdings.with_books(|books| {
        let allocation = books.allocations.remove(&handle)?;
        books.sums.remove(allocation.charge);
        Some(allocation)
    })?;
    let status = call();
    if status == CUDA_SUCCESS {
        account.holdings.release(allocation.charge.total());
    } else {
        enter(account.holdings, handle, allocation);
    }
    Some(status)
}

/// What is not in the books is from a graph, or from a memory pool, which is counted as a whole.
#[inline(always)]
pub fn free(process: &Process, handle: Handle, call: impl Fn() -> Status) -> Status {
    free_if_booked(process, handle, &call).unwrap_or_else(|| graphs::free(process, handle, call))
}

/// `cuMemFree` may wait for the GPU, and may be given a memory pool's memory.
#[inline(always)]
fn free_and_wait(process: &Process, pointer: Handle, call: impl Fn() -> Status) -> Status {
    mem_pools::recount_after(process, || free(process, pointer, call))
}

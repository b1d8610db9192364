//! Linear, pitched and managed memory, and the bookkeeping that arrays and graphs share.

use super::{hooks, pools};
use crate::account::{Account, Allocation, Kind};
use crate::driver::{Handle, OK, OUT_OF_MEMORY, Status, call};

/// The driver packs small allocations, and gives larger ones whole pages of 2 MiB.
#[inline(always)]
pub fn rounded(bytes: u64) -> u64 {
    let mask = if bytes > 1 << 20 { (2 << 20) - 1 } else { 511 };
    bytes.saturating_add(mask) & !mask
}

/// Reserves, calls `allocate`, and keeps the books by the handle that it writes.
#[inline(always)]
pub unsafe fn allocate(
    account: &Account,
    bytes: u64,
    kind: Kind,
    handle: *const Handle,
    allocate: impl FnOnce() -> Status,
) -> Status {
    let bytes = rounded(bytes);
    if !account.reserve(bytes, true) {
        return OUT_OF_MEMORY;
    }
    let status = allocate();
    if status != OK {
        account.release(bytes);
        return status;
    }
    // SAFETY: the driver has written the handle.
    remember(account, unsafe { *handle }, bytes, kind);
    OK
}

#[inline(always)]
pub fn remember(account: &Account, handle: Handle, bytes: u64, kind: Kind) {
    let mut context = 0;
    // SAFETY: it writes one handle.
    unsafe { call!(cuCtxGetCurrent(&raw mut context => *mut Handle)) };
    let replaced = account.holdings.with(|holdings| {
        holdings.managed += if kind == Kind::Managed { bytes } else { 0 };
        holdings.allocations.insert(
            handle,
            Allocation {
                bytes,
                context,
                kind,
            },
        )
    });
    // An address that is given out again was freed in some way that we did not see.
    replaced
        .into_iter()
        .for_each(|stale| forget(account, stale));
    account.note_peak();
}

#[inline(always)]
pub fn forget(account: &Account, allocation: Allocation) {
    let bytes = allocation.bytes;
    match allocation.kind {
        Kind::Device => account.release(bytes),
        Kind::Managed => account.holdings.with(|holdings| {
            holdings.managed -= bytes;
            account.release(bytes);
        }),
        Kind::Graph => account
            .holdings
            .with(|holdings| holdings.spare_for_graphs += bytes),
    }
}

/// The entry goes first, as another thread may get the same address the moment it is free.
#[inline(always)]
pub fn free(account: &Account, handle: Handle, free: impl FnOnce() -> Status) -> Status {
    let allocation = account
        .holdings
        .with(|holdings| holdings.allocations.remove(&handle));
    let status = free();
    match allocation {
        Some(allocation) if status == OK => forget(account, allocation),
        Some(allocation) => drop(
            account
                .holdings
                .with(|holdings| holdings.allocations.insert(handle, allocation)),
        ),
        None => pools::settle(account),
    }
    status
}

hooks! {
    3020 fn cuMemAlloc_v2(pointer: *mut Handle, bytes: u64) |real, account| {
        allocate(account, bytes, Kind::Device, pointer, || real(pointer, bytes))
    }

    3020 fn cuMemAllocPitch_v2(pointer: *mut Handle, pitch: *mut u64, width: u64, height: u64, element: u32) |real, account| {
        // Rows are padded to the texture alignment, which is 512 on every card.
        let bytes = (width.saturating_add(511) & !511).saturating_mul(height);
        allocate(account, bytes, Kind::Device, pointer, || real(pointer, pitch, width, height, element))
    }

    6000 fn cuMemAllocManaged(pointer: *mut Handle, bytes: u64, flags: u32) |real, account| {
        allocate(account, bytes, Kind::Managed, pointer, || real(pointer, bytes, flags))
    }

    3020 fn cuMemFree_v2(pointer: Handle) |real, account| {
        free(account, pointer, || real(pointer))
    }
}

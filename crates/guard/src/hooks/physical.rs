//! Virtual memory management, in which `cuMemCreate` makes physical memory and `cuMemMap` gives it
//! addresses. The driver frees it only after its last release and its last unmap. HSA has the same
//! calls under other names.

use alloc::vec::Vec;
use core::ops::Range;

use super::export::hooks;
use crate::abi::{AllocationProperties, CUDA_SUCCESS, Handle, Opaque, Status};
use crate::account::Account;
use crate::books::charge::{Charge, MemoryKind};
use crate::books::{Books, PhysicalMemory};
use crate::driver::Api;
use crate::holdings::Holdings;
use crate::process::Process;

hooks! {
    10020 fn cuMemCreate(handle: *mut Handle, bytes: u64, properties: *const AllocationProperties, flags: u64)
        => create(handle, bytes, properties);
    11000 fn cuMemRetainAllocationHandle(handle: *mut Handle, address: Opaque) => retain(handle);
    10020 fn cuMemRelease(handle: Handle) => release(handle);
    10020 fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) => map(address, handle);
    10020 fn cuMemUnmap(address: u64, bytes: u64) => unmap(address, bytes);
}

fn holdings_with(process: &Process, handle: Handle) -> &'static Holdings {
    let account = process.holder_of(|books| books.physical.contains_key(&handle));
    account.holdings
}

fn enter(books: &mut Books, handle: Handle, charge: Charge) {
    books.sums.enter(charge);
    let memory = PhysicalMemory { charge, holds: 1 };
    books.physical.insert(handle, memory);
}

fn add_hold(books: &mut Books, handle: Handle) {
    if let Some(memory) = books.physical.get_mut(&handle) {
        memory.holds += 1;
    }
}

/// A hold that is off the books while the driver is asked to drop it. The books change first, as
/// the driver can give a freed handle to another thread at once.
struct DroppedHold {
    holdings: &'static Holdings,
    handle: Handle,
    /// The address, if the hold was a mapping.
    mapped_at: Option<u64>,
    /// The memory's charge, if the hold was its last.
    freed: Option<Charge>,
}

impl DroppedHold {
    fn new(holdings: &'static Holdings, handle: Handle, mapped_at: Option<u64>) -> Self {
        let freed = holdings.with_books(|books| {
            let memory = books.physical.get_mut(&handle)?;
            memory.holds -= 1;
            if memory.holds > 0 {
                return None;
            }
            let charge = books.physical.remove(&handle)?.charge;
            books.sums.remove(charge);
            Some(charge)
        });
        Self {
            holdings,
            handle,
            mapped_at,
            freed,
        }
    }

    /// Gives freed memory back to the job, or restores the hold if the driver has refused.
    fn finish(self, status: Status) {
        if status == CUDA_SUCCESS {
            self.holdings.release(self.freed.map_or(0, Charge::total));
            return;
        }
        self.holdings.with_books(|books| {
            match self.freed {
                Some(charge) => enter(books, self.handle, charge),
                None => add_hold(books, self.handle),
            }
            if let Some(address) = self.mapped_at {
                books.mappings.insert(address, self.handle);
            }
        });
    }
}

unsafe fn create(
    process: &Process,
    handle: *mut Handle,
    bytes: u64,
    properties: *const AllocationProperties,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointer, which is null or valid.
    let Some(properties) = (unsafe { properties.as_ref() }) else {
        return call();
    };
    let kind = MemoryKind::at(properties.location, properties.allocation_type);
    if kind == MemoryKind::Host {
        return call();
    }
    let account = process.account_at(properties.location);
    // SAFETY: the program's pointer, passed on.
    unsafe { create_on(account, Api::Cuda, Charge::of(kind, bytes), handle, call) }
}

pub unsafe fn create_on(
    account: &Account,
    api: Api,
    charge: Charge,
    handle: *mut Handle,
    call: impl Fn() -> Status,
) -> Status {
    account.allocate(api, charge.total(), call, || {
        // SAFETY: the driver has written the handle.
        let handle = unsafe { *handle };
        let holdings = account.holdings;
        holdings.with_books(|books| enter(books, handle, charge));
    })
}

pub unsafe fn retain(
    process: &Process,
    handle: *mut Handle,
    call: impl FnOnce() -> Status,
) -> Status {
    let status = call();
    if status == CUDA_SUCCESS {
        // SAFETY: the driver has written the handle.
        let handle = unsafe { *handle };
        holdings_with(process, handle).with_books(|books| add_hold(books, handle));
    }
    status
}

pub fn release(process: &Process, handle: Handle, call: impl FnOnce() -> Status) -> Status {
    let hold = DroppedHold::new(holdings_with(process, handle), handle, None);
    let status = call();
    hold.finish(status);
    status
}

pub fn map(
    process: &Process,
    address: u64,
    handle: Handle,
    call: impl FnOnce() -> Status,
) -> Status {
    let status = call();
    if status == CUDA_SUCCESS {
        holdings_with(process, handle).with_books(|books| {
            add_hold(books, handle);
            books.mappings.insert(address, handle);
        });
    }
    status
}

fn remove_first_mapping(books: &mut Books, addresses: Range<u64>) -> Option<(u64, Handle)> {
    let (&first, _) = books.mappings.range(addresses).next()?;
    books.mappings.remove_entry(&first)
}

/// One call may cover several mappings, of memory on several cards.
pub fn unmap(process: &Process, address: u64, bytes: u64, call: impl FnOnce() -> Status) -> Status {
    let end = address.saturating_add(bytes);
    let mut holds = Vec::new();
    for holdings in process.accounts.iter().map(|account| account.holdings) {
        let next_mapping =
            || holdings.with_books(|books| remove_first_mapping(books, address..end));
        while let Some((mapped_at, handle)) = next_mapping() {
            holds.push(DroppedHold::new(holdings, handle, Some(mapped_at)));
        }
    }
    let status = call();
    // In reverse, so that memory that lost its last hold is back before its other holds are.
    for hold in holds.into_iter().rev() {
        hold.finish(status);
    }
    status
}

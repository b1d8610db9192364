//! Virtual memory management. Memory is free only after its last release and its last unmap.

use alloc::vec::Vec;
use core::ffi::c_void;

use super::{Placement, hooks};
use crate::account::Account;
use crate::driver::{Handle, OK, OUT_OF_MEMORY, Status};

fn hold(account: &Account, handle: Handle) {
    account.holdings.with(|holdings| {
        holdings
            .physical
            .get_mut(&handle)
            .map(|(_, holds)| *holds += 1)
    });
}

/// Drops a hold on each handle. The books change first, as a freed handle can come back at once.
fn let_go(account: &Account, handles: &[Handle], let_go: impl FnOnce() -> Status) -> Status {
    let mut freed = Vec::new();
    account.holdings.with(|holdings| {
        for handle in handles {
            match holdings.physical.get_mut(handle) {
                Some((_, holds @ 2..)) => *holds -= 1,
                _ => freed.extend(holdings.physical.remove_entry(handle)),
            }
        }
    });
    let status = let_go();
    if status == OK {
        account.release(freed.iter().map(|(_, (bytes, _))| bytes).sum());
    } else {
        account.holdings.with(|holdings| {
            holdings.physical.extend(
                freed
                    .iter()
                    .map(|&(handle, (bytes, _))| (handle, (bytes, 0))),
            )
        });
        handles.iter().for_each(|&handle| hold(account, handle));
    }
    status
}

hooks! {
    10020 fn cuMemCreate(handle: *mut Handle, bytes: u64, properties: *const Placement, flags: u64) |real, account| {
        if properties.as_ref().is_none_or(Placement::is_on_host) {
            return real(handle, bytes, properties, flags);
        }
        if !account.reserve(bytes, true) {
            return OUT_OF_MEMORY;
        }
        let status = real(handle, bytes, properties, flags);
        if status == OK {
            account.holdings.with(|holdings| holdings.physical.insert(*handle, (bytes, 1)));
            account.note_peak();
        } else {
            account.release(bytes);
        }
        status
    }

    11000 fn cuMemRetainAllocationHandle(handle: *mut Handle, address: *mut c_void) |real, account| {
        let status = real(handle, address);
        if status == OK {
            hold(account, *handle);
        }
        status
    }

    10020 fn cuMemRelease(handle: Handle) |real, account| {
        let_go(account, &[handle], || real(handle))
    }

    10020 fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) |real, account| {
        let status = real(address, bytes, offset, handle, flags);
        if status == OK {
            hold(account, handle);
            account.holdings.with(|holdings| holdings.mappings.insert(address, handle));
        }
        status
    }

    10020 fn cuMemUnmap(address: u64, bytes: u64) |real, account| {
        // One call may cover several mappings.
        let unmapped = account.holdings.with(|holdings| {
            let inside: Vec<_> = holdings.mappings.range(address..address.saturating_add(bytes)).map(|(&at, &handle)| (at, handle)).collect();
            inside.iter().for_each(|(at, _)| _ = holdings.mappings.remove(at));
            inside
        });
        let handles: Vec<_> = unmapped.iter().map(|&(_, handle)| handle).collect();
        let status = let_go(account, &handles, || real(address, bytes));
        if status != OK {
            account.holdings.with(|holdings| holdings.mappings.extend(unmapped));
        }
        status
    }
}

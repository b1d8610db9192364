//! Stream-ordered pools. A pool keeps freed memory, so it counts for what it has reserved.

use alloc::vec::Vec;
use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use super::{Placement, graphs, hooks, linear};
use crate::account::Account;
use crate::driver::{Handle, OK, OUT_OF_MEMORY, Status, call};

const RESERVED_NOW: c_int = 5;
const USED_NOW: c_int = 7;
/// What a null stream means to a `_ptsz` function.
const THIS_THREADS_STREAM: Handle = 2;

fn attribute(pool: Handle, which: c_int) -> u64 {
    let mut value = 0;
    // SAFETY: the pool is live, and both attributes are 64-bit.
    unsafe {
        call!(cuMemPoolGetAttribute(pool => Handle, which => c_int, &raw mut value => *mut u64))
    };
    value
}

/// Counts each pool for what it has now.
#[inline(always)]
pub fn settle(account: &Account) {
    if account.uses_pools.load(Relaxed) {
        // Under the lock, so that no pool is asked after it is destroyed. The call does not wait.
        account.holdings.with(|holdings| {
            for (pool, counted) in &mut holdings.pools {
                if let Some(counted) = counted {
                    let reserved = attribute(*pool, RESERVED_NOW);
                    account.add(reserved.wrapping_sub(*counted));
                    *counted = reserved;
                }
            }
        });
    }
}

/// Waits for pending frees, and has the pools return what they do not use.
pub fn give_back_idle(account: &Account) {
    if account.uses_pools.load(Relaxed) {
        let pools: Vec<_> = account
            .holdings
            .with(|holdings| holdings.pools.iter().map(|(pool, _)| *pool).collect());
        // SAFETY: the pools are the program's live ones.
        unsafe {
            call!(cuCtxSynchronize());
            for pool in pools {
                call!(cuMemPoolTrimTo(pool => Handle, 0 => u64));
            }
        }
        settle(account);
    }
}

/// Starts to count a pool, unless it is known to be on the host, and says whether it counts.
fn counts(account: &Account, pool: Handle) -> bool {
    account.uses_pools.store(true, Relaxed);
    account.holdings.with(|holdings| {
        match holdings.pools.iter().find(|(known, _)| *known == pool) {
            Some((_, counted)) => counted.is_some(),
            None => {
                holdings.pools.push((pool, Some(0)));
                true
            }
        }
    })
}

fn current_pool() -> Option<Handle> {
    let (mut device, mut pool) = (0, 0);
    // SAFETY: each call writes one value of the type given.
    let found = unsafe {
        call!(cuCtxGetDevice(&raw mut device => *mut c_int)) == OK
            && call!(cuDeviceGetMemPool(&raw mut pool => *mut Handle, device => c_int)) == OK
    };
    found.then_some(pool)
}

unsafe fn allocate(
    account: &Account,
    pool: Option<Handle>,
    stream: Handle,
    pointer: *mut Handle,
    bytes: u64,
    allocate: impl FnOnce() -> Status,
) -> Status {
    let Some(pool) = pool.filter(|&pool| pool != 0 && counts(account, pool)) else {
        return allocate();
    };
    let mut capturing = 0;
    // SAFETY: the caller's stream and pointer; the pointer is read only after a success.
    unsafe {
        call!(cuStreamIsCapturing(stream => Handle, &raw mut capturing => *mut c_int));
        if capturing != 0 {
            return graphs::allocate(account, bytes, pointer, allocate);
        }
        let idle = attribute(pool, RESERVED_NOW).saturating_sub(attribute(pool, USED_NOW));
        let growth = if idle < bytes { bytes } else { 0 };
        if !account.reserve(growth, true) {
            return OUT_OF_MEMORY;
        }
        let own_before = account.own() - growth;
        let status = allocate();
        settle(account);
        account.release(growth);
        // A pool grows by whole chunks, and may grow though it has idle memory in pieces.
        if status == OK && !account.still_fits("a pool's growth", own_before) {
            call!(cuMemFreeAsync(*pointer => Handle, stream => Handle));
            give_back_idle(account);
            return OUT_OF_MEMORY;
        }
        status
    }
}

fn own_stream(stream: Handle) -> Handle {
    if stream == 0 {
        THIS_THREADS_STREAM
    } else {
        stream
    }
}

/// A pool gives memory back when the program waits for the GPU.
fn then_settle(account: &Account, status: Status) -> Status {
    settle(account);
    status
}

hooks! {
    11020 fn cuMemAllocAsync(pointer: *mut Handle, bytes: u64, stream: Handle) |real, account| {
        allocate(account, current_pool(), stream, pointer, bytes, || real(pointer, bytes, stream))
    }

    11020 fn cuMemAllocAsync_ptsz(pointer: *mut Handle, bytes: u64, stream: Handle) |real, account| {
        allocate(account, current_pool(), own_stream(stream), pointer, bytes, || real(pointer, bytes, stream))
    }

    11020 fn cuMemAllocFromPoolAsync(pointer: *mut Handle, bytes: u64, pool: Handle, stream: Handle) |real, account| {
        allocate(account, Some(pool), stream, pointer, bytes, || real(pointer, bytes, pool, stream))
    }

    11020 fn cuMemAllocFromPoolAsync_ptsz(pointer: *mut Handle, bytes: u64, pool: Handle, stream: Handle) |real, account| {
        allocate(account, Some(pool), own_stream(stream), pointer, bytes, || real(pointer, bytes, pool, stream))
    }

    11020 fn cuMemFreeAsync(pointer: Handle, stream: Handle) |real, account| {
        linear::free(account, pointer, || real(pointer, stream))
    }

    11020 fn cuMemFreeAsync_ptsz(pointer: Handle, stream: Handle) |real, account| {
        linear::free(account, pointer, || real(pointer, stream))
    }

    11020 fn cuMemPoolCreate(pool: *mut Handle, properties: *const Placement) |real, account| {
        let status = real(pool, properties);
        if status == OK && (*properties).is_on_host() {
            account.holdings.with(|holdings| holdings.pools.push((*pool, None)));
        }
        status
    }

    11020 fn cuMemPoolDestroy(pool: Handle) |real, account| {
        let counted = account.holdings.with(|holdings| {
            let at = holdings.pools.iter().position(|(known, _)| *known == pool)?;
            holdings.pools.swap_remove(at).1
        });
        let status = real(pool);
        // Whatever is still allocated from it shows in NVML.
        account.release(counted.unwrap_or(0));
        account.measure();
        status
    }

    11020 fn cuMemPoolTrimTo(pool: Handle, keep: u64) |real, account| { then_settle(account, real(pool, keep)) }
    2000 fn cuStreamSynchronize(stream: Handle) |real, account| { then_settle(account, real(stream)) }
    7000 fn cuStreamSynchronize_ptsz(stream: Handle) |real, account| { then_settle(account, real(stream)) }
    2000 fn cuCtxSynchronize() |real, account| { then_settle(account, real()) }
}

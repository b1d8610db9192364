//! Contexts and modules. Their size shows only in NVML, so each is made, measured, and undone
//! if it does not fit.

use alloc::vec::Vec;
use core::ffi::{c_int, c_void};

use super::{hooks, linear};
use crate::account::Account;
use crate::driver::{Handle, OK, OUT_OF_MEMORY, Status, call};

fn context_fits(account: &Account, own_before: u64) -> bool {
    account.holdings.with(|holdings| holdings.contexts += 1);
    account.measure_contexts();
    account.still_fits("a CUDA context", own_before)
}

/// A context takes its allocations with it.
fn ended(account: &Account, context: Handle) {
    let gone: Vec<_> = account.holdings.with(|holdings| {
        holdings.contexts = holdings.contexts.saturating_sub(1);
        holdings
            .allocations
            .extract_if(|_, allocation| allocation.context == context)
            .collect()
    });
    gone.into_iter()
        .for_each(|(_, allocation)| linear::forget(account, allocation));
    account.measure_contexts();
}

unsafe fn create(
    account: &Account,
    context: *mut Handle,
    create: impl FnOnce() -> Status,
) -> Status {
    let own_before = account.own();
    let status = create();
    if status != OK || context_fits(account, own_before) {
        return status;
    }
    // SAFETY: the driver has written the handle, which nobody else has yet.
    unsafe {
        call!(cuCtxDestroy_v2(*context => Handle));
        ended(account, *context);
    }
    OUT_OF_MEMORY
}

/// A primary context ends at a reset, or at its last release.
fn after_letting_go(account: &Account, device: c_int, status: Status) -> Status {
    let (mut flags, mut active) = (0, 1);
    // SAFETY: it writes two integers.
    unsafe {
        call!(cuDevicePrimaryCtxGetState(device => c_int, &raw mut flags => *mut u32, &raw mut active => *mut c_int))
    };
    let primary = account.holdings.with(|holdings| {
        let at = holdings
            .primary_contexts
            .iter()
            .position(|(owner, _)| *owner == device && active == 0)?;
        Some(holdings.primary_contexts.swap_remove(at).1)
    });
    primary
        .into_iter()
        .for_each(|context| ended(account, context));
    status
}

unsafe fn load(account: &Account, module: *mut Handle, load: impl FnOnce() -> Status) -> Status {
    let own_before = account.own();
    let status = load();
    account.measure();
    if status != OK || account.still_fits("a module", own_before) {
        return status;
    }
    // SAFETY: the driver has written the handle, which nobody else has yet.
    unsafe { call!(cuModuleUnload(*module => Handle)) };
    account.measure();
    OUT_OF_MEMORY
}

hooks! {
    3020 fn cuCtxCreate_v2(context: *mut Handle, flags: u32, device: c_int) |real, account| {
        create(account, context, || real(context, flags, device))
    }

    11040 fn cuCtxCreate_v3(context: *mut Handle, affinity: *mut c_void, count: c_int, flags: u32, device: c_int) |real, account| {
        create(account, context, || real(context, affinity, count, flags, device))
    }

    12050 fn cuCtxCreate_v4(context: *mut Handle, details: *mut c_void, flags: u32, device: c_int) |real, account| {
        create(account, context, || real(context, details, flags, device))
    }

    4000 fn cuCtxDestroy_v2(context: Handle) |real, account| {
        let status = real(context);
        if status == OK {
            ended(account, context);
        }
        status
    }

    7000 fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int) |real, account| {
        let own_before = account.own();
        let status = real(context, device);
        let is_new = status == OK && account.holdings.with(|holdings| {
            let is_new = holdings.primary_contexts.iter().all(|(owner, _)| *owner != device);
            holdings.primary_contexts.extend(is_new.then_some((device, *context)));
            is_new
        });
        if !is_new || context_fits(account, own_before) {
            return status;
        }
        call!(cuDevicePrimaryCtxRelease_v2(device => c_int));
        after_letting_go(account, device, OUT_OF_MEMORY)
    }

    7000 fn cuDevicePrimaryCtxRelease(device: c_int) |real, account| { after_letting_go(account, device, real(device)) }
    11000 fn cuDevicePrimaryCtxRelease_v2(device: c_int) |real, account| { after_letting_go(account, device, real(device)) }
    7000 fn cuDevicePrimaryCtxReset(device: c_int) |real, account| { after_letting_go(account, device, real(device)) }
    11000 fn cuDevicePrimaryCtxReset_v2(device: c_int) |real, account| { after_letting_go(account, device, real(device)) }

    2000 fn cuModuleLoad(module: *mut Handle, file: *const c_void) |real, account| {
        load(account, module, || real(module, file))
    }

    2000 fn cuModuleLoadData(module: *mut Handle, image: *const c_void) |real, account| {
        load(account, module, || real(module, image))
    }

    2010 fn cuModuleLoadDataEx(
        module: *mut Handle, image: *const c_void, count: u32, options: *mut c_void, values: *mut c_void
    ) |real, account| {
        load(account, module, || real(module, image, count, options, values))
    }

    2000 fn cuModuleLoadFatBinary(module: *mut Handle, image: *const c_void) |real, account| {
        load(account, module, || real(module, image))
    }
}

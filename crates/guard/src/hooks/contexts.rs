//! Contexts and their limits. A context's size shows only in NVML, so it is made, measured, and
//! undone if it does not fit.

use core::ffi::c_int;

use super::export::hooks;
use crate::abi::{self, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Device, Handle, Opaque, Status};
use crate::account::Account;
use crate::books::Context;
use crate::capture::in_relaxed_mode;
use crate::driver;
use crate::process::Process;

hooks! {
    3020 fn cuCtxCreate_v2(context: *mut Handle, flags: u32, device: Device) => create(context, device);
    11040 fn cuCtxCreate_v3(context: *mut Handle, affinity: Opaque, count: c_int, flags: u32, device: Device)
        => create(context, device);
    12050 fn cuCtxCreate_v4(context: *mut Handle, details: Opaque, flags: u32, device: Device) => create(context, device);
    3020 fn cuGLCtxCreate_v2(context: *mut Handle, flags: u32, device: Device) => create(context, device);
    3020 fn cuVDPAUCtxCreate_v2(context: *mut Handle, flags: u32, device: Device, video: u32, resolver: Opaque)
        => create(context, device);
    2000 fn cuCtxDestroy(context: Handle) => destroy(context);
    4000 fn cuCtxDestroy_v2(context: Handle) => destroy(context);
    2000 fn cuCtxDetach(context: Handle) => destroy(context);

    7000 fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: Device) => retain_primary(context, device);
    7000 fn cuDevicePrimaryCtxRelease(device: Device) => release_primary(device);
    11000 fn cuDevicePrimaryCtxRelease_v2(device: Device) => release_primary(device);
    7000 fn cuDevicePrimaryCtxReset(device: Device) => release_primary(device);
    11000 fn cuDevicePrimaryCtxReset_v2(device: Device) => release_primary(device);

    12040 fn cuGreenCtxCreate(context: *mut Handle, resources: Opaque, device: Device, flags: u32)
        => create_green(context, device);
    12040 fn cuGreenCtxDestroy(context: Handle) => destroy_green();

    3010 fn cuCtxSetLimit(limit: c_int, value: u64) => set_limit(limit, value);
}

/// These limits are of caches and shared memory, which take nothing of the card's memory.
const LIMITS_OF_CACHES: core::ops::RangeInclusive<c_int> =
    abi::CU_LIMIT_MAX_L2_FETCH_GRANULARITY..=abi::CU_LIMIT_CIG_SHMEM_FALLBACK_ENABLED;

/// Enters and measures a context, unless it is a primary one that has only been retained again.
fn note_context(account: &Account, context: Context) {
    let is_new = account.holdings.with_books(|books| {
        let is_new = !books.has_context(context.handle);
        if is_new {
            books.contexts.push(context);
        }
        is_new
    });
    if is_new {
        account.meter.measure_contexts();
    }
}

fn note_context_ended(account: &Account, context: Handle) {
    let holdings = account.holdings;
    holdings.with_books(|books| holdings.release(books.remove_context(context)));
    account.meter.measure_contexts();
}

/// Makes a context by `call`, which writes its handle.
unsafe fn make_context(
    account: &Account,
    handle: *mut Handle,
    primary_of: Option<Device>,
    call: impl Fn() -> Status,
    undo: impl FnOnce(),
) -> Status {
    let make = || {
        let status = call();
        if status == CUDA_SUCCESS {
            // SAFETY: the driver has written the handle.
            let handle = unsafe { *handle };
            note_context(account, Context { handle, primary_of });
        }
        status
    };
    account.make_or_undo("a CUDA context", make, undo)
}

unsafe fn create(
    process: &Process,
    context: *mut Handle,
    device: Device,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: `undo` runs after the driver has written the handle, which the program does not have yet.
    unsafe {
        let undo = || _ = destroy(process, *context, || driver::cuCtxDestroy_v2(*context));
        make_context(process.account_of(device), context, None, call, undo)
    }
}

fn destroy(process: &Process, context: Handle, call: impl FnOnce() -> Status) -> Status {
    let account = process.account_with(|books| books.has_context(context));
    let status = call();
    if status == CUDA_SUCCESS {
        note_context_ended(account, context);
    }
    status
}

unsafe fn retain_primary(
    process: &Process,
    context: *mut Handle,
    device: Device,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: it drops the reference that `call` took.
    let release = || unsafe { driver::cuDevicePrimaryCtxRelease_v2(device) };
    let undo = || _ = release_primary(process, device, release);
    // SAFETY: the program's pointer, passed on.
    unsafe {
        make_context(
            process.account_of(device),
            context,
            Some(device),
            call,
            undo,
        )
    }
}

fn release_primary(process: &Process, device: Device, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    note_ended_primaries(process.account_of(device));
    status
}

/// A primary context ends at a reset or at its last release, and only the driver counts those.
fn note_ended_primaries(account: &Account) {
    for context in account.holdings.with_books(|books| books.contexts.clone()) {
        if context
            .primary_of
            .is_some_and(|device| !has_primary(device))
        {
            note_context_ended(account, context.handle);
        }
    }
}

/// True also if the driver will not say, so that the context's memory stays counted.
fn has_primary(device: Device) -> bool {
    let (mut flags, mut active) = (0, 1);
    // SAFETY: it writes two integers.
    unsafe { driver::cuDevicePrimaryCtxGetState(device, &mut flags, &mut active) };
    active != 0
}

/// A green context is a part of its device's primary context, and retains that.
unsafe fn create_green(
    process: &Process,
    context: *mut Handle,
    device: Device,
    call: impl Fn() -> Status,
) -> Status {
    let account = process.account_of(device);
    let make = || {
        let status = call();
        account.meter.measure();
        status
    };
    // SAFETY: the driver has written the handle by then, and the program does not have it yet.
    let destroy = || unsafe { driver::cuGreenCtxDestroy(*context) };
    account.make_or_undo("a green context", make, || {
        destroy_green(process, destroy);
    })
}

/// Green contexts are not in the books, so every card is measured.
fn destroy_green(process: &Process, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    for account in &process.accounts {
        note_ended_primaries(account);
        account.meter.measure_contexts();
    }
    status
}

/// How many threads the current card can run at once. The driver reserves a stack for each.
fn resident_threads() -> u64 {
    let Some(device) = driver::current_device() else {
        return 0;
    };
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: it writes one integer.
        unsafe { driver::cuDeviceGetAttribute(&mut value, attribute, device) };
        u64::from(value)
    };
    attribute(abi::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        * attribute(abi::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
}

/// Growth that can be worked out is refused before the driver takes it from a neighbour.
fn set_limit(process: &Process, limit: c_int, value: u64, call: impl Fn() -> Status) -> Status {
    let mut old = value;
    if !LIMITS_OF_CACHES.contains(&limit) {
        // SAFETY: it writes one size.
        in_relaxed_mode(|| unsafe { driver::cuCtxGetLimit(&mut old, limit) });
    }
    if old == value {
        return call();
    }
    let copies = match limit {
        abi::CU_LIMIT_STACK_SIZE => resident_threads(),
        abi::CU_LIMIT_PRINTF_FIFO_SIZE | abi::CU_LIMIT_MALLOC_HEAP_SIZE => 1,
        _ => 0,
    };
    let account = process.current_account();
    let growth = value.saturating_sub(old).saturating_mul(copies);
    if growth > 0 {
        if !account.reserve(growth) {
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        // That was only to see whether it fits. What the driver really takes is measured below.
        account.holdings.release(growth);
    }
    let set = || {
        let status = call();
        account.meter.measure();
        status
    };
    // SAFETY: it takes two numbers.
    let restore = || _ = unsafe { driver::cuCtxSetLimit(limit, old) };
    account.make_or_undo("a context's reserve", set, restore)
}

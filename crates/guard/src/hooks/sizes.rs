//! Reports each card's share as its size. Some frameworks go by the total and some by what is free,
//! through CUDA or through NVML, so all four calls must agree.

use super::export::hooks;
use crate::abi::{CUDA_SUCCESS, Device, Handle, NVML_SUCCESS, NvmlMemory, NvmlMemoryV2, Status};
use crate::driver::{self, CardMemory};
use crate::process::Process;
use crate::share::Share;

hooks! {
    3020 fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) => report_free_and_total(free, total);
    3020 fn cuDeviceTotalMem_v2(total: *mut u64, device: Device) => report_total(total, device);
    0 fn nvmlDeviceGetMemoryInfo(device: Handle, memory: *mut NvmlMemory) => report_in_nvml(device, memory);
    0 fn nvmlDeviceGetMemoryInfo_v2(device: Handle, memory: *mut NvmlMemoryV2) => report_in_nvml_v2(device, memory);
}

/// The card as the job is to see it. Neither figure is more than the real card's.
fn within_share(share: &Share, real: CardMemory) -> NvmlMemory {
    let total = real.total.min(share.step_limit);
    let free = real.free.min(share.room().unwrap_or(0));
    NvmlMemory {
        total,
        free,
        used: total.saturating_sub(free),
    }
}

/// It makes its own call, as it needs both figures and the program may pass null for either.
unsafe fn report_free_and_total(
    process: &Process,
    free: *mut u64,
    total: *mut u64,
    _programs_call: impl Fn() -> Status,
) -> Status {
    let real = match driver::current_card_memory() {
        Ok(real) => real,
        Err(status) => return status,
    };
    let account = process.current_account();
    account.meter.before_reporting(real.free);
    let shown = within_share(account.share(), real);
    for (place, bytes) in [(free, shown.free), (total, shown.total)] {
        // SAFETY: the program's pointer, which is null or valid.
        if let Some(place) = unsafe { place.as_mut() } {
            *place = bytes;
        }
    }
    CUDA_SUCCESS
}

unsafe fn report_total(
    process: &Process,
    total: *mut u64,
    device: Device,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status == CUDA_SUCCESS {
        let limit = process.account_of(device).share().step_limit;
        // SAFETY: the driver has just written it.
        unsafe { *total = (*total).min(limit) };
    }
    status
}

/// `None` for a card on which the job has no share. NVML shows those too, and they keep their size.
///
/// # Safety
/// `device` is a handle from NVML.
unsafe fn as_nvml_shows(
    process: &Process,
    device: Handle,
    free: u64,
    total: u64,
) -> Option<NvmlMemory> {
    let mut shares = process.accounts.iter().map(|account| account.share());
    // SAFETY: the caller's promise.
    let share = shares.find(|share| unsafe { share.card.is_nvml_device(device) })?;
    share.slot.clear_dead_slots();
    Some(within_share(share, CardMemory { free, total }))
}

unsafe fn report_in_nvml(
    process: &Process,
    device: Handle,
    memory: *mut NvmlMemory,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status != NVML_SUCCESS {
        return status;
    }
    // SAFETY: NVML has just accepted the handle and written the record.
    unsafe {
        let memory = &mut *memory;
        if let Some(shown) = as_nvml_shows(process, device, memory.free, memory.total) {
            *memory = shown;
        }
    }
    status
}

unsafe fn report_in_nvml_v2(
    process: &Process,
    device: Handle,
    memory: *mut NvmlMemoryV2,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status != NVML_SUCCESS {
        return status;
    }
    // SAFETY: NVML has just accepted the handle and written the record.
    unsafe {
        let memory = &mut *memory;
        if let Some(shown) = as_nvml_shows(process, device, memory.free, memory.total) {
            memory.total = shown.total;
            memory.reserved = 0;
            memory.free = shown.free;
            memory.used = shown.used;
        }
    }
    status
}

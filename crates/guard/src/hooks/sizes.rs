//! The size of the card. Some frameworks go by the total and some by what is free, through
//! CUDA or through NVML, so all four answers tell one story.

use core::ffi::c_int;

use super::hooks;
use crate::account::Account;
use crate::driver::{Handle, OK};
use crate::nvml;

/// `nvmlMemory_t`.
#[repr(C)]
struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

fn as_share(account: &Account, total: u64, free: u64) -> Memory {
    let total = total.min(account.limit());
    let free = free.min(account.free());
    Memory {
        total,
        free,
        used: total.saturating_sub(free),
    }
}

/// NVML shows every card, and the others are none of our business.
unsafe fn is_ours(account: &Account, device: Handle) -> bool {
    // SAFETY: NVML has just accepted the handle.
    account
        .card
        .as_ref()
        .is_none_or(|uuid| unsafe { nvml::has_uuid(device, uuid) })
}

hooks! {
    3020 fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) |real, account| {
        let (mut real_free, mut real_total) = (0, 0);
        let status = real(&raw mut real_free, &raw mut real_total);
        if status == OK {
            account.measure();
            let share = as_share(account, real_total, real_free);
            for (answer, bytes) in [(free, share.free), (total, share.total)] {
                answer.as_mut().into_iter().for_each(|answer| *answer = bytes);
            }
        }
        status
    }

    3020 fn cuDeviceTotalMem_v2(total: *mut u64, device: c_int) |real, account| {
        let status = real(total, device);
        if status == OK {
            *total = (*total).min(account.limit());
        }
        status
    }

    0 fn nvmlDeviceGetMemoryInfo(device: Handle, memory: *mut Memory) |real, account| {
        let status = real(device, memory);
        if status == OK && is_ours(account, device) {
            *memory = as_share(account, (*memory).total, (*memory).free);
        }
        status
    }

    0 fn nvmlDeviceGetMemoryInfo_v2(device: Handle, memory: *mut MemoryV2) |real, account| {
        let status = real(device, memory);
        if status == OK && is_ours(account, device) {
            let Memory { total, free, used } = as_share(account, (*memory).total, (*memory).free);
            *memory = MemoryV2 { version: (*memory).version, total, reserved: 0, free, used };
        }
        status
    }
}

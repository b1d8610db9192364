//! Asks NVML what this process really holds, which includes what no hook sees.

use alloc::vec;
use core::ffi::CStr;

use crate::abi::{
    Handle, NVML_DEVICE_UUID_V2_BUFFER_SIZE, NVML_ERROR_INSUFFICIENT_SIZE, NVML_SUCCESS,
    NVML_VALUE_NOT_AVAILABLE, NvmlProcess,
};
use crate::driver;

/// Opens a session that is never shut down. NVML counts its sessions, so a program's own
/// `nvmlShutdown` leaves this one open.
pub fn start() -> bool {
    // SAFETY: it takes no arguments.
    driver::load_nvml() && unsafe { driver::nvmlInit_v2() } == NVML_SUCCESS
}

/// This process's bytes on the card with that UUID, or on all cards. `None` if NVML does not list
/// the process, as in a container with process ids of its own.
pub fn own_bytes(uuid: Option<&CStr>) -> Option<u64> {
    match uuid {
        Some(uuid) => own_bytes_on(device_with_uuid(uuid)?),
        None => all_devices()
            .filter_map(own_bytes_on)
            .reduce(u64::saturating_add),
    }
}

/// A handle that NVML has given out.
#[derive(Clone, Copy)]
struct NvmlDevice(Handle);

fn device_with_uuid(uuid: &CStr) -> Option<NvmlDevice> {
    let mut device = 0;
    // SAFETY: it reads a C string and writes one handle.
    let status = unsafe { driver::nvmlDeviceGetHandleByUUID(uuid.as_ptr(), &mut device) };
    (status == NVML_SUCCESS).then_some(NvmlDevice(device))
}

fn all_devices() -> impl Iterator<Item = NvmlDevice> {
    let mut count = 0;
    // SAFETY: it writes one integer.
    unsafe { driver::nvmlDeviceGetCount_v2(&mut count) };
    (0..count).filter_map(|index| {
        let mut device = 0;
        // SAFETY: it writes one handle.
        let status = unsafe { driver::nvmlDeviceGetHandleByIndex_v2(index, &mut device) };
        (status == NVML_SUCCESS).then_some(NvmlDevice(device))
    })
}

/// It uses the `_v2` listing, as the `_v3` one has a longer record in drivers 535.43 to 535.98.
fn own_bytes_on(device: NvmlDevice) -> Option<u64> {
    let own_pid = rustix::process::getpid().as_raw_pid() as u32;
    let mut capacity = 128;
    loop {
        let mut processes = vec![NvmlProcess::default(); capacity as usize];
        let mut count = capacity;
        // SAFETY: NVML writes at most `count` records.
        let status = unsafe {
            driver::nvmlDeviceGetComputeRunningProcesses_v2(
                device.0,
                &mut count,
                processes.as_mut_ptr(),
            )
        };
        match status {
            NVML_SUCCESS => {
                let has_figure = |bytes| bytes != NVML_VALUE_NOT_AVAILABLE as u64;
                let mut listed = processes.iter().take(count as usize);
                let own =
                    listed.find(|process| process.pid == own_pid && has_figure(process.bytes));
                return own.map(|process| process.bytes);
            }
            // More processes may start before the next try.
            NVML_ERROR_INSUFFICIENT_SIZE if count > capacity => capacity = count * 2,
            _ => return None,
        }
    }
}

/// # Safety
/// `device` is a handle from NVML.
pub unsafe fn has_uuid(device: Handle, uuid: &CStr) -> bool {
    let mut text = [0u8; NVML_DEVICE_UUID_V2_BUFFER_SIZE as usize];
    // SAFETY: NVML writes a string within the length given.
    let status = unsafe { driver::nvmlDeviceGetUUID(device, text.as_mut_ptr(), text.len() as u32) };
    status == NVML_SUCCESS && CStr::from_bytes_until_nul(&text) == Ok(uuid)
}

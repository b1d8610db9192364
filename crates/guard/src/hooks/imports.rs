//! Memory that is shared between processes, cards or APIs. It is charged to the process that made
//! it, so an import adds only overhead. A multicast binding can keep memory after its owner has
//! released it, which NVML then shows as overhead too.

use core::ffi::c_int;

use super::export::hooks;
use super::overhead::{may_grow, may_shrink};
use crate::abi::{Device, Handle, IpcHandle, Opaque};

hooks! {
    4010 fn cuIpcOpenMemHandle(pointer: Opaque, handle: IpcHandle, flags: u32) => may_grow();
    11000 fn cuIpcOpenMemHandle_v2(pointer: Opaque, handle: IpcHandle, flags: u32) => may_grow();
    4010 fn cuIpcCloseMemHandle(pointer: Handle) => may_shrink();
    10020 fn cuMemImportFromShareableHandle(handle: Opaque, shared: Opaque, handle_type: c_int) => may_grow();
    11020 fn cuMemPoolImportPointer(pointer: Opaque, mem_pool: Handle, shared: Opaque) => may_grow();
    10000 fn cuImportExternalMemory(memory: Opaque, details: Opaque) => may_grow();
    10000 fn cuDestroyExternalMemory(memory: Handle) => may_shrink();

    12010 fn cuMulticastCreate(group: Opaque, details: Opaque) => may_grow();
    12010 fn cuMulticastBindMem(group: Handle, at: u64, memory: Handle, from: u64, bytes: u64, flags: u64) => may_grow();
    13010 fn cuMulticastBindMem_v2(group: Handle, device: Device, at: u64, memory: Handle, from: u64, bytes: u64, flags: u64) => may_grow();
    12010 fn cuMulticastBindAddr(group: Handle, at: u64, pointer: Handle, bytes: u64, flags: u64) => may_grow();
    13010 fn cuMulticastBindAddr_v2(group: Handle, device: Device, at: u64, pointer: Handle, bytes: u64, flags: u64) => may_grow();
    12010 fn cuMulticastUnbind(group: Handle, device: Device, at: u64, bytes: u64) => may_shrink();
}

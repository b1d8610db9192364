//! HSA's allocations, which are all of HIP's and of OpenCL's on an AMD card. They are booked as CUDA's are.

use core::ffi::c_int;

use super::export::hsa_hooks;
use super::linear;
use super::physical::{self, map, release, retain, unmap};
use crate::abi::{Handle, Opaque, Status};
use crate::books::Allocation;
use crate::books::charge::{Charge, MemoryKind, rounded_in_units_of};
use crate::driver::Api;
use crate::hsa_abi::Pool;
use crate::process::Process;

hsa_hooks! {
    fn hsa_amd_memory_pool_allocate(pool: Pool, bytes: u64, flags: u32, pointer: *mut Handle)
        => allocate(pool, bytes, pointer);
    fn hsa_memory_allocate(region: Pool, bytes: u64, pointer: *mut Handle) => allocate(region, bytes, pointer);
    fn hsa_amd_memory_pool_free(pointer: Handle) => free(pointer);
    fn hsa_memory_free(pointer: Handle) => free(pointer);

    fn hsa_amd_vmem_handle_create(pool: Pool, bytes: u64, kind: c_int, flags: u64, handle: *mut Handle)
        => create(pool, bytes, handle);
    fn hsa_amd_vmem_retain_alloc_handle(handle: *mut Handle, address: Opaque) => retain(handle);
    fn hsa_amd_vmem_handle_release(handle: Handle) => release(handle);
    fn hsa_amd_vmem_map(address: u64, bytes: u64, offset: u64, handle: Handle, flags: u64) => map(address, handle);
    fn hsa_amd_vmem_unmap(address: u64, bytes: u64) => unmap(address, bytes);
}

/// In the books, in place of a context: HSA's allocations end when its runtime shuts down.
pub const RUNTIME: Handle = Handle::MAX;
/// The runtime cuts small allocations from its blocks in whole pages.
const PAGE: u64 = 4096;

#[inline(always)]
unsafe fn allocate(
    process: &Process,
    pool: Pool,
    bytes: u64,
    pointer: *const Handle,
    call: impl Fn() -> Status,
) -> Status {
    let Some(account) = process.account_of_pool(pool) else {
        return call();
    };
    let bytes = rounded_in_units_of(PAGE, bytes);
    account.allocate(Api::Hsa, bytes, call, || {
        let allocation = Allocation {
            charge: Charge::of(MemoryKind::Device, bytes),
            context: RUNTIME,
        };
        // SAFETY: the runtime has written the pointer.
        linear::enter(account.holdings, unsafe { *pointer }, allocation);
    })
}

#[inline(always)]
fn free(process: &Process, pointer: Handle, call: impl Fn() -> Status) -> Status {
    linear::free_if_booked(process, pointer, &call).unwrap_or_else(call)
}

unsafe fn create(
    process: &Process,
    pool: Pool,
    bytes: u64,
    handle: *mut Handle,
    call: impl Fn() -> Status,
) -> Status {
    let Some(account) = process.account_of_pool(pool) else {
        return call();
    };
    let charge = Charge::of(MemoryKind::Device, bytes);
    // SAFETY: the program's pointer, passed on.
    unsafe { physical::create_on(account, Api::Hsa, charge, handle, call) }
}

//! Reports each AMD card's share as its size. HIP takes the total from the card's pool, once, and what
//! is free from its agent.

use core::ffi::c_int;

use super::export::hsa_hooks;
use crate::abi::{Opaque, Status};
use crate::hsa_abi::{
    Agent, HSA_AMD_AGENT_INFO_MEMORY_AVAIL, HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE,
    HSA_AMD_MEMORY_POOL_INFO_SIZE, HSA_REGION_INFO_ALLOC_MAX_SIZE, HSA_REGION_INFO_SIZE,
    HSA_STATUS_SUCCESS, Pool,
};
use crate::process::Process;

hsa_hooks! {
    fn hsa_agent_get_info(agent: Agent, attribute: c_int, value: Opaque) => report_free(agent, attribute, value);
    fn hsa_amd_memory_pool_get_info(pool: Pool, attribute: c_int, value: Opaque)
        => report_pool(pool, attribute, value);
    fn hsa_region_get_info(region: Pool, attribute: c_int, value: Opaque) => report_region(region, attribute, value);
}

unsafe fn report_free(
    process: &Process,
    agent: Agent,
    attribute: c_int,
    value: Opaque,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status == HSA_STATUS_SUCCESS
        && attribute == HSA_AMD_AGENT_INFO_MEMORY_AVAIL
        && let Some(account) = process.account_of_agent(agent)
    {
        // SAFETY: the runtime has just written this attribute, which has 64 bits.
        let free = unsafe { &mut *value.cast::<u64>() };
        account.meter.before_reporting(*free);
        *free = account.share().room().unwrap_or(0).min(*free);
    }
    status
}

/// # Safety
/// If `is_size`, the call writes 64 bits to `value`.
unsafe fn report_size(
    process: &Process,
    pool: Pool,
    is_size: bool,
    value: Opaque,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status == HSA_STATUS_SUCCESS
        && is_size
        && let Some(account) = process.account_of_pool(pool)
    {
        // SAFETY: the caller's promise.
        let size = unsafe { &mut *value.cast::<u64>() };
        *size = account.share().step_limit.min(*size);
    }
    status
}

unsafe fn report_pool(
    process: &Process,
    pool: Pool,
    attribute: c_int,
    value: Opaque,
    call: impl Fn() -> Status,
) -> Status {
    let is_size = matches!(
        attribute,
        HSA_AMD_MEMORY_POOL_INFO_SIZE | HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE
    );
    // SAFETY: both attributes are a `size_t`.
    unsafe { report_size(process, pool, is_size, value, call) }
}

unsafe fn report_region(
    process: &Process,
    region: Pool,
    attribute: c_int,
    value: Opaque,
    call: impl Fn() -> Status,
) -> Status {
    let is_size = matches!(
        attribute,
        HSA_REGION_INFO_SIZE | HSA_REGION_INFO_ALLOC_MAX_SIZE
    );
    // SAFETY: both attributes are a `size_t`.
    unsafe { report_size(process, region, is_size, value, call) }
}

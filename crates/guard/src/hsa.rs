//! Asks ROCm's runtime, HSA, about the cards that this process has.

use alloc::vec::Vec;
use core::ffi::c_int;

use crate::abi::Opaque;
use crate::driver;
use crate::hsa_abi::{
    Agent, HSA_AGENT_INFO_DEVICE, HSA_AMD_AGENT_INFO_BDFID, HSA_AMD_AGENT_INFO_DOMAIN,
    HSA_AMD_AGENT_INFO_MEMORY_AVAIL, HSA_AMD_MEMORY_POOL_INFO_SEGMENT, HSA_AMD_SEGMENT_GLOBAL,
    HSA_DEVICE_TYPE_GPU, HSA_STATUS_SUCCESS, HsaStatus, Pool,
};

/// A card, or a partition of one.
pub struct Gpu {
    pub agent: Agent,
    /// Its PCI domain and location, as KFD has them.
    pub place: (u32, u32),
    /// Those that are the card's memory, and not its compute units' own.
    pub pools: Vec<Pool>,
}

unsafe extern "C" fn add_to_list(handle: u64, list: Opaque) -> HsaStatus {
    // SAFETY: `collect` has passed its list.
    unsafe { &mut *list.cast::<Vec<u64>>() }.push(handle);
    HSA_STATUS_SUCCESS
}

/// `iterate` is given a callback and its argument.
fn collect(iterate: impl FnOnce(Opaque, Opaque) -> HsaStatus) -> Option<Vec<u64>> {
    let mut list = Vec::<u64>::new();
    let status = iterate(add_to_list as Opaque, (&raw mut list).cast());
    (status == HSA_STATUS_SUCCESS).then_some(list)
}

/// For an attribute of at most 64 bits. The machine is little-endian, so a shorter one is read right.
fn attribute_of(agent: Agent, attribute: c_int) -> Option<u64> {
    let mut value = 0u64;
    // SAFETY: the agent is the runtime's, and each attribute that is asked for fits.
    let status = unsafe { driver::hsa_agent_get_info(agent, attribute, (&raw mut value).cast()) };
    (status == HSA_STATUS_SUCCESS).then_some(value)
}

fn is_global(&pool: &Pool) -> bool {
    let (attribute, mut segment) = (HSA_AMD_MEMORY_POOL_INFO_SEGMENT, u32::MAX);
    // SAFETY: the pool is the runtime's, and the attribute has 32 bits.
    unsafe { driver::hsa_amd_memory_pool_get_info(pool, attribute, (&raw mut segment).cast()) };
    segment == HSA_AMD_SEGMENT_GLOBAL
}

fn as_gpu(agent: Agent) -> Option<Gpu> {
    let number = |attribute| attribute_of(agent, attribute).unwrap_or(0) as u32;
    if number(HSA_AGENT_INFO_DEVICE) != HSA_DEVICE_TYPE_GPU {
        return None;
    }
    // SAFETY: the callback takes a pool and that argument.
    let mut pools = collect(|callback, list| unsafe {
        driver::hsa_amd_agent_iterate_memory_pools(agent, callback, list)
    })?;
    pools.retain(is_global);
    let place = (
        number(HSA_AMD_AGENT_INFO_DOMAIN),
        number(HSA_AMD_AGENT_INFO_BDFID),
    );
    Some(Gpu {
        agent,
        place,
        pools,
    })
}

/// `None` while the runtime is not started.
pub fn gpus() -> Option<Vec<Gpu>> {
    // SAFETY: the callback takes an agent and that argument.
    let agents = collect(|callback, list| unsafe { driver::hsa_iterate_agents(callback, list) })?;
    Some(agents.into_iter().filter_map(as_gpu).collect())
}

/// The card's real free bytes. ROCm tells them from release 5.3.
pub fn free_bytes(agent: Agent) -> Option<u64> {
    attribute_of(agent, HSA_AMD_AGENT_INFO_MEMORY_AVAIL)
}

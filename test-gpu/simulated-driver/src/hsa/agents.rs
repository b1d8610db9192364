//! Agents, their pools, and what they say of themselves. Each card has the shape of an MI210.

use std::ffi::{c_int, c_void};

use super::{Answer, INVALID_ARGUMENT, api, put, with_runtime};
use crate::machine::{MACHINE, MIB, taking};

pub const COMPUTE_UNITS: u32 = 104;
pub const WAVES_PER_UNIT: u32 = 32;
pub const LANES: u32 = 64;
/// The last of a card's pools, which is its compute units' own memory.
pub const GROUP_POOL: u64 = 3;
const ISA: &str = "amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-";

type Callback = unsafe extern "C" fn(u64, *mut c_void) -> c_int;

/// With no lock held, as a callback asks about what it is given.
unsafe fn visit(
    handles: impl IntoIterator<Item = u64>,
    call: Callback,
    data: *mut c_void,
) -> Answer {
    // SAFETY: the caller's function and its argument.
    let mut statuses = handles
        .into_iter()
        .map(|handle| unsafe { call(handle, data) });
    statuses.find(|&status| status != 0).map_or(Ok(()), Err)
}

unsafe fn put_text(place: *mut c_void, text: &str) -> Answer {
    // SAFETY: each attribute has room for the text that it is given.
    unsafe { place.copy_from(format!("{text}\0").as_ptr().cast(), text.len() + 1) };
    Ok(())
}

/// A region has the first attributes of a pool, and 4 for its largest allocation, which is 16 in a pool.
unsafe fn pool_info(pool: u64, attribute: c_int, value: *mut c_void) -> Answer {
    with_runtime(|runtime| {
        let (gpu, number) = runtime.owner(pool)?;
        let is_group = gpu.is_some() && number == GROUP_POOL;
        let bytes = match gpu {
            _ if is_group => 64 << 10,
            Some(gpu) => runtime.gpus[gpu].gpu.memory_mib * MIB,
            None => 1 << 40,
        };
        // Coarse-grained, fine-grained, and the same for kernels' arguments.
        let flags = [4u32, 2, 3][number as usize - 1];
        // SAFETY: each attribute has the type that it is given.
        unsafe {
            match attribute {
                0 => put(value, if is_group { 3u32 } else { 0 }),
                1 => put(value, if is_group { 0 } else { flags }),
                2 | 4 | 16 => put(value, bytes),
                5 => put(value, !is_group),
                6 | 7 => put(value, 4096u64),
                17 => put(value, u32::from(gpu.is_some())),
                18 => put(value, 2 * MIB),
                _ => Err(INVALID_ARGUMENT),
            }
        }
    })
}

api! {
    fn hsa_iterate_agents(call: Callback, data: *mut c_void) {
        let (first, gpus) = with_runtime(|runtime| Ok((runtime.first_handle, runtime.gpus.len() as u64)))?;
        visit((0..=gpus).map(|number| first + 16 * number), call, data)
    }
    fn hsa_amd_agent_iterate_memory_pools(agent: u64, call: Callback, data: *mut c_void) {
        with_runtime(|runtime| runtime.owner(agent))?;
        visit(agent + 1..=agent + GROUP_POOL, call, data)
    }
    fn hsa_amd_memory_pool_get_info(pool: u64, attribute: c_int, value: *mut c_void) { pool_info(pool, attribute, value) }
    fn hsa_region_get_info(region: u64, attribute: c_int, value: *mut c_void) { pool_info(region, attribute, value) }
    fn hsa_agent_get_info(agent: u64, attribute: c_int, value: *mut c_void) {
        with_runtime(|runtime| {
            let Some(card) = runtime.owner(agent)?.0.map(|gpu| &runtime.gpus[gpu]) else {
                return if attribute == 17 { put(value, 0u32) } else { Err(INVALID_ARGUMENT) };
            };
            // An attribute that is not here is left as the caller has it, which for HIP is 0.
            match attribute {
                0 => put_text(value, "gfx90a"),
                4 => put(value, 0u32),
                6 => put(value, LANES),
                7 => put(value, [1024u16; 3]),
                8 => put(value, 1024u32),
                17 => put(value, 1u32),
                18 => put(value, [16u32 << 10, 8 << 20, 0, 0]),
                20 => put(value, [0u8; 128]),
                0xa002 | 0xa014 => put(value, COMPUTE_UNITS),
                0xa006 => put(value, card.gpu.location),
                0xa009 => put_text(value, &card.gpu.product),
                0xa00a => put(value, WAVES_PER_UNIT),
                0xa00b => put(value, 4u32),
                0xa00f => put(value, 0u32),
                0xa011 => put_text(value, &card.gpu.uuid()),
                0xa015 => put(value, taking(MACHINE.microseconds.memory_info, || card.free_bytes())),
                0xa016 => put(value, 25_000_000u64),
                0xa10a => put(value, 2u32),
                _ => Ok(()),
            }
        })
    }
    fn hsa_agent_iterate_isas(agent: u64, call: Callback, data: *mut c_void) { visit([1], call, data) }
    fn hsa_isa_get_info_alt(isa: u64, attribute: c_int, value: *mut c_void) {
        match attribute {
            0 => put(value, ISA.len() as u32 + 1),
            _ => put_text(value, ISA),
        }
    }
    // Whether it is accessible, by default; and by how many hops, none.
    fn hsa_amd_agent_memory_pool_get_info(agent: u64, pool: u64, attribute: c_int, value: *mut c_void) {
        put(value, u32::from(attribute == 0))
    }
    // Of the system's features, it has virtual memory management alone.
    fn hsa_system_get_info(attribute: c_int, value: *mut c_void) {
        match attribute {
            3 => put(value, 1_000_000_000u64),
            0x201..=0x205 => put(value, attribute == 0x205),
            _ => Ok(()),
        }
    }
}

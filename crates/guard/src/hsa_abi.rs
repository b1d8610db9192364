//! Every constant and type that the guard takes from hsa.h and hsa_ext_amd.h. `tests/test_with_real_hip.py`
//! checks them against the real headers, by the same rules as those of `abi.rs`.

use core::ffi::c_int;

/// `hsa_status_t`.
pub type HsaStatus = c_int;
/// `hsa_agent_t`: a card or a CPU. Like each of HSA's handles, it is a struct of one number, and is passed as that.
pub type Agent = u64;
/// `hsa_amd_memory_pool_t`: one kind of an agent's memory. The runtime gives its region the same handle.
pub type Pool = u64;

pub const HSA_STATUS_SUCCESS: HsaStatus = 0;
pub const HSA_STATUS_ERROR_OUT_OF_RESOURCES: HsaStatus = 0x1008;
pub const HSA_STATUS_ERROR_NOT_INITIALIZED: HsaStatus = 0x100b;

pub const HSA_AGENT_INFO_DEVICE: c_int = 17;
pub const HSA_AMD_AGENT_INFO_BDFID: c_int = 0xa006;
pub const HSA_AMD_AGENT_INFO_DOMAIN: c_int = 0xa00f;
pub const HSA_AMD_AGENT_INFO_MEMORY_AVAIL: c_int = 0xa015;
pub const HSA_DEVICE_TYPE_GPU: u32 = 1;

pub const HSA_AMD_MEMORY_POOL_INFO_SEGMENT: c_int = 0;
pub const HSA_AMD_MEMORY_POOL_INFO_SIZE: c_int = 2;
pub const HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE: c_int = 16;
pub const HSA_AMD_SEGMENT_GLOBAL: u32 = 0;

pub const HSA_REGION_INFO_SIZE: c_int = 2;
pub const HSA_REGION_INFO_ALLOC_MAX_SIZE: c_int = 4;

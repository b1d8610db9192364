//! Every layout and constant that the guard takes from cuda.h and nvml.h. They are declared by hand
//! so that building needs no CUDA toolkit.
//!
//! `tests/test_against_nvidias_headers.py` reads this file and has a C compiler assert each item
//! against the real headers. So a constant has NVIDIA's name, and the first word in backticks in
//! the comment of a type or a field is its name in C. A field that starts with `_` is never read.

use core::ffi::{c_int, c_void};

/// `CUresult`, or NVML's or HSA's status, which have the same size. In each, 0 is success.
pub type Status = c_int;
/// `CUdevice`: a card, as CUDA numbers them in this process.
pub type Device = c_int;
/// `CUdeviceptr`, or any of the driver's opaque handles.
pub type Handle = u64;
/// `void *`: a pointer that the guard only passes on.
pub type Opaque = *mut c_void;

pub const CUDA_SUCCESS: Status = 0;
pub const CUDA_ERROR_OUT_OF_MEMORY: Status = 2;
pub const CUDA_ERROR_NOT_INITIALIZED: Status = 3;
pub const CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: Status = 901;
pub const CUDA_ERROR_STREAM_CAPTURE_UNJOINED: Status = 904;

pub const NVML_SUCCESS: Status = 0;
pub const NVML_ERROR_INSUFFICIENT_SIZE: Status = 7;
pub const NVML_VALUE_NOT_AVAILABLE: i64 = -1;
pub const NVML_DEVICE_UUID_V2_BUFFER_SIZE: u32 = 96;

pub const CU_GET_PROC_ADDRESS_LEGACY_STREAM: u64 = 1;
pub const CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM: u64 = 2;

pub const CU_STREAM_PER_THREAD: Handle = 2;
pub const CU_STREAM_CAPTURE_MODE_RELAXED: c_int = 2;
pub const CU_STREAM_CAPTURE_STATUS_NONE: c_int = 0;

pub const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 16;
pub const CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: c_int = 39;

pub const CU_LIMIT_STACK_SIZE: c_int = 0;
pub const CU_LIMIT_PRINTF_FIFO_SIZE: c_int = 1;
pub const CU_LIMIT_MALLOC_HEAP_SIZE: c_int = 2;
pub const CU_LIMIT_MAX_L2_FETCH_GRANULARITY: c_int = 5;
pub const CU_LIMIT_CIG_SHMEM_FALLBACK_ENABLED: c_int = 9;

pub const CU_MEM_ALLOCATION_TYPE_MANAGED: u32 = 2;
pub const CU_MEM_LOCATION_TYPE_DEVICE: u32 = 1;
pub const CU_MEM_LOCATION_TYPE_HOST: u32 = 2;
pub const CU_MEM_LOCATION_TYPE_HOST_NUMA: u32 = 3;
pub const CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT: u32 = 4;
pub const CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: c_int = 5;
pub const CU_MEMPOOL_ATTR_USED_MEM_CURRENT: c_int = 7;

pub const CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT: c_int = 2;
pub const CU_GRAPH_NODE_TYPE_MEM_ALLOC: u32 = 10;
pub const CU_GRAPH_NODE_TYPE_MEM_FREE: u32 = 11;

pub const CUDA_ARRAY3D_LAYERED: u32 = 0x01;
pub const CUDA_ARRAY3D_CUBEMAP: u32 = 0x04;
pub const CUDA_ARRAY3D_SPARSE: u32 = 0x40;
pub const CUDA_ARRAY3D_DEFERRED_MAPPING: u32 = 0x80;

pub const CU_AD_FORMAT_UNSIGNED_INT8: u32 = 0x01;
pub const CU_AD_FORMAT_UNSIGNED_INT16: u32 = 0x02;
pub const CU_AD_FORMAT_UNSIGNED_INT32: u32 = 0x03;
pub const CU_AD_FORMAT_SIGNED_INT8: u32 = 0x08;
pub const CU_AD_FORMAT_SIGNED_INT16: u32 = 0x09;
pub const CU_AD_FORMAT_SIGNED_INT32: u32 = 0x0a;
pub const CU_AD_FORMAT_HALF: u32 = 0x10;
pub const CU_AD_FORMAT_FLOAT: u32 = 0x20;
pub const CU_AD_FORMAT_BC1_UNORM: u32 = 0x91;
pub const CU_AD_FORMAT_BC1_UNORM_SRGB: u32 = 0x92;
pub const CU_AD_FORMAT_BC4_UNORM: u32 = 0x97;
pub const CU_AD_FORMAT_BC4_SNORM: u32 = 0x98;
pub const CU_AD_FORMAT_UNORM_INT8X1: u32 = 0xc0;
pub const CU_AD_FORMAT_UNORM_INT8X4: u32 = 0xc2;
pub const CU_AD_FORMAT_UNORM_INT16X1: u32 = 0xc3;
pub const CU_AD_FORMAT_UNORM_INT16X4: u32 = 0xc5;
pub const CU_AD_FORMAT_SNORM_INT8X1: u32 = 0xc6;
pub const CU_AD_FORMAT_SNORM_INT8X4: u32 = 0xc8;
pub const CU_AD_FORMAT_SNORM_INT16X1: u32 = 0xc9;
pub const CU_AD_FORMAT_SNORM_INT16X4: u32 = 0xcb;

/// `CUuuid`.
#[repr(C)]
#[derive(Default)]
pub struct Uuid {
    /// `bytes`
    pub bytes: [u8; 16],
}

/// `CUipcMemHandle`, which is passed by value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct IpcHandle {
    _opaque: [u8; 64],
}

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ArrayDescriptor {
    /// `Width`
    pub width: u64,
    /// `Height`
    pub height: u64,
    /// `Format`
    pub format: u32,
    /// `NumChannels`
    pub channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array3dDescriptor {
    /// `Width`
    pub width: u64,
    /// `Height`
    pub height: u64,
    /// `Depth`
    pub depth: u64,
    /// `Format`
    pub format: u32,
    /// `NumChannels`
    pub channels: u32,
    /// `Flags`
    pub flags: u32,
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemLocation {
    /// `type`
    pub location_type: u32,
    /// `id`
    pub id: c_int,
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub struct AllocationProperties {
    /// `type`
    pub allocation_type: u32,
    _handle_types: u32,
    /// `location`
    pub location: MemLocation,
    _rest: [u64; 2],
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemPoolProperties {
    /// `allocType`
    pub allocation_type: u32,
    _handle_types: u32,
    /// `location`
    pub location: MemLocation,
    _rest: [u64; 9],
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocationNode {
    /// `poolProps`
    pub properties: MemPoolProperties,
    _access: [u64; 2],
    /// `bytesize`
    pub bytes: u64,
    /// `dptr`, which the driver writes.
    pub address: Handle,
}

/// `CUgraphNodeParams`.
#[repr(C)]
pub struct GraphNode {
    /// `type`
    pub node_type: u32,
    _reserved: [u32; 3],
    /// `alloc`, a member of the union that follows the type.
    pub allocation: AllocationNode,
    _rest: [u64; 15],
}

/// `CUgraphNodeParams` again, as it is for a node that frees memory.
#[repr(C)]
pub struct GraphFreeNode {
    _type_and_reserved: [u32; 4],
    /// `free.dptr`
    pub address: Handle,
    _rest: [u64; 29],
}

/// `nvmlMemory_t`.
#[repr(C)]
pub struct NvmlMemory {
    /// `total`
    pub total: u64,
    /// `free`
    pub free: u64,
    /// `used`
    pub used: u64,
}

/// `nvmlMemory_v2_t`.
#[repr(C)]
pub struct NvmlMemoryV2 {
    _version: u32,
    /// `total`
    pub total: u64,
    /// `reserved`
    pub reserved: u64,
    /// `free`
    pub free: u64,
    /// `used`
    pub used: u64,
}

/// `nvmlProcessInfo_v2_t`.
#[repr(C)]
#[derive(Clone, Default)]
pub struct NvmlProcess {
    /// `pid`
    pub pid: u32,
    /// `usedGpuMemory`
    pub bytes: u64,
    _instances: [u32; 2],
}

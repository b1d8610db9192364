//! The real driver's functions. The guard links to none of libcuda, NVML and HSA, as most processes in a
//! job never load them, so each function is looked up at its first call.
#![allow(non_snake_case)]

use alloc::ffi::CString;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::num::NonZeroUsize;
use core::{mem, ptr};

use once_cell::race::OnceNonZeroUsize;

use crate::abi::{
    CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Device, Handle,
    NvmlProcess, Opaque, Status, Uuid,
};
use crate::hsa_abi::{
    Agent, HSA_STATUS_ERROR_NOT_INITIALIZED, HSA_STATUS_ERROR_OUT_OF_RESOURCES, Pool,
};

/// Whose statuses a call gives. NVML's are CUDA's, as far as the guard gives any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Cuda,
    Hsa,
}

impl Api {
    pub const fn of(function: &CStr) -> Self {
        match function.to_bytes() {
            [b'h', b's', b'a', b'_', ..] => Self::Hsa,
            _ => Self::Cuda,
        }
    }

    pub const fn out_of_memory(self) -> Status {
        match self {
            Self::Cuda => CUDA_ERROR_OUT_OF_MEMORY,
            Self::Hsa => HSA_STATUS_ERROR_OUT_OF_RESOURCES,
        }
    }

    pub const fn not_initialized(self) -> Status {
        match self {
            Self::Cuda => CUDA_ERROR_NOT_INITIALIZED,
            Self::Hsa => HSA_STATUS_ERROR_NOT_INITIALIZED,
        }
    }
}

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Dlopen = unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void;

unsafe extern "C" {
    /// In preload.c: the C library's own `dlsym` or `dlopen`, or null.
    fn guard_find_in_libdl(name: *const c_char) -> *mut c_void;
}

/// An address that is looked for until it is found. It takes no lock, so a `fork` cannot leave it
/// locked; threads that race find the same address.
pub struct CachedAddress(OnceNonZeroUsize);

impl CachedAddress {
    pub const fn new() -> Self {
        Self(OnceNonZeroUsize::new())
    }

    #[inline(always)]
    pub fn get_or_find(&self, find: impl FnOnce() -> *mut c_void) -> *mut c_void {
        self.0
            .get_or_try_init(|| NonZeroUsize::try_from(find() as usize))
            .map_or(ptr::null_mut(), |address| address.get() as *mut c_void)
    }
}

/// The C library's `dlsym`, which ours in preload.c hides.
pub fn real_dlsym() -> Dlsym {
    unsafe extern "C" fn find_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        ptr::null_mut()
    }
    static DLSYM: CachedAddress = CachedAddress::new();
    // SAFETY: the address is null or the C library's dlsym.
    unsafe {
        let address = DLSYM.get_or_find(|| guard_find_in_libdl(c"dlsym".as_ptr()));
        mem::transmute::<*mut c_void, Option<Dlsym>>(address).unwrap_or(find_nothing)
    }
}

/// Each library's handle, which is never closed.
static CUDA: CachedAddress = CachedAddress::new();
static NVML: CachedAddress = CachedAddress::new();
static HSA: CachedAddress = CachedAddress::new();
const NVML_SONAME: &CStr = c"libnvidia-ml.so.1";
const IF_LOADED: c_int = libc::RTLD_LAZY | libc::RTLD_NOLOAD;

/// Null if `dlopen` fails with these flags.
fn open(library: &CStr, flags: c_int) -> *mut c_void {
    // SAFETY: the address is null or the C library's dlopen, and the name is a C string.
    unsafe {
        let address = guard_find_in_libdl(c"dlopen".as_ptr());
        match mem::transmute::<*mut c_void, Option<Dlopen>>(address) {
            Some(dlopen) => dlopen(library.as_ptr(), flags),
            None => ptr::null_mut(),
        }
    }
}

/// By the start of its file's name, as Python's packages bring copies of their own under other sonames.
fn open_loaded_hsa() -> *mut c_void {
    unsafe extern "C" fn look_at(
        loaded: *mut libc::dl_phdr_info,
        _: usize,
        found: Opaque,
    ) -> c_int {
        // SAFETY: the loader gives a record with a C string, and the argument below.
        let (path, found) = unsafe {
            (
                CStr::from_ptr((*loaded).dlpi_name),
                &mut *found.cast::<Option<CString>>(),
            )
        };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        if file.is_some_and(|file| file.starts_with(b"libhsa-runtime64")) {
            *found = Some(path.into());
        }
        found.is_some().into()
    }
    let mut found: Option<CString> = None;
    // SAFETY: the callback takes that argument.
    unsafe { libc::dl_iterate_phdr(Some(look_at), (&raw mut found).cast()) };
    found.map_or(ptr::null_mut(), |path| open(&path, IF_LOADED))
}

/// Loads NVML, which a CUDA program need not have done. False if the node has none.
pub fn load_nvml() -> bool {
    !NVML
        .get_or_find(|| open(NVML_SONAME, libc::RTLD_LAZY))
        .is_null()
}

/// The driver's own function of that name. Null if it has none, or its library is not loaded.
#[cold]
pub fn find(function: &CStr) -> *mut c_void {
    let handle = match Api::of(function) {
        Api::Hsa => HSA.get_or_find(open_loaded_hsa),
        _ if function.to_bytes().starts_with(b"nvml") => {
            NVML.get_or_find(|| open(NVML_SONAME, IF_LOADED))
        }
        Api::Cuda => CUDA.get_or_find(|| open(c"libcuda.so.1", IF_LOADED)),
    };
    let handle = match (handle.is_null(), Api::of(function)) {
        (false, _) => handle,
        // A program that is linked to HSA under yet another name must still run.
        (true, Api::Hsa) => libc::RTLD_NEXT,
        (true, Api::Cuda) => return ptr::null_mut(),
    };
    // SAFETY: a handle for dlsym, and a C string. As a tail call it would search after our caller.
    core::hint::black_box(unsafe { real_dlsym()(handle, function.as_ptr()) })
}

/// For [`c_name!`], which adds the final NUL.
pub const fn c_string(with_nul: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(with_nul.as_bytes()) {
        Ok(name) => name,
        Err(_) => unreachable!(),
    }
}

/// An identifier as a C string.
macro_rules! c_name {
    ($name:ident) => {
        const { $crate::driver::c_string(concat!(stringify!($name), "\0")) }
    };
}
pub(crate) use c_name;

/// Declares the driver's functions that the guard calls for itself. Each line starts with the CUDA
/// version that introduced that form, by which the tests find its prototype, or 0 for NVML and HSA.
macro_rules! driver_functions {
    ($($since:literal fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// A function that the driver lacks fails, as any does before `cuInit`.
        ///
        /// # Safety
        /// The arguments are valid for the driver's function of this name.
        #[inline(always)]
        pub unsafe fn $name($($argument: $type),*) -> Status {
            type Real = unsafe extern "C" fn($($type),*) -> Status;
            static REAL: CachedAddress = CachedAddress::new();
            let address = REAL.get_or_find(|| find(c_name!($name)));
            // SAFETY: the caller's promise, and the signature is that of the vendor's header.
            unsafe {
                match mem::transmute::<*mut c_void, Option<Real>>(address) {
                    Some(real) => real($($argument),*),
                    None => const { Api::of(c_name!($name)).not_initialized() },
                }
            }
        }
    )*};
}

driver_functions! {
    11030 fn cuGetProcAddress(name: *const c_char, found: *mut Opaque, version: c_int, flags: u64);

    2000 fn cuDeviceGetCount(count: *mut c_int);
    2000 fn cuDeviceGet(device: *mut Device, ordinal: c_int);
    11040 fn cuDeviceGetUuid_v2(uuid: *mut Uuid, device: Device);
    2000 fn cuDeviceGetAttribute(value: *mut u32, attribute: c_int, device: Device);
    3020 fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64);

    4000 fn cuCtxGetCurrent(context: *mut Handle);
    2000 fn cuCtxGetDevice(device: *mut Device);
    3010 fn cuCtxGetLimit(value: *mut u64, limit: c_int);
    3010 fn cuCtxSetLimit(limit: c_int, value: u64);
    2000 fn cuCtxSynchronize();
    4000 fn cuCtxDestroy_v2(context: Handle);
    7000 fn cuDevicePrimaryCtxGetState(device: Device, flags: *mut u32, active: *mut c_int);
    11000 fn cuDevicePrimaryCtxRelease_v2(device: Device);
    12040 fn cuGreenCtxDestroy(context: Handle);

    2000 fn cuModuleUnload(module: Handle);
    12000 fn cuLibraryUnload(library: Handle);

    11020 fn cuDeviceGetMemPool(mem_pool: *mut Handle, device: Device);
    11020 fn cuMemPoolGetAttribute(mem_pool: Handle, attribute: c_int, value: Opaque);
    11020 fn cuMemPoolTrimTo(mem_pool: Handle, keep: u64);
    11020 fn cuMemFreeAsync(pointer: Handle, stream: Handle);

    11040 fn cuDeviceGetGraphMemAttribute(device: Device, attribute: c_int, value: Opaque);
    10000 fn cuGraphExecDestroy(executable: Handle);
    10010 fn cuThreadExchangeStreamCaptureMode(mode: *mut c_int);
    11030 fn cuStreamGetCaptureInfo_v2(
        stream: Handle, state: *mut c_int, id: Opaque, graph: *mut Handle, nodes: Opaque, count: Opaque
    );

    0 fn nvmlInit_v2();
    0 fn nvmlDeviceGetCount_v2(count: *mut u32);
    0 fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: *mut Handle);
    0 fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: *mut Handle);
    0 fn nvmlDeviceGetUUID(device: Handle, text: *mut u8, length: u32);
    0 fn nvmlDeviceGetComputeRunningProcesses_v2(device: Handle, count: *mut u32, processes: *mut NvmlProcess);

    0 fn hsa_iterate_agents(callback: Opaque, argument: Opaque);
    0 fn hsa_agent_get_info(agent: Agent, attribute: c_int, value: Opaque);
    0 fn hsa_amd_agent_iterate_memory_pools(agent: Agent, callback: Opaque, argument: Opaque);
    0 fn hsa_amd_memory_pool_get_info(pool: Pool, attribute: c_int, value: Opaque);
}

/// The calling thread's context, or 0.
#[inline(always)]
pub fn current_context() -> Handle {
    let mut context = 0;
    // SAFETY: it writes one handle.
    unsafe { cuCtxGetCurrent(&mut context) };
    context
}

/// The device of the calling thread's context.
pub fn current_device() -> Option<Device> {
    let mut device = 0;
    // SAFETY: it writes one integer.
    (unsafe { cuCtxGetDevice(&mut device) } == CUDA_SUCCESS).then_some(device)
}

/// A card's real bytes, whatever the share.
#[derive(Clone, Copy)]
pub struct CardMemory {
    pub free: u64,
    pub total: u64,
}

/// Of the card of the calling thread's context.
pub fn current_card_memory() -> Result<CardMemory, Status> {
    let (mut free, mut total) = (0, 0);
    // SAFETY: it writes two sizes.
    match unsafe { cuMemGetInfo_v2(&mut free, &mut total) } {
        CUDA_SUCCESS => Ok(CardMemory { free, total }),
        error => Err(error),
    }
}

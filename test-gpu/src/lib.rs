//! Calls CUDA, NVML and HSA by name, through each of the ways in which programs find their functions.
//! It needs none of the vendors' headers, so every argument is passed as a `u64`.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};

/// What the first member of an `nvmlMemory_v2_t` must hold: the structure's size, and its version.
pub const MEMORY_V2: u64 = 40 | 2 << 24;
/// Of `CUdriverProcAddress_flags`: which stream the null stream stands for.
pub const DEFAULT_STREAM: u64 = 0;
pub const PER_THREAD_STREAM: u64 = 2;
const CUDA_11_3: u64 = 11030;
const CUDA_12_0: u64 = 12000;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
/// Every argument that we pass is an integer or a pointer, and extra ones do no harm.
pub type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64) -> c_int;

/// How a program finds the driver's functions.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// `dlsym` of each exported name, as ctypes does.
    Dlsym,
    /// `cuGetProcAddress_v2`, as the CUDA runtime does, with this stream flag.
    Resolver(u64),
    /// The resolver of CUDA 11.
    OldResolver,
    /// The C library's own `dlsym`, which no preloaded library sees.
    Bypass,
}

pub struct Driver {
    route: Route,
    /// The functions that have been looked up.
    found: HashMap<&'static str, Function>,
}

/// The C library's own `dlsym`. Asking for it by version gets past a preloaded one.
fn dlsym_of_libc() -> Dlsym {
    let by_version = |version: &CStr| {
        // SAFETY: C strings; the result is null, or a version of dlsym, which has its signature.
        unsafe {
            let libc = libc::dlopen(c"libdl.so.2".as_ptr(), libc::RTLD_LAZY);
            let found = libc::dlvsym(libc, c"dlsym".as_ptr(), version.as_ptr());
            std::mem::transmute::<*mut c_void, Option<Dlsym>>(found)
        }
    };
    let versions = [c"GLIBC_2.34", c"GLIBC_2.17", c"GLIBC_2.2.5"];
    versions
        .into_iter()
        .find_map(by_version)
        .unwrap_or(libc::dlsym)
}

/// A function that `library` exports.
fn exported(library: &CStr, name: &str, route: Route) -> Function {
    let dlsym = match route {
        Route::Bypass => dlsym_of_libc(),
        _ => libc::dlsym,
    };
    // SAFETY: C strings, and a handle that is not null.
    let found = unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "cannot load {library:?}");
        dlsym(handle, CString::new(name).unwrap().as_ptr())
    };
    as_function(found, name)
}

/// Asks either version of `cuGetProcAddress` for a function, by its name without a suffix.
fn resolve(resolver: Function, base_name: &str, cuda_version: u64, stream_flag: u64) -> Function {
    let name = CString::new(base_name).unwrap();
    let (mut found, mut query_result) = (std::ptr::null_mut(), 0);
    // SAFETY: the arguments of cuGetProcAddress_v2. The older version ignores the last.
    unsafe {
        resolver(
            name.as_ptr() as u64,
            address_of(&mut found),
            cuda_version,
            stream_flag,
            address_of(&mut query_result),
        )
    };
    as_function(found, base_name)
}

/// Finds a function as [`Driver::function`] describes.
fn look_up(name: &str, route: Route) -> Function {
    let (name, cuda_version) = match name.split_once('@') {
        Some((name, version)) => (name, version.parse().unwrap()),
        None => (name, CUDA_12_0),
    };
    if name.starts_with("nvml") {
        return exported(c"libnvidia-ml.so.1", name, route);
    }
    if name.starts_with("hsa_") {
        return exported(c"libhsa-runtime64.so.1", name, route);
    }
    let (resolver_name, runtime_version, stream_flag) = match route {
        Route::Dlsym | Route::Bypass => return exported(c"libcuda.so.1", name, route),
        Route::Resolver(stream_flag) => ("cuGetProcAddress_v2", CUDA_12_0, stream_flag),
        Route::OldResolver => ("cuGetProcAddress", CUDA_11_3, DEFAULT_STREAM),
    };
    // The CUDA runtime first asks the exported resolver for the resolver, and then uses that one.
    let resolver = exported(c"libcuda.so.1", resolver_name, route);
    let resolver = resolve(
        resolver,
        "cuGetProcAddress",
        runtime_version,
        DEFAULT_STREAM,
    );
    let base_name = name.split('_').next().unwrap();
    resolve(resolver, base_name, cuda_version, stream_flag)
}

fn as_function(found: *mut c_void, name: &str) -> Function {
    // SAFETY: null, or one of the driver's functions.
    unsafe { std::mem::transmute::<*mut c_void, Option<Function>>(found) }
        .unwrap_or_else(|| panic!("no {name}"))
}

/// An argument through which the driver reads or writes a value.
pub fn address_of<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value) as u64
}

/// A module with a global array of `data_bytes`, and a kernel whose stack frame holds an array of
/// `frame_bytes`. The kernel indexes it in a way that keeps the compiler from removing it.
pub fn ptx(data_bytes: u64, frame_bytes: u64) -> CString {
    let [data_bytes, frame_bytes] = [data_bytes, frame_bytes].map(|bytes| bytes.max(8));
    let text = format!(
        include_str!("kernel.ptx"),
        data_bytes = data_bytes,
        frame_bytes = frame_bytes
    );
    CString::new(text).unwrap()
}

impl Driver {
    pub fn new(route: Route) -> Self {
        Self {
            route,
            found: HashMap::new(),
        }
    }

    pub fn route(&self) -> Route {
        self.route
    }

    /// `name` is the exported name. `NAME@VERSION` asks the resolver as another version than CUDA 12.0.
    pub fn function(&mut self, name: &'static str) -> Function {
        let route = self.route;
        *self
            .found
            .entry(name)
            .or_insert_with(|| look_up(name, route))
    }

    /// Calls a function, with zero for each argument that is left out. An error is the driver's code.
    ///
    /// # Safety
    /// The arguments are what the function takes.
    pub unsafe fn call(&mut self, name: &'static str, arguments: &[u64]) -> Result<(), c_int> {
        // cuLaunchKernel has the most.
        type ElevenArguments =
            unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> c_int;
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: the caller's promise.
        let status = unsafe {
            std::mem::transmute::<Function, ElevenArguments>(self.function(name))(
                a, b, c, d, e, f, g, h, i, j, k,
            )
        };
        match status {
            0 => Ok(()),
            code => Err(code),
        }
    }
}

//! `libcuda.so.1`. Codes, layouts and versions are those of cuda.h and cudaTypedefs.h.

pub mod code;
mod contexts;
pub mod graphs;
pub mod mem_pools;
mod memory;
pub mod streams;

use std::env;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::machine::{MACHINE, Unit, taking, units};
use crate::process::{Answer, INVALID_VALUE, Process};
use crate::usage;

const NOT_INITIALIZED: c_int = 3;
const NO_DEVICE: c_int = 100;
const NOT_FOUND: c_int = 500;
const VERSION: c_int = 13050;

static PROCESS: Mutex<Option<Process>> = Mutex::new(None);
static IDLE: AtomicBool = AtomicBool::new(false);

/// An exported name, the version that introduced it, and its address.
type Function = (&'static str, c_int, *mut c_void);

/// Without `CUDA_DEVICE_ORDER` CUDA has an order of its own; here it is the reverse.
fn visible() -> Vec<Unit> {
    let usable = || {
        units().filter(|unit| {
            (unit.slice.is_some() || unit.gpu().slices.is_none()) && unit.is_allowed()
        })
    };
    let mut numbered: Vec<_> = usable().filter(|unit| unit.slice.is_none()).collect();
    if env::var("CUDA_DEVICE_ORDER").as_deref() != Ok("PCI_BUS_ID") {
        numbered.reverse();
    }
    let Ok(names) = env::var("CUDA_VISIBLE_DEVICES") else {
        return numbered;
    };
    let named = |name: &str| match name.parse::<usize>() {
        Ok(number) => numbered.get(number).copied(),
        Err(_) => usable().find(|unit| unit.uuid() == name),
    };
    names.split(',').map_while(named).collect()
}

unsafe fn put<T>(place: *mut T, value: T) -> Answer {
    // SAFETY: the caller's pointer is null or valid.
    unsafe {
        place
            .as_mut()
            .map(|place| *place = value)
            .ok_or(INVALID_VALUE)
    }
}

fn with_process(work: impl FnOnce(&mut Process) -> Answer) -> c_int {
    match PROCESS
        .lock()
        .unwrap()
        .as_mut()
        .filter(|process| process.pid == std::process::id())
    {
        Some(process) => work(process).err().unwrap_or(0),
        None => NOT_INITIALIZED,
    }
}

/// Exports each function, and lists it for the resolver with the version that introduced it.
/// Those that name the process need `cuInit` first. Pointers are null or valid.
macro_rules! api {
    ($($since:literal fn $name:ident($($argument:ident: $type:ty),*) $(|$process:ident|)? $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            #[inline(never)]
            #[allow(unused_unsafe, unused_variables)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                // Functions with equal bodies would be merged, and the resolver must tell them apart.
                std::hint::black_box(stringify!($name));
                // SAFETY: as above.
                unsafe { api!(@body $($process)? $body) }
            }
        )*
        pub fn functions() -> Vec<$crate::cuda::Function> {
            vec![$((stringify!($name), $since, $name as *mut std::ffi::c_void)),*]
        }
    };
    (@body $process:ident $body:block) => { $crate::cuda::with_process(|$process| $body) };
    (@body $body:block) => { $body };
}
use api;

unsafe fn resolve(name: *const c_char, version: c_int, flags: u64) -> *mut c_void {
    // SAFETY: the caller passes a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    if env::var_os("SIMULATED_LOOKUPS").is_some() {
        usage::note("lookups", &format!("{name} {version}"));
    }
    let per_thread = |exported: &str| exported.ends_with("_ptsz");
    let lists = [
        functions,
        code::functions,
        contexts::functions,
        graphs::functions,
        memory::functions,
        mem_pools::functions,
        streams::functions,
    ];
    (lists.iter().flat_map(|list| list()))
        .filter(|(exported, since, _)| {
            exported.split('_').next() == Some(&name) && *since <= version
        })
        .filter(|(exported, _, _)| flags & 2 != 0 || !per_thread(exported))
        .max_by_key(|(exported, since, _)| (per_thread(exported), *since))
        .map_or(std::ptr::null_mut(), |(_, _, function)| function)
}

api! {
    11030 fn cuGetProcAddress(name: *const c_char, found: *mut *mut c_void, version: c_int, flags: u64) {
        *found = resolve(name, version, flags);
        if (*found).is_null() { NOT_FOUND } else { 0 }
    }
    12000 fn cuGetProcAddress_v2(name: *const c_char, found: *mut *mut c_void, version: c_int, flags: u64, detail: *mut c_int) {
        *found = resolve(name, version, flags);
        let _ = put(detail, (*found).is_null().into());
        0
    }
    2000 fn cuInit(flags: u32) {
        let mut process = PROCESS.lock().unwrap();
        if process.as_ref().is_none_or(|process| process.pid != std::process::id()) {
            let mut fresh = Process::default();
            (fresh.pid, fresh.devices) = (std::process::id(), visible());
            *process = Some(fresh).filter(|fresh| !fresh.devices.is_empty());
            IDLE.store(MACHINE.idle, Relaxed);
        }
        if process.is_some() { 0 } else { NO_DEVICE }
    }
    2020 fn cuDriverGetVersion(version: *mut c_int) { put(version, VERSION).err().unwrap_or(0) }
    2000 fn cuDeviceGetCount(count: *mut c_int) |process| { put(count, process.devices.len() as c_int) }
    2000 fn cuDeviceGet(device: *mut c_int, ordinal: c_int) |process| { process.unit(ordinal).and(put(device, ordinal)) }
    11040 fn cuDeviceGetUuid_v2(uuid: *mut [[u8; 2]; 8], device: c_int) |process| {
        put(uuid, std::array::from_fn(|_| [0; 2])).and(put(uuid.cast(), process.unit(device)?.uuid_bytes()))
    }
    3020 fn cuDeviceTotalMem_v2(bytes: *mut u64, device: c_int) |process| { put(bytes, process.unit(device)?.total_bytes()) }
    2000 fn cuDeviceGetAttribute(value: *mut u32, which: c_int, device: c_int) |process| {
        process.unit(device)?;
        put(value, match which { 16 => contexts::MULTIPROCESSORS, 39 => contexts::THREADS_EACH, _ => return Err(INVALID_VALUE) })
    }
    3020 fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) |process| {
        let unit = process.devices[process.current_device()?];
        put(free, taking(MACHINE.microseconds.memory_info, || usage::free_bytes(unit))).and(put(total, unit.total_bytes()))
    }
}

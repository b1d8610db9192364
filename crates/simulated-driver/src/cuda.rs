//! `libcuda.so.1`. Codes, layouts and versions are those of cuda.h and cudaTypedefs.h.

use std::env;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::machine::{MACHINE, Unit, units};
use crate::memory::{Answer, CURRENT, INVALID_CONTEXT, INVALID_VALUE, Process, in_pages};
use crate::usage;

const NOT_INITIALIZED: c_int = 3;
const NO_DEVICE: c_int = 100;
const NOT_FOUND: c_int = 500;
const VERSION: c_int = 13050;
const ON_DEVICE: u32 = 1;

static PROCESS: Mutex<Option<Process>> = Mutex::new(None);
static IDLE: AtomicBool = AtomicBool::new(false);
static IDLE_POINTER: AtomicU64 = AtomicU64::new(0x7000_0000_0000);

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

fn array_bytes(size: &[u64], format: u32, channels: u32) -> u64 {
    let channel = [(0x20, 4), (0x10, 2)]
        .iter()
        .find(|(code, _)| *code == format)
        .map_or(1, |(_, bytes)| *bytes);
    size.iter().map(|&side| side.max(1)).product::<u64>() * channel * u64::from(channels)
}

#[repr(C)]
struct Shape<const SIDES: usize> {
    size: [u64; SIDES],
    format: u32,
    channels: u32,
}

impl Process {
    fn default_pool(&mut self, device: c_int) -> Answer<u64> {
        if !self.default_pools.contains_key(&(device as usize)) {
            let pool = self.make_pool(device, false)?;
            self.default_pools.insert(device as usize, pool);
        }
        Ok(self.default_pools[&(device as usize)])
    }

    fn allocate_async(&mut self, bytes: u64) -> Answer<u64> {
        let pool = self.default_pool(self.current_device()? as c_int)?;
        self.allocate_from(pool, bytes)
    }

    fn enter_new_context(&mut self, device: c_int) -> Answer<u64> {
        self.make_context(device)
            .inspect(|&context| CURRENT.set(context))
    }

    fn primary_context(&self, device: c_int) -> Answer<u64> {
        self.primary
            .get(&(device as usize))
            .copied()
            .ok_or(INVALID_CONTEXT)
    }

    fn reset(&mut self, device: c_int) -> Answer {
        while let Ok(context) = self.primary_context(device) {
            self.let_go(context)?;
        }
        Ok(())
    }

    /// An image is its size in bytes, as text.
    unsafe fn load(&mut self, image: *const c_char) -> Answer<u64> {
        // SAFETY: the caller passes a string.
        self.allocate(
            unsafe { CStr::from_ptr(image) }
                .to_str()
                .ok()
                .and_then(|size| size.parse().ok())
                .ok_or(INVALID_VALUE)?,
        )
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
        fn functions() -> impl Iterator<Item = (&'static str, c_int, *mut c_void)> {
            [$((stringify!($name), $since, $name as *mut c_void)),*].into_iter()
        }
    };
    (@body $process:ident $body:block) => { with_process(|$process| $body) };
    (@body $body:block) => { $body };
}

unsafe fn resolve(name: *const c_char, version: c_int, flags: u64) -> *mut c_void {
    // SAFETY: the caller passes a string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    let per_thread = |exported: &str| exported.ends_with("_ptsz");
    functions()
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
        if env::var_os("SIMULATED_LOOKUPS").is_some() {
            usage::note("lookups", &format!("{} {version}", CStr::from_ptr(name).to_string_lossy()));
        }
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
    3020 fn cuMemGetInfo_v2(free: *mut u64, total: *mut u64) |process| {
        let unit = process.devices[process.current_device()?];
        put(free, usage::free_bytes(unit)).and(put(total, unit.total_bytes()))
    }

    3020 fn cuCtxCreate_v2(context: *mut u64, flags: u32, device: c_int) |process| { put(context, process.enter_new_context(device)?) }
    11040 fn cuCtxCreate_v3(context: *mut u64, affinity: usize, count: c_int, flags: u32, device: c_int) |process| {
        put(context, process.enter_new_context(device)?)
    }
    12050 fn cuCtxCreate_v4(context: *mut u64, details: usize, flags: u32, device: c_int) |process| {
        put(context, process.enter_new_context(device)?)
    }
    4000 fn cuCtxDestroy_v2(context: u64) |process| { process.let_go(context) }
    4000 fn cuCtxGetCurrent(context: *mut u64) { put(context, CURRENT.get()).err().unwrap_or(0) }
    4000 fn cuCtxSetCurrent(context: u64) {
        CURRENT.set(context);
        0
    }
    2000 fn cuCtxGetDevice(device: *mut c_int) |process| { put(device, process.current_device()? as c_int) }
    2000 fn cuCtxSynchronize() |process| { process.synchronize() }
    7000 fn cuDevicePrimaryCtxRetain(context: *mut u64, device: c_int) |process| {
        let primary = match process.primary_context(device) {
            Ok(primary) => process.hold(primary).map(|()| primary)?,
            Err(_) => process.make_context(device)?,
        };
        process.primary.insert(device as usize, primary);
        put(context, primary)
    }
    7000 fn cuDevicePrimaryCtxRelease(device: c_int) |process| { process.let_go(process.primary_context(device)?) }
    11000 fn cuDevicePrimaryCtxRelease_v2(device: c_int) |process| { process.let_go(process.primary_context(device)?) }
    7000 fn cuDevicePrimaryCtxReset(device: c_int) |process| { process.reset(device) }
    11000 fn cuDevicePrimaryCtxReset_v2(device: c_int) |process| { process.reset(device) }
    7000 fn cuDevicePrimaryCtxGetState(device: c_int, flags: *mut u32, active: *mut c_int) |process| {
        put(flags, 0).and(put(active, process.primary_context(device).is_ok().into()))
    }
    2000 fn cuModuleLoadData(module: *mut u64, image: *const c_char) |process| { put(module, process.load(image)?) }
    2000 fn cuModuleUnload(module: u64) |process| { process.let_go(module) }
    4000 fn cuLaunchKernel() { 0 }

    3020 fn cuMemAlloc_v2(pointer: *mut u64, bytes: u64) {
        if IDLE.load(Relaxed) {
            *pointer = IDLE_POINTER.load(Relaxed);
            IDLE_POINTER.store(*pointer + 512, Relaxed);
            return 0;
        }
        with_process(|process| put(pointer, process.allocate(in_pages(bytes)?)?))
    }
    3020 fn cuMemFree_v2(pointer: u64) { if IDLE.load(Relaxed) { 0 } else { with_process(|process| process.free(pointer)) } }
    3020 fn cuMemAllocPitch_v2(pointer: *mut u64, pitch: *mut u64, width: u64, height: u64, element: u32) |process| {
        put(pitch, width.next_multiple_of(512))?;
        put(pointer, process.allocate(in_pages(*pitch * height)?)?)
    }
    6000 fn cuMemAllocManaged(pointer: *mut u64, bytes: u64, flags: u32) |process| { put(pointer, process.allocate(0)?) }

    11020 fn cuDeviceGetMemPool(pool: *mut u64, device: c_int) |process| { put(pool, process.default_pool(device)?) }
    11020 fn cuDeviceGetDefaultMemPool(pool: *mut u64, device: c_int) |process| { put(pool, process.default_pool(device)?) }
    11020 fn cuMemPoolCreate(pool: *mut u64, properties: *const [u32; 4]) |process| {
        let [_, _, place, id] = *properties;
        put(pool, process.make_pool(id as c_int, place != ON_DEVICE)?)
    }
    11020 fn cuMemPoolDestroy(pool: u64) |process| { process.let_go(pool) }
    11020 fn cuMemPoolTrimTo(pool: u64, keep: u64) |process| { process.trim(pool, keep) }
    11020 fn cuMemPoolSetAttribute(pool: u64, which: c_int, value: *const u64) |process| {
        process.pool(pool)?.keeps = (which == 4).then(|| *value).ok_or(INVALID_VALUE)?;
        Ok(())
    }
    11020 fn cuMemPoolGetAttribute(pool: u64, which: c_int, value: *mut u64) |process| {
        let used = process.pool(pool)?.used();
        put(value, match which { 5 => process.objects[&pool].bytes, 7 => used, _ => return Err(INVALID_VALUE) })
    }
    11020 fn cuMemAllocAsync(pointer: *mut u64, bytes: u64, stream: u64) |process| { put(pointer, process.allocate_async(bytes)?) }
    11020 fn cuMemAllocAsync_ptsz(pointer: *mut u64, bytes: u64, stream: u64) |process| { put(pointer, process.allocate_async(bytes)?) }
    11020 fn cuMemAllocFromPoolAsync(pointer: *mut u64, bytes: u64, pool: u64, stream: u64) |process| {
        put(pointer, process.allocate_from(pool, bytes)?)
    }
    11020 fn cuMemAllocFromPoolAsync_ptsz(pointer: *mut u64, bytes: u64, pool: u64, stream: u64) |process| {
        put(pointer, process.allocate_from(pool, bytes)?)
    }
    11020 fn cuMemFreeAsync(pointer: u64, stream: u64) |process| { process.free(pointer) }
    11020 fn cuMemFreeAsync_ptsz(pointer: u64, stream: u64) |process| { process.free(pointer) }
    2000 fn cuStreamSynchronize(stream: u64) |process| { process.synchronize() }
    7000 fn cuStreamSynchronize_ptsz(stream: u64) |process| { process.synchronize() }
    10000 fn cuStreamIsCapturing(stream: u64, status: *mut c_int) |process| { put(status, process.capturing.into()) }
    10010 fn cuStreamBeginCapture_v2(stream: u64, mode: c_int) |process| {
        process.capturing = true;
        Ok(())
    }
    10000 fn cuStreamEndCapture(stream: u64, graph: *mut u64) |process| {
        process.capturing = false;
        put(graph, process.new_handle())
    }

    10000 fn cuGraphCreate(graph: *mut u64, flags: u32) |process| { put(graph, process.new_handle()) }
    11040 fn cuGraphAddMemAllocNode(node: *mut u64, graph: u64, after: usize, count: usize, details: *mut [u64; 15]) |process| {
        (*details)[14] = process.allocate(0)?;
        put(node, process.new_handle())
    }
    11040 fn cuGraphAddMemFreeNode(node: *mut u64, graph: u64, after: usize, count: usize, pointer: u64) |process| {
        process.let_go(pointer).and(put(node, process.new_handle()))
    }
    11040 fn cuDeviceGraphMemTrim(device: c_int) |process| { process.unit(device).map(drop) }

    10020 fn cuMemCreate(handle: *mut u64, bytes: u64, properties: *const [u32; 4], flags: u64) |process| {
        let [_, _, place, id] = *properties;
        process.unit(id as c_int)?;
        put(handle, process.make(id as usize, 0, if place == ON_DEVICE { in_pages(bytes)? } else { 0 })?)
    }
    10020 fn cuMemRelease(handle: u64) |process| { process.let_go(handle) }
    10020 fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) |process| {
        process.hold(handle).map(|()| _ = process.mappings.insert(address, handle))
    }
    11000 fn cuMemRetainAllocationHandle(handle: *mut u64, address: u64) |process| {
        put(handle, *process.mappings.get(&address).ok_or(INVALID_VALUE)?)?;
        process.hold(*handle)
    }
    10020 fn cuMemUnmap(address: u64, bytes: u64) |process| {
        let inside: Vec<_> = process.mappings.range(address..address + bytes).map(|(&at, &handle)| (at, handle)).collect();
        process.mappings.retain(|at, _| !(address..address + bytes).contains(at));
        inside.into_iter().try_for_each(|(_, handle)| process.let_go(handle))
    }

    3020 fn cuArrayCreate_v2(array: *mut u64, shape: &Shape<2>) |process| {
        put(array, process.allocate(in_pages(array_bytes(&shape.size, shape.format, shape.channels))?)?)
    }
    3020 fn cuArray3DCreate_v2(array: *mut u64, shape: &Shape<3>) |process| {
        put(array, process.allocate(in_pages(array_bytes(&shape.size, shape.format, shape.channels))?)?)
    }
    5000 fn cuMipmappedArrayCreate(array: *mut u64, shape: &Shape<3>, levels: u32) |process| {
        let level = |level| array_bytes(&shape.size.map(|side| side >> level), shape.format, shape.channels);
        put(array, process.allocate(in_pages((0..levels).map(level).sum())?)?)
    }
    2000 fn cuArrayDestroy(array: u64) |process| { process.let_go(array) }
    5000 fn cuMipmappedArrayDestroy(array: u64) |process| { process.let_go(array) }
}

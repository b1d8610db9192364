//! `libnvidia-ml.so.1`. Codes and layouts are nvml.h's.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::cap::Group;
use crate::machine::{Fault, MACHINE, MIB, Unit, taking, units};
use crate::usage::{self, Held};

type Answer = Result<(), c_int>;
const UNINITIALIZED: c_int = 1;
const INVALID_ARGUMENT: c_int = 2;
const NOT_SUPPORTED: c_int = 3;
const NO_PERMISSION: c_int = 4;
const NOT_FOUND: c_int = 6;
const INSUFFICIENT_SIZE: c_int = 7;
const DRIVER_NOT_LOADED: c_int = 9;
const FUNCTION_NOT_FOUND: c_int = 13;
const GPU_IS_LOST: c_int = 15;
const OPERATING_SYSTEM: c_int = 17;
const LIB_RM_VERSION_MISMATCH: c_int = 18;
const ARGUMENT_VERSION_MISMATCH: c_int = 25;
const UNKNOWN: c_int = 999;
const MOST_SLICES: u32 = 7;
const MOST_LINKS: u32 = 18;

static SESSIONS: AtomicU32 = AtomicU32::new(0);
static CLIENT: Mutex<Option<Held>> = Mutex::new(None);
/// A session keeps this device open, where the machine has one that opens.
static CONTROL_DEVICE: Mutex<Option<File>> = Mutex::new(None);

#[repr(C)]
struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

#[repr(C)]
struct PciInfo {
    legacy_bus_id: [c_char; 16],
    numbers: [u32; 5],
    bus_id: [c_char; 32],
}

#[repr(C)]
struct ProcessInfo<Extra = ()> {
    pid: u32,
    bytes: u64,
    instances: [u32; 2],
    extra: Extra,
}

/// That of the call that sets them lacks the last field.
#[repr(C)]
struct MemoryLimits {
    cgroup: *const c_char,
    soft: u64,
    hard: u64,
    used: u64,
}

/// The card and the cgroup that a call about limits names. A real driver before 615 lacks the symbols.
unsafe fn limited(device: usize, limits: *const MemoryLimits) -> Result<(Unit, Group), c_int> {
    if MACHINE.release().0 < 615 {
        return Err(FUNCTION_NOT_FOUND);
    }
    let unit = Some(unit(device)?).filter(|unit| unit.gpu().slices.is_none());
    // SAFETY: the caller's record has a C string.
    let path = unsafe { CStr::from_ptr((*limits).cgroup) }.to_string_lossy();
    let group = Group::at(std::path::Path::new(&*path)).ok_or(OPERATING_SYSTEM)?;
    Ok((unit.ok_or(NOT_SUPPORTED)?, group))
}

/// A handle is one more than the unit's place in `units`.
fn handle(unit: Option<Unit>, missing: c_int) -> Result<usize, c_int> {
    let place = units()
        .position(|other| Some(other) == unit)
        .ok_or(missing)?;
    self::unit(place + 1).map(|_| place + 1)
}

fn unit(handle: usize) -> Result<Unit, c_int> {
    let unit = units()
        .nth(handle.wrapping_sub(1))
        .ok_or(INVALID_ARGUMENT)?;
    if unit.gpu().lost {
        Err(GPU_IS_LOST)
    } else {
        Ok(unit)
    }
}

unsafe fn put<T>(place: *mut T, value: T) -> Answer {
    // SAFETY: the caller's pointer is null or valid.
    unsafe {
        place
            .as_mut()
            .map(|place| *place = value)
            .ok_or(INVALID_ARGUMENT)
    }
}

unsafe fn put_text(place: *mut c_char, room: u32, text: &str) -> Answer {
    if text.len() >= room as usize {
        return Err(INSUFFICIENT_SIZE);
    }
    // SAFETY: the text and its NUL fit.
    unsafe { place.copy_from_nonoverlapping(format!("{text}\0").as_ptr().cast(), text.len() + 1) };
    Ok(())
}

unsafe fn put_address(place: *mut PciInfo, index: usize) -> Answer {
    let bus = index as u32 + 1;
    // SAFETY: the caller's pointer is null or valid.
    unsafe {
        put(
            place,
            PciInfo {
                legacy_bus_id: [0; 16],
                numbers: [0, bus, 0, 0x20b0_10de, 0],
                bus_id: [0; 32],
            },
        )?;
        put_text(
            (*place).legacy_bus_id.as_mut_ptr(),
            16,
            &format!("0000:{bus:02X}:00.0"),
        )?;
        put_text(
            (*place).bus_id.as_mut_ptr(),
            32,
            &format!("00000000:{bus:02X}:00.0"),
        )
    }
}

unsafe fn put_processes<Extra: Default>(
    processes: &[(u32, u64)],
    count: *mut u32,
    place: *mut ProcessInfo<Extra>,
) -> Answer {
    // SAFETY: `place` has room for `*count` entries.
    unsafe {
        let room = *count.as_ref().ok_or(INVALID_ARGUMENT)?;
        *count = processes.len() as u32;
        if room < *count {
            return Err(INSUFFICIENT_SIZE);
        }
        let mut entries = processes.iter().enumerate();
        entries.try_for_each(|(at, &(pid, bytes))| {
            put(
                place.add(at),
                ProcessInfo {
                    pid,
                    bytes,
                    instances: [u32::MAX; 2],
                    extra: Extra::default(),
                },
            )
        })
    }
}

fn compute_processes(device: usize) -> Result<Vec<(u32, u64)>, c_int> {
    // A test makes this file to have a running driver fail.
    if usage::folder().join("failing").exists() {
        return Err(UNKNOWN);
    }
    // And this one to have it hang. Such a call never returns, even when the file is gone.
    if usage::folder().join("hanging").exists() {
        loop {
            std::thread::park();
        }
    }
    let unit = unit(device)?;
    Ok(taking(MACHINE.microseconds.listing, || {
        usage::processes(unit)
    }))
}

fn with_own_memory(device: usize) -> Result<Unit, c_int> {
    Some(unit(device)?)
        .filter(|unit| !unit.gpu().integrated)
        .ok_or(NOT_SUPPORTED)
}

/// A real driver this old lacks the symbol.
fn since_510() -> Answer {
    if MACHINE.release().0 < 510 {
        Err(FUNCTION_NOT_FOUND)
    } else {
        Ok(())
    }
}

fn start() -> c_int {
    match MACHINE.fault {
        Some(Fault::NotLoaded) => return DRIVER_NOT_LOADED,
        Some(Fault::VersionMismatch) => return LIB_RM_VERSION_MISMATCH,
        Some(Fault::Hang) => loop {
            std::thread::park();
        },
        None => {}
    }
    usage::note(
        "nvml-sessions",
        std::fs::read_to_string("/proc/self/comm")
            .unwrap_or_default()
            .trim(),
    );
    if SESSIONS.fetch_add(1, Ordering::SeqCst) == 0 {
        *CLIENT.lock().unwrap() = taking(MACHINE.microseconds.nvml_init, Held::nvml_client);
        *CONTROL_DEVICE.lock().unwrap() = File::open("/dev/nvidiactl").ok();
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> c_int {
    start()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInitWithFlags(_flags: u32) -> c_int {
    start()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_code: c_int) -> *const c_char {
    c"simulated error".as_ptr()
}

/// Each needs a session, and takes pointers that are null or valid.
macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            // SAFETY: as above.
            let answer = || -> Answer { unsafe { $body } };
            if SESSIONS.load(Ordering::SeqCst) == 0 { UNINITIALIZED } else { answer().err().unwrap_or(0) }
        }
    )*};
}

api! {
    fn nvmlShutdown() {
        if SESSIONS.fetch_sub(1, Ordering::SeqCst) == 1 {
            CLIENT.lock().unwrap().take().into_iter().for_each(Held::close);
            *CONTROL_DEVICE.lock().unwrap() = None;
        }
        Ok(())
    }
    fn nvmlDeviceSetMemoryLimits_v1(device: usize, limits: *const MemoryLimits) {
        let ((unit, group), soft, hard) = (limited(device, limits)?, (*limits).soft, (*limits).hard);
        if libc::geteuid() != 0 {
            return Err(NO_PERMISSION);
        }
        if soft > hard || hard != u64::MAX && hard > unit.total_bytes() {
            return Err(INVALID_ARGUMENT);
        }
        // A soft limit is a reservation, which is never lifted here, so that a test finds it.
        if soft > 0 {
            usage::note(&group.limits_file(), &format!("reserved {soft}"));
        }
        let hard = if hard == u64::MAX { "max".to_owned() } else { hard.to_string() };
        usage::note(&group.limits_file(), &format!("{} {hard}", unit.uuid()));
        Ok(())
    }
    fn nvmlDeviceGetMemoryLimits_v1(device: usize, limits: *mut MemoryLimits) {
        let (unit, group) = limited(device, limits)?;
        let hard = group.limit(&unit.uuid()).ok_or(NOT_FOUND)?;
        put(limits, MemoryLimits { cgroup: (*limits).cgroup, soft: 0, hard, used: group.charged(&unit.uuid()) })
    }
    fn nvmlSystemGetDriverVersion(text: *mut c_char, room: u32) { put_text(text, room, MACHINE.driver_version()) }
    // Slurm's own gpu_nvml.so asks for these two. nvml.h lets a card have no clocks to choose from.
    fn nvmlSystemGetNVMLVersion(text: *mut c_char, room: u32) { put_text(text, room, &format!("12.{}", MACHINE.driver_version())) }
    fn nvmlDeviceGetSupportedMemoryClocks(device: usize, _count: *mut u32, _clocks: *mut u32) { unit(device).and(Err(NOT_SUPPORTED)) }
    fn nvmlDeviceGetCount_v2(count: *mut u32) { put(count, MACHINE.gpus.len() as u32) }
    fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: *mut usize) {
        put(device, handle(Some(Unit { index: index as usize, slice: None }), INVALID_ARGUMENT)?)
    }
    fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, device: *mut usize) {
        put(device, handle(units().find(|unit| unit.uuid().as_bytes() == CStr::from_ptr(uuid).to_bytes()), NOT_FOUND)?)
    }
    fn nvmlDeviceGetIndex(device: usize, index: *mut u32) { put(index, unit(device)?.index as u32) }
    fn nvmlDeviceGetMinorNumber(device: usize, minor: *mut u32) { put(minor, unit(device)?.gpu().minor) }
    fn nvmlDeviceGetUUID(device: usize, text: *mut c_char, room: u32) { put_text(text, room, &unit(device)?.uuid()) }
    fn nvmlDeviceGetName(device: usize, text: *mut c_char, room: u32) {
        let unit = unit(device)?;
        let profile = unit.mig().map_or(String::new(), |slice| format!(" MIG {}", slice.profile));
        put_text(text, room, &format!("{}{profile}", unit.gpu().name))
    }
    fn nvmlDeviceGetPciInfo_v3(device: usize, info: *mut PciInfo) { put_address(info, unit(device)?.index) }
    fn nvmlDeviceGetComputeMode(device: usize, mode: *mut u32) {
        // Of a card in MIG mode, nvml.h 13.5 takes only a slice, and earlier ones only the card.
        let unit = unit(device)?;
        if unit.gpu().slices.is_some() && unit.slice.is_some() != (MACHINE.release().0 >= 615) {
            return Err(INVALID_ARGUMENT);
        }
        put(mode, if unit.gpu().exclusive { 3 } else { 0 })
    }
    fn nvmlDeviceGetCpuAffinity(device: usize, words: u32, set: *mut u64) {
        let cpus = &unit(device)?.gpu().cpus;
        let word = |word| cpus.iter().filter(|&cpu| cpu / 64 == word).fold(0, |bits, cpu| bits | 1 << (cpu % 64));
        (0..words as usize).try_for_each(|at| put(set.add(at), word(at)))
    }
    fn nvmlDeviceGetMemoryInfo(device: usize, memory: *mut [u64; 3]) {
        let unit = with_own_memory(device)?;
        let free = usage::free_bytes(unit);
        put(memory, [unit.total_bytes(), free, unit.total_bytes() - free])
    }
    fn nvmlDeviceGetMemoryInfo_v2(device: usize, memory: *mut MemoryV2) {
        since_510()?;
        let (unit, version) = (with_own_memory(device)?, size_of::<MemoryV2>() as u32 | 2 << 24);
        if memory.as_ref().ok_or(INVALID_ARGUMENT)?.version != version {
            return Err(ARGUMENT_VERSION_MISMATCH);
        }
        let reserved = if unit.slice.is_some() { 0 } else { unit.gpu().reserved_mib * MIB };
        let (total, free) = (unit.total_bytes(), usage::free_bytes(unit));
        put(memory, MemoryV2 { version, total, reserved, free, used: total - reserved - free })
    }
    fn nvmlDeviceGetNvLinkState(device: usize, link: u32, active: *mut u32) {
        match &unit(device)?.gpu().links {
            links if links.is_empty() => Err(NOT_SUPPORTED),
            _ if link >= MOST_LINKS => Err(INVALID_ARGUMENT),
            links => put(active, u32::from((link as usize) < links.len())),
        }
    }
    fn nvmlDeviceGetNvLinkRemotePciInfo_v2(device: usize, link: u32, info: *mut PciInfo) {
        put_address(info, *unit(device)?.gpu().links.get(link as usize).ok_or(NOT_SUPPORTED)?)
    }
    fn nvmlDeviceGetMigMode(device: usize, current: *mut u32, pending: *mut u32) {
        unit(device)?.gpu().slices.as_ref().ok_or(NOT_SUPPORTED)?;
        put(current, 1).and(put(pending, 1))
    }
    fn nvmlDeviceGetMaxMigDeviceCount(device: usize, count: *mut u32) {
        put(count, if unit(device)?.gpu().slices.is_some() { MOST_SLICES } else { 0 })
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(device: usize, index: u32, slice: *mut usize) {
        let missing = if index < MOST_SLICES { NOT_FOUND } else { INVALID_ARGUMENT };
        put(slice, handle(Some(Unit { slice: Some(index as usize), ..unit(device)? }), missing)?)
    }
    fn nvmlDeviceGetGpuInstanceId(device: usize, id: *mut u32) { put(id, unit(device)?.mig().ok_or(NOT_SUPPORTED)?.gi) }
    fn nvmlDeviceGetComputeInstanceId(device: usize, id: *mut u32) { put(id, unit(device)?.mig().ok_or(NOT_SUPPORTED)?.ci) }
    fn nvmlDeviceGetComputeRunningProcesses_v2(device: usize, count: *mut u32, processes: *mut ProcessInfo) {
        put_processes(&compute_processes(device)?, count, processes)
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(device: usize, count: *mut u32, processes: *mut ProcessInfo) {
        since_510()?;
        // In these drivers' nvml.h, the record ends with a figure for confidential computing.
        if ((535, 43)..(535, 98)).contains(&MACHINE.release()) {
            return put_processes::<u64>(&compute_processes(device)?, count, processes.cast());
        }
        put_processes(&compute_processes(device)?, count, processes)
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v2(device: usize, count: *mut u32, processes: *mut ProcessInfo) {
        unit(device).and(put_processes(&[], count, processes))
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(device: usize, count: *mut u32, processes: *mut ProcessInfo) {
        since_510().and(unit(device)).and(put_processes(&[], count, processes))
    }
}

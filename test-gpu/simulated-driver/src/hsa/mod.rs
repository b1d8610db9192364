//! `libhsa-runtime64.so.1`. Codes and layouts are those of hsa.h and hsa_ext_amd.h, and what it does
//! follows the runtime's source. It has what the tests' client and real HIP need to allocate.

mod agents;
mod kfd;
mod memory;
mod queues;

use std::collections::BTreeMap;
use std::env;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::machine::{AmdGpu, MACHINE, is_denied};

type Answer<T = ()> = Result<T, c_int>;
const INVALID_ARGUMENT: c_int = 0x1001;
const INVALID_ALLOCATION: c_int = 0x1003;
const INVALID_AGENT: c_int = 0x1004;
const OUT_OF_RESOURCES: c_int = 0x1008;
const NOT_INITIALIZED: c_int = 0x100b;

struct Runtime {
    pid: u32,
    /// `hsa_init` is counted.
    starts: u32,
    /// Each start of the runtime has its own handles. An agent is this plus 16 times its number, the
    /// CPU's being 0, and its pools follow it.
    first_handle: u64,
    gpus: Vec<kfd::Card>,
    memory: memory::Memory,
    /// By doorbell.
    queues: BTreeMap<u64, queues::Queue>,
}

static RUNTIME: Mutex<Option<Runtime>> = Mutex::new(None);
static IDLE: AtomicBool = AtomicBool::new(false);

/// `ROCR_VISIBLE_DEVICES` chooses among those that can be opened, and ends at its first bad item. A UUID
/// that several have is one.
fn visible() -> Vec<&'static AmdGpu> {
    let can_open = |gpu: &&AmdGpu| !is_denied(&format!("/dev/dri/renderD{}", gpu.minor));
    let openable: Vec<_> = MACHINE.amd_gpus.iter().filter(can_open).collect();
    let Ok(names) = env::var("ROCR_VISIBLE_DEVICES") else {
        return openable;
    };
    let named = |name: &str| match name.parse::<usize>() {
        Ok(number) => openable.get(number).copied(),
        Err(_) => {
            let mut namesakes = openable.iter().filter(|gpu| gpu.uuid() == name);
            let only = namesakes.next().filter(|gpu| gpu.unique_id != 0);
            only.filter(|_| namesakes.next().is_none()).copied()
        }
    };
    names.split(',').map_while(named).collect()
}

fn with_runtime<T>(work: impl FnOnce(&mut Runtime) -> Answer<T>) -> Answer<T> {
    let mut runtime = RUNTIME.lock().unwrap();
    let own = runtime.as_mut().filter(|one| one.pid == std::process::id());
    work(own.ok_or(NOT_INITIALIZED)?)
}

impl Runtime {
    /// Of an agent or a pool: its position in `gpus`, or `None` for the CPU, and the pool's number from 1.
    fn owner(&self, handle: u64) -> Answer<(Option<usize>, u64)> {
        let offset = handle.wrapping_sub(self.first_handle);
        match (offset / 16) as usize {
            agent if agent > self.gpus.len() => Err(INVALID_AGENT),
            agent => Ok((agent.checked_sub(1), offset % 16)),
        }
    }
}

unsafe fn put<T>(place: *mut std::ffi::c_void, value: T) -> Answer {
    // SAFETY: the caller's pointer is null or valid for the value.
    let place = unsafe { place.cast::<T>().as_mut() };
    place.map(|place| *place = value).ok_or(INVALID_ARGUMENT)
}

/// Exports each function. Pointers are null or valid.
macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, unused_variables)]
        unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            // SAFETY: as above.
            let answer = || -> $crate::hsa::Answer { unsafe { $body } };
            answer().err().unwrap_or(0)
        }
    )*};
}
use api;

api! {
    fn hsa_init() {
        static STARTS: AtomicU64 = AtomicU64::new(1);
        if MACHINE.amd_gpus.is_empty() {
            return Err(OUT_OF_RESOURCES);
        }
        IDLE.store(MACHINE.idle, Relaxed);
        with_runtime(|runtime| {
            runtime.starts += 1;
            Ok(())
        })
        .or_else(|_| {
            *RUNTIME.lock().unwrap() = Some(Runtime {
                pid: std::process::id(),
                starts: 1,
                first_handle: STARTS.fetch_add(1, Relaxed) << 16,
                gpus: kfd::open(visible()),
                memory: memory::Memory::default(),
                queues: BTreeMap::new(),
            });
            Ok(())
        })
    }
    fn hsa_shut_down() {
        let starts_left = with_runtime(|runtime| {
            runtime.starts -= 1;
            Ok(runtime.starts)
        })?;
        if starts_left == 0 {
            let runtime = RUNTIME.lock().unwrap().take();
            runtime.into_iter().flat_map(|one| one.gpus).for_each(kfd::Card::close);
        }
        Ok(())
    }
}

//! Times the NVML calls that the product makes, and the CUDA calls that the guard adds work to, on
//! the first card.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use test_gpu::{Driver, MEMORY_V2, Route, address_of, ptx};

const NVML_SESSIONS: usize = 5;
const ROUNDS: usize = 100;
const MOST_PROCESSES: usize = 1024;

struct Timer {
    driver: Driver,
    /// By the call's name, with its size where that varies.
    times: BTreeMap<String, Vec<Duration>>,
    errors: BTreeMap<&'static str, c_int>,
}

impl Timer {
    /// How long the call took, if it succeeded.
    fn call(&mut self, name: &'static str, arguments: &[u64]) -> Option<Duration> {
        // The first lookup loads the library, which is no part of the call.
        self.driver.function(name);
        let start = Instant::now();
        // SAFETY: each call in this file has the arguments of cuda.h or nvml.h. A handle that an
        // earlier call failed to give is null, which the driver refuses.
        let outcome = unsafe { self.driver.call(name, arguments) };
        let taken = start.elapsed();
        if let Err(code) = outcome {
            self.errors.insert(name, code);
            return None;
        }
        Some(taken)
    }

    /// Makes the call, and records its time under its name followed by `detail`.
    fn time(&mut self, name: &'static str, detail: &str, arguments: &[u64]) {
        if let Some(taken) = self.call(name, arguments) {
            let label = format!("{name}{detail}");
            self.times.entry(label).or_default().push(taken);
        }
    }

    fn nvml_session(&mut self) {
        self.time("nvmlInit_v2", "", &[]);
        self.time("nvmlShutdown", "", &[]);
    }

    fn start_cuda_and_nvml(&mut self) {
        let mut context = 0u64;
        self.time("cuInit", "", &[0]);
        self.time(
            "cuDevicePrimaryCtxRetain",
            "",
            &[address_of(&mut context), 0],
        );
        self.call("cuCtxSetCurrent", &[context]);
        self.call("nvmlInit_v2", &[]);
    }

    fn cuda_calls(&mut self, image: &CString) {
        let (mut module, mut free, mut total) = (0u64, 0u64, 0u64);
        self.time(
            "cuMemGetInfo_v2",
            "",
            &[address_of(&mut free), address_of(&mut total)],
        );
        for mib in [2, 128] {
            let (size, mut pointer) = (format!(" of {mib} MiB"), 0u64);
            self.time(
                "cuMemAlloc_v2",
                &size,
                &[address_of(&mut pointer), mib << 20],
            );
            self.time("cuMemFree_v2", &size, &[pointer]);
        }
        let arguments = [address_of(&mut module), image.as_ptr() as u64];
        self.time("cuModuleLoadData", "", &arguments);
        self.time("cuModuleUnload", "", &[module]);
    }

    fn nvml_queries(&mut self) {
        let (mut card, mut count, mut uuid) = (0u64, 0u32, [0u8; 96]);
        let (mut memory, mut processes) = ([MEMORY_V2, 0, 0, 0, 0], [[0u64; 3]; MOST_PROCESSES]);
        self.time("nvmlDeviceGetCount_v2", "", &[address_of(&mut count)]);
        self.time(
            "nvmlDeviceGetHandleByIndex_v2",
            "",
            &[0, address_of(&mut card)],
        );
        let arguments = [card, address_of(&mut uuid), uuid.len() as u64];
        self.time("nvmlDeviceGetUUID", "", &arguments);
        let arguments = [address_of(&mut uuid), address_of(&mut card)];
        self.time("nvmlDeviceGetHandleByUUID", "", &arguments);
        for form in ["nvmlDeviceGetMemoryInfo_v2", "nvmlDeviceGetMemoryInfo"] {
            self.time(form, "", &[card, address_of(&mut memory)]);
        }
        for list in [
            "nvmlDeviceGetComputeRunningProcesses_v2",
            "nvmlDeviceGetGraphicsRunningProcesses_v2",
        ] {
            count = MOST_PROCESSES as u32;
            self.time(
                list,
                "",
                &[card, address_of(&mut count), address_of(&mut processes)],
            );
        }
    }
}

fn main() -> ExitCode {
    let image = ptx(0, 0);
    let mut timer = Timer {
        driver: Driver::new(Route::Dlsym),
        times: BTreeMap::new(),
        errors: BTreeMap::new(),
    };
    for _ in 0..NVML_SESSIONS {
        timer.nvml_session();
    }
    timer.start_cuda_and_nvml();
    for _ in 0..ROUNDS {
        timer.cuda_calls(&image);
        timer.nvml_queries();
    }

    for (label, times) in &mut timer.times {
        times.sort();
        let calls = times.len();
        let (median, slowest) = (times[calls / 2], times[calls - 1]);
        println!("note: {label}: median {median:.1?}, slowest {slowest:.1?} of {calls}");
    }
    for (name, code) in &timer.errors {
        println!("FAILED: {name} gave error {code}");
    }
    if !timer.errors.is_empty() {
        return ExitCode::FAILURE;
    }
    println!("ok: {} kinds of call were timed", timer.times.len());
    ExitCode::SUCCESS
}

//! A CUDA program for tests: `cuda-client [ROUTE] WORD[:MIB]...` prints a line for each word.
//! The word `-` takes more words from standard input, a line each.

use std::ffi::{CString, c_int};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::time::Instant;
use std::{env, fs, io, process};

use test_gpu::{Driver, Route, at};

type Answer<T = String> = Result<T, c_int>;
const FLOAT_FORMAT: u64 = 0x20;
/// Pinned memory, on device 0 or on the host.
const ON_DEVICE: [u32; 4] = [1, 0, 1, 0];
const ON_HOST: [u32; 4] = [1, 0, 3, 0];

struct Client {
    driver: Driver,
    has_context: bool,
    /// The calls that undo each allocation.
    held: Vec<(&'static str, Vec<u64>)>,
    next_address: u64,
}

impl Client {
    fn call(&mut self, name: &'static str, arguments: &[u64]) -> Answer<()> {
        // SAFETY: each call in this file has the arguments of cuda.h or nvml.h.
        unsafe { self.driver.call(name, arguments) }
    }

    /// Calls a function whose first argument receives a handle or a figure.
    fn get(&mut self, name: &'static str, arguments: &[u64]) -> Answer<u64> {
        let mut value = 0;
        self.call(name, &[&[at(&mut value)], arguments].concat())
            .map(|()| value)
    }

    fn hold(&mut self, make: &'static str, arguments: &[u64], undo: &'static str) -> Answer<()> {
        self.get(make, arguments)
            .map(|handle| self.held.push((undo, vec![handle])))
    }

    fn start(&mut self) -> Answer<()> {
        if !self.has_context {
            self.call("cuInit", &[0])?;
            let context = self.get("cuDevicePrimaryCtxRetain", &[0])?;
            self.call("cuCtxSetCurrent", &[context])?;
            self.has_context = true;
        }
        Ok(())
    }

    fn uuids(&mut self) -> Answer {
        self.call("cuInit", &[0])?;
        let mut uuids = Vec::new();
        for device in 0..self.get("cuDeviceGetCount", &[])? {
            let mut bytes = [0u8; 16];
            self.call("cuDeviceGetUuid_v2", &[at(&mut bytes), device])?;
            uuids.push(bytes.map(|byte| format!("{byte:02x}")).concat());
        }
        Ok(uuids.join(","))
    }

    /// `FREE/TOTAL` in MiB by CUDA, the device's total, and `FREE/TOTAL` by both forms of NVML's call.
    fn sizes(&mut self, nvml_index: u64) -> Answer {
        let (mut total, mut device, mut old) = (0u64, 0u64, [0u64; 3]);
        let mut new = [40 | 2 << 24, 0u64, 0, 0, 0];
        let free = self.get("cuMemGetInfo_v2", &[at(&mut total)])?;
        let of_device = self.get("cuDeviceTotalMem_v2", &[0])?;
        self.call("nvmlInit_v2", &[])?;
        self.call(
            "nvmlDeviceGetHandleByIndex_v2",
            &[nvml_index, at(&mut device)],
        )?;
        self.call("nvmlDeviceGetMemoryInfo", &[device, at(&mut old)])?;
        self.call("nvmlDeviceGetMemoryInfo_v2", &[device, at(&mut new)])?;
        let [a, b, c, d, e, f, g] =
            [free, total, of_device, old[1], old[0], new[3], new[1]].map(|bytes| bytes >> 20);
        Ok(format!("{a}/{b} {c} {d}/{e} {f}/{g}"))
    }

    fn allocate(&mut self, kind: &str, mib: u64) -> Answer<()> {
        let bytes = mib << 20;
        let mut place = [0u32; 22];
        place[..4].copy_from_slice(if kind.starts_with("host") {
            &ON_HOST
        } else {
            &ON_DEVICE
        });
        // Rows of 1 MiB: 65,536 texels of four floats.
        let (mut flat, mut solid) = (
            [65536, mib, FLOAT_FORMAT | 4 << 32],
            [65536, mib, 1, FLOAT_FORMAT | 4 << 32, 0],
        );
        match kind {
            "alloc" => self.hold("cuMemAlloc_v2", &[bytes], "cuMemFree_v2"),
            "managed" => self.hold("cuMemAllocManaged", &[bytes, 1], "cuMemFree_v2"),
            "pitched" => self.hold(
                "cuMemAllocPitch_v2",
                &[at(&mut 0u64), (1 << 20) - 100, mib, 4],
                "cuMemFree_v2",
            ),
            "async" => self.hold("cuMemAllocAsync", &[bytes], "cuMemFreeAsync"),
            "pool" | "hostpool" => {
                let (pool, mut keep_all) =
                    (self.get("cuMemPoolCreate", &[at(&mut place)])?, u64::MAX);
                self.call("cuMemPoolSetAttribute", &[pool, 4, at(&mut keep_all)])?;
                self.hold("cuMemAllocFromPoolAsync", &[bytes, pool], "cuMemFreeAsync")
            }
            // As PyTorch's expandable segments do, though released at once: only the mapping keeps it.
            "mapped" | "hostmapped" => {
                let (handle, address) = (
                    self.get("cuMemCreate", &[bytes, at(&mut place)])?,
                    self.next_address,
                );
                self.next_address += bytes;
                self.call("cuMemMap", &[address, bytes, 0, handle])?;
                self.held.push(("cuMemUnmap", vec![address, bytes]));
                self.call("cuMemRelease", &[handle])
            }
            "retain" => self
                .hold(
                    "cuMemRetainAllocationHandle",
                    &[self.held.last().unwrap().1[0]],
                    "cuMemRelease",
                )
                .map(|()| self.held.reverse()),
            "array" => self.hold("cuArrayCreate_v2", &[at(&mut flat)], "cuArrayDestroy"),
            "array3d" => self.hold("cuArray3DCreate_v2", &[at(&mut solid)], "cuArrayDestroy"),
            "mipmap" => self.hold(
                "cuMipmappedArrayCreate",
                &[at(&mut solid), 1],
                "cuMipmappedArrayDestroy",
            ),
            "graph" => {
                let (graph, mut node) = (self.get("cuGraphCreate", &[])?, [0u64; 15]);
                node[13] = bytes;
                self.get("cuGraphAddMemAllocNode", &[graph, 0, 0, at(&mut node)])?;
                self.held.push(("cuMemFree_v2", vec![node[14]]));
                Ok(())
            }
            "captured" => {
                self.call("cuStreamBeginCapture_v2", &[])?;
                let held = self.allocate("async", mib);
                self.call("cuStreamEndCapture", &[0, at(&mut 0u64)])
                    .and(held)
            }
            "module" => self.hold(
                "cuModuleLoadData",
                &[CString::new(bytes.to_string()).unwrap().as_ptr() as u64],
                "cuModuleUnload",
            ),
            "context2" => self.hold("cuCtxCreate_v2@3020", &[], "cuCtxDestroy_v2"),
            "context3" => self.hold("cuCtxCreate_v3", &[], "cuCtxDestroy_v2"),
            "context4" => self.hold("cuCtxCreate_v4@13000", &[], "cuCtxDestroy_v2"),
            _ => panic!("no such word: {kind}"),
        }
    }

    fn free(&mut self, index: usize) -> Answer<()> {
        let (name, arguments) = self.held.remove(index);
        self.call(name, &arguments)
    }

    /// Runs `words` in a child of fork, and waits for it unless it is to stay.
    fn fork(&mut self, words: &[&str]) {
        // SAFETY: this program has one thread.
        let child = unsafe { libc::fork() };
        if child == 0 {
            (self.has_context, self.held) = (false, Vec::new());
            words.iter().for_each(|word| self.say(word));
            process::exit(0);
        }
        if !words.contains(&"hold") {
            // SAFETY: the child is ours.
            unsafe { libc::waitpid(child, &mut 0, 0) };
        }
    }

    /// Allocates and frees at random for ever, forks and execs, and keeps its generator
    /// in a file, which shows its progress and outlasts an exec.
    fn churn(&mut self, file: &str) -> Answer {
        let progress = fs::OpenOptions::new().write(true).open(file).unwrap();
        let mut random = fastrand::Rng::with_seed(u64::from_ne_bytes(
            fs::read(file).unwrap().try_into().unwrap(),
        ));
        loop {
            let choice = random.u32(0..400);
            progress
                .write_all_at(&random.get_seed().to_ne_bytes(), 0)
                .unwrap();
            match choice {
                0 => {
                    // The driver lets go first, so that it never holds what the ledger has forgotten.
                    // SAFETY: it takes a device.
                    unsafe { Driver::new(Route::Bypass).call("cuDevicePrimaryCtxReset_v2", &[0])? };
                    panic!(
                        "{}",
                        process::Command::new(env::current_exe().unwrap())
                            .args(env::args().skip(1))
                            .exec()
                    );
                }
                1..5 => self.fork(&["alloc:64"]),
                5..220 => drop(self.allocate(
                    ["alloc", "array", "mapped"][random.usize(..3)],
                    2 * random.u64(1..40),
                )),
                _ if !self.held.is_empty() => self.free(random.usize(..self.held.len()))?,
                _ => {}
            }
        }
    }

    /// The nanoseconds of one allocate-and-free pair beside `live` other allocations, at best.
    fn time_pairs(&mut self, live: u64) -> Answer {
        const PAIRS: u32 = 1_000_000;
        (0..live).try_for_each(|_| self.get("cuMemAlloc_v2", &[256]).map(drop))?;
        let (allocate, free) = (
            self.driver.function("cuMemAlloc_v2"),
            self.driver.function("cuMemFree_v2"),
        );
        let round = |_| {
            let (start, mut pointer) = (Instant::now(), 0u64);
            // SAFETY: their arguments.
            (0..PAIRS).for_each(|_| unsafe {
                assert!(allocate(at(&mut pointer), 256, 0, 0, 0) | free(pointer, 0, 0, 0, 0) == 0)
            });
            start.elapsed()
        };
        Ok(format!(
            "{:.2}",
            (0..5).map(round).min().unwrap().as_secs_f64() * 1e9 / f64::from(PAIRS)
        ))
    }

    fn answer(&mut self, word: &str) -> Answer {
        let (word, detail) = word.split_once(':').unwrap_or((word, "0"));
        let number = || detail.parse().expect("a number");
        match word {
            "uuids" => return self.uuids(),
            "hold" => loop {
                std::thread::park();
            },
            "exec" => panic!(
                "{}",
                process::Command::new(env::current_exe().unwrap())
                    .arg("-")
                    .exec()
            ),
            "fork" => {
                self.fork(&detail.split('+').collect::<Vec<_>>());
                return Ok("forked".to_owned());
            }
            _ => self.start()?,
        }
        let done = match word {
            "sizes" => return self.sizes(number()),
            "churn" => return self.churn(detail),
            "pairs" => return self.time_pairs(number()),
            "free" => self.free(self.held.len() - 1),
            "sync" => self.call("cuStreamSynchronize", &[]),
            "trimgraphs" => self.call("cuDeviceGraphMemTrim", &[]),
            "release" | "reset" => {
                (self.has_context, self.held) = (false, Vec::new());
                self.call(
                    if word == "reset" {
                        "cuDevicePrimaryCtxReset_v2"
                    } else {
                        "cuDevicePrimaryCtxRelease@7000"
                    },
                    &[0],
                )
            }
            kind => self.allocate(kind, number()),
        };
        done.map(|()| "ok".to_owned())
    }

    fn say(&mut self, word: &str) {
        match self.answer(word) {
            Ok(line) => println!("{line}"),
            Err(2) => println!("oom"),
            Err(code) => println!("error {code}"),
        }
    }
}

fn main() {
    let mut words = env::args().skip(1).peekable();
    let routes = [
        ("dlsym", Route::Dlsym),
        ("per-thread", Route::Resolver(2)),
        ("old-resolver", Route::OldResolver),
        ("bypass", Route::Bypass),
    ];
    let route = routes
        .into_iter()
        .find(|(name, _)| words.next_if(|word| word == name).is_some());
    let driver = Driver::new(route.map_or(Route::Resolver(0), |(_, route)| route));
    let mut client = Client {
        driver,
        has_context: false,
        held: Vec::new(),
        next_address: 1 << 40,
    };
    for word in words {
        match word.as_str() {
            "-" => io::stdin()
                .lines()
                .for_each(|line| client.say(&line.unwrap())),
            word => client.say(word),
        }
    }
}

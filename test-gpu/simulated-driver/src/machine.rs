//! The description file.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::Deserialize;

pub const MIB: u64 = 1 << 20;

#[derive(Deserialize, PartialEq, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    NotLoaded,
    VersionMismatch,
    Hang,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Machine {
    /// In the order of PCI addresses.
    pub gpus: Vec<Gpu>,
    /// In the order of KFD's nodes.
    pub amd_gpus: Vec<AmdGpu>,
    pub intel_gpus: Vec<IntelGpu>,
    /// The driver accepts a cgroup's limit, and never applies it.
    pub ignores_limits: bool,
    /// What a context takes, or with HSA a queue.
    pub context_mib: u64,
    /// What each executable graph and each green context takes.
    pub object_mib: u64,
    /// Such as `535.54.03`. Without one, the driver is a 580.
    driver_version: Option<String>,
    pub microseconds: Durations,
    pub fault: Option<Fault>,
    /// For benchmarks: allocations and frees do no work.
    pub idle: bool,
}

/// For benchmarks: the least time that each kind of call takes.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Durations {
    pub nvml_init: u64,
    pub listing: u64,
    pub context: u64,
    pub memory_info: u64,
    pub allocate_or_free: u64,
    pub load: u64,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Gpu {
    pub name: String,
    pub minor: u32,
    pub memory_mib: u64,
    pub reserved_mib: u64,
    pub cpus: Vec<usize>,
    /// The index of the card at the far end of each NVLink.
    pub links: Vec<usize>,
    pub exclusive: bool,
    pub lost: bool,
    /// It uses the host's memory, as a GB10 does.
    pub integrated: bool,
    /// Present in MIG mode.
    pub slices: Option<Vec<Slice>>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Slice {
    pub profile: String,
    pub memory_mib: u64,
    pub gi: u32,
    pub ci: u32,
}

/// A card, or one of its partitions. `simulated-kfd` reads these too.
#[derive(Deserialize, Default)]
#[serde(default)]
pub struct AmdGpu {
    pub product: String,
    pub gpu_id: u32,
    /// Of its render file.
    pub minor: u32,
    /// Its PCI bus times 256, plus its number among its card's partitions.
    pub location: u32,
    pub unique_id: u64,
    pub memory_mib: u64,
    pub reserved_mib: u64,
    /// Of the whole card. One that uses the host's memory may have none.
    card_mib: Option<u64>,
}

impl AmdGpu {
    /// Under which its processes' figures are kept.
    pub fn key(&self) -> String {
        format!("AMD-{}", self.gpu_id)
    }

    pub fn uuid(&self) -> String {
        match self.unique_id {
            0 => "GPU-XX".to_owned(),
            id => format!("GPU-{id:016x}"),
        }
    }

    pub fn dmem_region(&self) -> String {
        format!("drm/0000:{:02x}:00.0/vram", self.location >> 8)
    }
}

/// Only the kernel's files know it.
#[derive(Deserialize)]
pub struct IntelGpu {
    bus: u32,
    memory_mib: u64,
}

/// A card, or one of its slices.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub struct Unit {
    pub index: usize,
    pub slice: Option<usize>,
}

pub fn description_path() -> Option<PathBuf> {
    std::env::var_os("SIMULATED_GPUS").map(PathBuf::from)
}

pub static MACHINE: LazyLock<Machine> = LazyLock::new(|| match description_path() {
    Some(path) => serde_json::from_slice(&std::fs::read(path).expect("SIMULATED_GPUS"))
        .expect("SIMULATED_GPUS"),
    None => Machine {
        fault: Some(Fault::NotLoaded),
        ..Machine::default()
    },
});

impl Machine {
    pub fn driver_version(&self) -> &str {
        self.driver_version.as_deref().unwrap_or("580.00.00")
    }

    /// Each with its bytes.
    pub fn dmem_regions(&self) -> Vec<(String, u64)> {
        let cards = self.amd_gpus.iter().filter(|gpu| gpu.location & 7 == 0);
        let of_amd = cards.filter_map(|gpu| Some((gpu.dmem_region(), gpu.card_mib? * MIB)));
        let of_intel = self.intel_gpus.iter().flat_map(|gpu| {
            let region = |name| format!("drm/0000:{:02x}:00.0/{name}", gpu.bus);
            [
                (region("vram0"), gpu.memory_mib * MIB),
                (region("stolen"), 64 * MIB),
            ]
        });
        of_amd.chain(of_intel).collect()
    }

    /// The version's first two numbers.
    pub fn release(&self) -> (u32, u32) {
        let mut numbers = self
            .driver_version()
            .split('.')
            .map(|number| number.parse().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }
}

/// Does `work`, and spins until it has taken this long. A sleep would be less exact.
pub fn taking<T>(microseconds: u64, work: impl FnOnce() -> T) -> T {
    let end = Instant::now() + Duration::from_micros(microseconds);
    let result = work();
    while Instant::now() < end {}
    result
}

pub fn units() -> impl Iterator<Item = Unit> {
    MACHINE.gpus.iter().enumerate().flat_map(|(index, gpu)| {
        let slices = (0..gpu.slices.as_ref().map_or(0, Vec::len)).map(Some);
        [None]
            .into_iter()
            .chain(slices)
            .map(move |slice| Unit { index, slice })
    })
}

impl Unit {
    pub fn gpu(self) -> &'static Gpu {
        &MACHINE.gpus[self.index]
    }

    pub fn mig(self) -> Option<&'static Slice> {
        self.gpu().slices.as_ref()?.get(self.slice?)
    }

    pub fn total_bytes(self) -> u64 {
        self.mig()
            .map_or(self.gpu().memory_mib, |slice| slice.memory_mib)
            * MIB
    }

    /// The first two bytes are the index and the slice's number from 1, so a test can read them.
    pub fn uuid_bytes(self) -> [u8; 2] {
        [
            self.index as u8,
            self.slice.map_or(0, |slice| slice as u8 + 1),
        ]
    }

    pub fn uuid(self) -> String {
        let [index, slice] = self.uuid_bytes();
        let kind = if self.slice.is_some() { "MIG" } else { "GPU" };
        format!("{kind}-{index:02x}{slice:02x}0000-0000-0000-0000-000000000000")
    }

    /// Whether the device cgroup allows it.
    pub fn is_allowed(self) -> bool {
        let minor = self.gpu().minor;
        let capability = self
            .mig()
            .map(|slice| format!("-caps/nvidia-cap{}", minor * 135 + slice.gi * 9 + 3));
        [Some(minor.to_string()), capability]
            .into_iter()
            .flatten()
            .all(|name| !is_denied(&format!("/dev/nvidia{name}")))
    }
}

/// By the device cgroup. A file that does not exist stands in nobody's way.
pub fn is_denied(path: &str) -> bool {
    let path = std::ffi::CString::new(path).unwrap();
    // SAFETY: a C string.
    let is_allowed = unsafe { libc::access(path.as_ptr(), libc::R_OK) } == 0;
    !is_allowed && std::io::Error::last_os_error().raw_os_error() == Some(libc::EPERM)
}

//! The cards, and what ROCm's runtime calls them.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use rustix::fs::Access;

use super::{CardName, ROOT};
use crate::files;

/// A whole card, or one partition of a card.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gpu {
    pub name: CardName,
    /// The file that gives access to it, such as `/dev/dri/renderD128`.
    pub render_file: String,
    /// Its architecture as a decimal number: 90010 is gfx90a.
    pub gfx_version: u64,
    /// 0 if it has none.
    unique_id: u64,
    folder: String,
}

/// From a file with a name and a number on each line.
fn property(properties: &str, name: &str) -> Option<u64> {
    let mut lines = properties.lines();
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// In the order in which ROCm numbers them. The kernel hides those that the caller's cgroup denies.
pub fn gpus() -> Vec<Gpu> {
    let nodes = format!("{ROOT}/topology/nodes");
    let numbers = files::numbers_in(&nodes).into_iter();
    numbers
        .filter_map(|number| Gpu::read(format!("{nodes}/{number}")))
        .collect()
}

impl Gpu {
    /// `None` for a node that stands for CPUs.
    fn read(folder: String) -> Option<Self> {
        let gpu_id = files::read(&format!("{folder}/gpu_id"))?;
        let gpu_id = gpu_id.trim().parse().ok().filter(|&id| id != 0)?;
        let properties = files::read(&format!("{folder}/properties"))?;
        let get = |name| property(&properties, name);
        Some(Self {
            name: CardName {
                domain: get("domain").unwrap_or(0) as u32,
                location: get("location_id")? as u32,
                gpu_id,
            },
            render_file: format!("/dev/dri/renderD{}", get("drm_render_minor")?),
            gfx_version: get("gfx_target_version").unwrap_or(0),
            unique_id: get("unique_id").unwrap_or(0),
            folder,
        })
    }

    /// Its memory banks have this. Its own `local_mem_size` is 0 on all but the oldest kernels.
    pub fn memory_bytes(&self) -> u64 {
        let banks = format!("{}/mem_banks", self.folder);
        let size_of = |bank| {
            let properties = files::read(&format!("{banks}/{bank}/properties"))?;
            property(&properties, "size_in_bytes")
        };
        files::numbers_in(&banks)
            .into_iter()
            .filter_map(size_of)
            .sum()
    }

    /// ROCm's UUID for it, if that picks it out of `all`.
    pub fn uuid_among(&self, all: &[Self]) -> Option<String> {
        let namesakes = all.iter().filter(|other| other.unique_id == self.unique_id);
        (self.unique_id != 0 && namesakes.count() == 1)
            .then(|| format!("GPU-{:016x}", self.unique_id))
    }
}

/// The value of [`super::VISIBLE_DEVICES`] that gives the calling process these cards: UUIDs where they
/// have one, as those hold in any container. `None` if it cannot open one of them.
pub fn visible_devices(cards: &[CardName]) -> Option<String> {
    let mut openable = gpus();
    openable.retain(|gpu| rustix::fs::access(&gpu.render_file, Access::READ_OK).is_ok());
    let name_of = |card: &CardName| {
        let number = openable.iter().position(|gpu| gpu.name == *card)?;
        let uuid = openable[number].uuid_among(&openable);
        Some(uuid.unwrap_or_else(|| number.to_string()))
    };
    let names: Option<Vec<_>> = cards.iter().map(name_of).collect();
    Some(names?.join(","))
}

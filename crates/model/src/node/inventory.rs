//! What the driver reports of a node's cards.

use std::collections::BTreeMap;

use super::cards::Maker;
use crate::{Change, Error, Result, error, refuse};

/// A whole card, or one MIG slice or AMD partition of a card that is cut up.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Device {
    pub maker: Maker,
    /// What our records call it. NVML gives one, and AMD's are named by where they are.
    pub uuid: String,
    /// What ROCm takes in place of its index. Some cards have none, and partitions may share one.
    pub rocm_uuid: Option<String>,
    /// Its maker's index of the card. NVIDIA's follow PCI addresses.
    pub index: u32,
    /// The card's device file, and for a slice those of its GPU instance and compute instance.
    pub files: Vec<String>,
    /// The card's name as Slurm spells it, such as `nvidia_a100-sxm4-40gb`.
    pub model: String,
    /// A slice's profile, such as `1g.5gb`.
    pub profile: Option<String>,
    /// 0 for one of NVIDIA's that uses the host's memory.
    pub total_mib: u64,
    /// For one of AMD's: the total is how much of the host's memory the driver lets it use.
    pub uses_host_memory: bool,
    /// The part of the total that the driver keeps.
    pub reserved_mib: u64,
    /// The machine's numbers of the CPUs nearest to the card.
    pub cpus: Vec<usize>,
    /// The sockets of those CPUs, as Slurm numbers them. Empty where that is not known.
    pub sockets: Vec<u32>,
    /// The number of NVLinks to each card, by index.
    pub links: BTreeMap<u32, u32>,
    /// False in an exclusive or prohibited compute mode.
    pub shareable: bool,
}

impl Device {
    /// The name in which a configured type must occur.
    pub fn full_type(&self) -> String {
        match &self.profile {
            Some(profile) => format!("{}_{profile}", self.model),
            None => self.model.clone(),
        }
    }

    /// A share of the host's memory would be promised twice: by us, and by Slurm as `--mem`.
    pub fn require_own_memory(&self) -> Result {
        let (file, model) = (&self.files[0], &self.model);
        if self.total_mib == 0 {
            refuse!(
                Driver,
                "{file} ({model}) has no memory of its own: it uses the host's, which Slurm gives out by --mem",
                "offer no gpu_mem on this node, and share the card with Slurm's shard"
            );
        }
        Ok(())
    }

    /// How much of the host's memory is for shares is the site's decision, and not the driver's.
    pub fn require_countable(&self) -> Result {
        let (file, model) = (&self.files[0], &self.model);
        if self.uses_host_memory {
            refuse!(
                Driver,
                "{file} ({model}) uses the host's memory, which Slurm also gives out by --mem",
                "give its part for shares with --size, and take as much off the node's RealMemory"
            );
        }
        self.require_own_memory()
    }

    pub fn require_shareable(&self) -> Result {
        let (file, index) = (&self.files[0], self.index);
        if !self.shareable {
            refuse!(
                Driver,
                "{file} is in an exclusive or prohibited compute mode, so jobs cannot share it",
                "run `nvidia-smi -i {index} -c DEFAULT`"
            );
        }
        Ok(())
    }

    pub fn usable_mib(&self) -> u64 {
        self.total_mib.saturating_sub(self.reserved_mib)
    }

    pub fn short_type(&self) -> &str {
        self.profile.as_deref().unwrap_or(&self.model)
    }

    /// As in Slurm, a type is any part of the detected name.
    pub fn is_of_type(&self, gpu_type: &str) -> bool {
        self.full_type().contains(&gpu_type.to_ascii_lowercase())
    }

    /// Its `Links` value among `devices`, or `None` where no two of them are linked.
    pub fn links_among(&self, devices: &[&Self]) -> Option<String> {
        let links = |from: &Self, to: &Self| {
            let count = from.links.get(&to.index).filter(|_| from.maker == to.maker);
            count.copied().unwrap_or(0)
        };
        let has_links = |from: &&Self| devices.iter().any(|to| links(from, to) > 0);
        let value = |other: &&Self| {
            if other.uuid == self.uuid {
                "-1".to_owned()
            } else {
                links(self, other).to_string()
            }
        };
        let values: Vec<_> = devices.iter().map(value).collect();
        devices.iter().any(has_links).then(|| values.join(","))
    }
}

/// By maker, and then in the order of its indexes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inventory(pub Vec<Device>);

impl Inventory {
    pub fn has_slices(&self) -> bool {
        self.0.iter().any(|device| device.profile.is_some())
    }

    /// Such as `7 x 1g.5gb, 1 x tesla_t4`.
    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for device in &self.0 {
            *counts.entry(device.short_type()).or_default() += 1;
        }
        if counts.is_empty() {
            return "no GPU".to_owned();
        }
        let counts = counts
            .iter()
            .map(|(name, count)| format!("{count} x {name}"));
        counts.collect::<Vec<_>>().join(", ")
    }

    /// The error for a config that describes other hardware than this.
    pub fn mismatch(&self, what: &str) -> Error {
        let summary = self.summary();
        error!(
            OtherHardware,
            "{what}; the driver has {summary}",
            "if a card is lost or its slices or partitions have changed, restore it, or write the lines that `sgpumem config` prints"
        )
        .mended_by(Change::DescribeCards)
    }
}

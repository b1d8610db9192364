//! The device table: what slurmd learns at config load and hands to each slurmstepd.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::gpu_mem_conf::GpuMemConf;
use crate::{Refusal, refuse};

/// Raise this only for a change that the default of a new field cannot express.
const PAYLOAD_VERSION: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceKind {
    Character,
    Block,
    /// A stand-in that is no device, or a file that was not looked at.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceFile {
    pub path: String,
    pub kind: DeviceKind,
    pub major: u32,
    pub minor: u32,
}

/// One schedulable GPU. Its position in the table is its bit in Slurm's bitmaps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub files: Vec<DeviceFile>,
    /// What CUDA calls it when every device is visible and ordered by PCI address.
    pub number: u32,
    pub uuid: Option<String>,
}

/// Which vendors' variables a node sets: gres.conf's `Flags`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vendors {
    pub nvidia: bool,
    pub amd: bool,
    pub intel: bool,
    pub opencl: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardTable {
    pub cards: Vec<Card>,
    pub vendors: Vendors,
    /// Name cards by UUID, where they have one.
    pub use_uuids: bool,
    #[serde(default, rename = "site")]
    pub conf: GpuMemConf,
}

/// The number that ends a device file's name.
pub fn number_in_name(path: &str) -> Option<u32> {
    let stem = path.trim_end_matches(|c: char| c.is_ascii_digit());
    path[stem.len()..].parse().ok()
}

impl CardTable {
    /// Two cards under one name in `CUDA_VISIBLE_DEVICES` would be one card, overbooked.
    pub fn check_distinct(&self) -> Result<(), Refusal> {
        let mut seen = BTreeMap::new();
        for card in &self.cards {
            let paths: Vec<_> = card.files.iter().map(|file| file.path.as_str()).collect();
            let paths = paths.join(",");
            let name = match self.uuid_of(card) {
                Some(uuid) => uuid.to_owned(),
                None if self.vendors.nvidia => card.number.to_string(),
                None => paths.clone(),
            };
            if let Some(first) = seen.insert(name.clone(), paths.clone()) {
                refuse!(
                    "{first} and {paths} would both be GPU {name} to a job; \
                     in gres.conf give each GPU its own device file, such as /dev/nvidia[0-1]"
                );
            }
        }
        Ok(())
    }

    pub fn uuid_of<'a>(&self, card: &'a Card) -> Option<&'a str> {
        card.uuid.as_deref().filter(|_| self.use_uuids)
    }

    pub fn to_payload(&self) -> Vec<u8> {
        let mut payload = PAYLOAD_VERSION.to_be_bytes().to_vec();
        serde_json::to_writer(&mut payload, self).expect("a card table is plain data");
        payload
    }

    /// After an upgrade, the sender may be an older slurmd that is still running.
    pub fn from_payload(payload: &[u8]) -> Result<Self, Refusal> {
        match payload
            .strip_prefix(&PAYLOAD_VERSION.to_be_bytes())
            .map(serde_json::from_slice)
        {
            Some(Ok(table)) => Ok(table),
            _ => refuse!("slurmd runs another release of the gpu_mem plugin; restart slurmd"),
        }
    }
}

//! The card table: what slurmd learns at config load and hands to each slurmstepd.

use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::gpu_mem_conf::GpuMemConf;
use crate::{Result, refuse};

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

/// A vendor whose driver we can ask.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Maker {
    /// Also that of a card which no driver knows, as Slurm's own default is CUDA's variable.
    #[default]
    Nvidia,
    Amd,
}

impl fmt::Display for Maker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
        })
    }
}

/// One schedulable GPU. Its position in the table is its bit in Slurm's bitmaps.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub files: Vec<DeviceFile>,
    #[serde(default)]
    pub maker: Maker,
    /// What its maker's library calls it when every device is visible, and for CUDA ordered by PCI address.
    pub number: u32,
    /// What our records call it.
    pub uuid: Option<String>,
    /// See [`super::inventory::Device::rocm_uuid`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rocm_uuid: Option<String>,
    /// The machine's numbers of the CPUs that are near it, for `--gpu-bind=closest`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub near_cpus: Vec<RangeInclusive<usize>>,
}

impl Card {
    /// The UUID that its maker's library takes in place of its number.
    pub fn library_uuid(&self) -> Option<&str> {
        match self.maker {
            Maker::Nvidia => self.uuid.as_deref(),
            Maker::Amd => self.rocm_uuid.as_deref(),
        }
    }
}

/// Which vendors' variables a node sets: gres.conf's `Flags`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vendors {
    pub nvidia: bool,
    pub amd: bool,
    pub intel: bool,
    pub opencl: bool,
}

impl Vendors {
    /// What Slurm assumes where gres.conf names none.
    pub const ALL: Self = Self {
        nvidia: true,
        amd: true,
        intel: true,
        opencl: true,
    };

    pub fn union(self, other: Self) -> Self {
        Self {
            nvidia: self.nvidia || other.nvidia,
            amd: self.amd || other.amd,
            intel: self.intel || other.intel,
            opencl: self.opencl || other.opencl,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardTable {
    pub cards: Vec<Card>,
    pub vendors: Vendors,
    /// Name cards by UUID, where they have one.
    pub use_uuids: bool,
    /// The name is that of the first stored format.
    #[serde(default, rename = "site")]
    pub conf: GpuMemConf,
}

impl CardTable {
    /// The UUID by which jobs are to name the card, unless they are to use its number.
    pub fn uuid_of<'a>(&self, card: &'a Card) -> Option<&'a str> {
        card.library_uuid().filter(|_| self.use_uuids)
    }

    pub fn has_cards_of(&self, maker: Maker) -> bool {
        self.cards.iter().any(|card| card.maker == maker)
    }

    /// Refuses if a card would have another position than in `older`, with as many cards in all. The
    /// controller knows the cards of running jobs by position alone. It ends those jobs if their number changes.
    pub fn check_positions_stay(&self, older: &Self) -> Result {
        let is_same = |card: &Card, other: &Card| match card.uuid.as_ref().zip(other.uuid.as_ref())
        {
            Some((uuid, other_uuid)) => uuid == other_uuid,
            None => card.files == other.files,
        };
        for (now, card) in self
            .cards
            .iter()
            .enumerate()
            .filter(|_| self.cards.len() == older.cards.len())
        {
            let before = older.cards.iter().position(|other| is_same(card, other));
            if let Some(before) = before.filter(|&before| before != now) {
                let file = card.files.last().map_or("", |file| &file.path);
                refuse!(
                    NodeLines,
                    "{file} would move from position {before} to {now} among the node's GPUs while jobs hold them, \
                     and so be given out twice",
                    "restore the order in gres.conf, or drain the node and let its jobs end first"
                );
            }
        }
        Ok(())
    }

    pub fn to_payload(&self) -> Vec<u8> {
        let mut payload = PAYLOAD_VERSION.to_be_bytes().to_vec();
        serde_json::to_writer(&mut payload, self).expect("a card table is plain data");
        payload
    }

    /// After an upgrade, the sender may be an older slurmd that is still running.
    pub fn from_payload(payload: &[u8]) -> Result<Self> {
        match payload
            .strip_prefix(&PAYLOAD_VERSION.to_be_bytes())
            .map(serde_json::from_slice)
        {
            Some(Ok(table)) => Ok(table),
            _ => refuse!(
                Daemon,
                "slurmd sent a card table that this release cannot read",
                "restart slurmd"
            ),
        }
    }
}

//! The grant: what Slurm has given one job on this node. slurmstepd takes it from the signed launch
//! credential and records it as root, so the watchdog can trust it.

use std::fs;
use std::path::Path;

use gpu_mem_model::Result;
use serde::{Deserialize, Serialize};

use crate::version::{self, RECORD_VERSION};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grant {
    pub job: u32,
    pub user: u32,
    /// From [`distinct_cards`], in the order of the job's `CUDA_VISIBLE_DEVICES`.
    pub cards: Vec<CardShare>,
    /// gpu_mem.conf's `PeakNotice` as the job began. The SPANK plugin reads no config itself.
    pub peak_notice: bool,
    /// The same for `PeakInAdminComment`.
    pub peak_in_admin_comment: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardShare {
    /// Without one, the share covers all cards together.
    pub uuid: Option<String>,
    pub mib: u64,
}

impl CardShare {
    pub fn bytes(&self) -> u64 {
        self.mib.saturating_mul(1 << 20)
    }
}

/// Cards can have a limit each only if NVML has named them all. Otherwise they get one for their sum.
pub fn distinct_cards(cards: Vec<CardShare>) -> Vec<CardShare> {
    if cards.iter().all(|card| card.uuid.is_some()) {
        return cards;
    }
    let mib = cards.iter().map(|card| card.mib).sum();
    vec![CardShare { uuid: None, mib }]
}

/// The fields that every version of the record has, and all that version 1 says of the share.
/// A watchdog of any release can hold a job to these, so they must never be dropped: to an older
/// one, a missing `mib` is a share of 0.
#[derive(Deserialize)]
struct Summary {
    job: u32,
    user: u32,
    /// Over all cards.
    mib: u64,
    /// The card's UUID, if there is just one card and NVML knows it.
    card: Option<String>,
}

/// It repeats the fields of [`Summary`], as serde's `flatten` would add to every launch's plugins.
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(default)]
    version: u32,
    job: u32,
    user: u32,
    mib: u64,
    card: Option<String>,
    /// Version 1 has none.
    cards: Option<Vec<CardShare>>,
    peak_notice: bool,
    peak_in_admin_comment: bool,
}

impl Grant {
    pub fn total_mib(&self) -> u64 {
        self.cards.iter().map(|card| card.mib).sum()
    }

    pub(crate) fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        let only_card = match &self.cards[..] {
            [only] => only.uuid.clone(),
            _ => None,
        };
        serde_json::to_vec(&Record {
            version: RECORD_VERSION,
            job: self.job,
            user: self.user,
            mib: self.total_mib(),
            card: only_card,
            cards: Some(self.cards.clone()),
            peak_notice: self.peak_notice,
            peak_in_admin_comment: self.peak_in_admin_comment,
        })
    }

    pub(crate) fn read(path: &Path) -> Result<Option<Self>> {
        let Some(record) = version::read_record::<Record>(path)? else {
            return Ok(None);
        };
        let (uuid, mib) = (record.card, record.mib);
        Ok(Some(Self {
            job: record.job,
            user: record.user,
            cards: record.cards.unwrap_or(vec![CardShare { uuid, mib }]),
            peak_notice: record.peak_notice,
            peak_in_admin_comment: record.peak_in_admin_comment,
        }))
    }

    /// Reads only the [`Summary`], whatever the version.
    pub(crate) fn read_summary(path: &Path) -> Option<Self> {
        let summary: Summary = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
        let (uuid, mib) = (summary.card, summary.mib);
        Some(Self {
            job: summary.job,
            user: summary.user,
            cards: vec![CardShare { uuid, mib }],
            ..Self::default()
        })
    }
}

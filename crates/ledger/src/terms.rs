//! The terms: the text in `SLURM_GPU_MEM_GUARD` that tells the guard what to hold a process to.
//!
//! ```text
//! version:2,step:0,card:GPU-5e1f,job_mib:4096,step_mib:1024,ledger:/run/slurm-gpu-mem/n1/7/ledger
//! ```
//!
//! The four fields from `card` on are repeated for each card. There is no `=`, space or semicolon,
//! so the text passes unquoted through a shell or an option such as `--env NAME=VALUE`.
//!
//! Version 1 has no names and one card: `JOB_MIB,STEP_MIB,STEP,CARD,LEDGER`.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::ffi::CStr;
use core::fmt;
use core::str::FromStr;

/// The variable that holds the terms.
pub const VARIABLE: &CStr = c"SLURM_GPU_MEM_GUARD";
/// The newest form that this release reads, and the one that it writes.
pub const VERSION: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Terms {
    /// Processes with the same number share each card's `step_mib`.
    pub step: u64,
    /// At least one. If there are several, each has a UUID.
    pub cards: Vec<CardTerms>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CardTerms {
    /// As NVML gives it. Without one, the limits cover all cards together.
    pub uuid: Option<String>,
    pub job_mib: u64,
    pub step_mib: u64,
    /// The path of the job's ledger for this card. Without one, each process is limited alone.
    pub ledger: Option<String>,
}

/// Why a text gives no terms. Neither case may be taken to mean that there is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unreadable {
    /// A later release wrote it, in this version.
    TooNew(u32),
    Damaged,
}

impl FromStr for Terms {
    type Err = Unreadable;

    fn from_str(text: &str) -> Result<Self, Unreadable> {
        let Some(versioned) = text.strip_prefix("version:") else {
            return parse_version_1(text).ok_or(Unreadable::Damaged);
        };
        let (version, fields) = versioned.split_once(',').unwrap_or((versioned, ""));
        match version.parse() {
            Ok(VERSION) => parse_named_fields(fields).ok_or(Unreadable::Damaged),
            Ok(version) if version > VERSION => Err(Unreadable::TooNew(version)),
            _ => Err(Unreadable::Damaged),
        }
    }
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

/// The value of a `name:value` field, if it has this name.
fn value_of<'a>(name: &str, field: Option<&'a str>) -> Option<&'a str> {
    field?.strip_prefix(name)?.strip_prefix(':')
}

fn parse_named_fields(text: &str) -> Option<Terms> {
    let mut fields = text.split(',').peekable();
    let step = value_of("step", fields.next())?.parse().ok()?;
    let mut cards = Vec::new();
    while fields.peek().is_some() {
        cards.push(CardTerms {
            uuid: unless_empty(value_of("card", fields.next())?),
            job_mib: value_of("job_mib", fields.next())?.parse().ok()?,
            step_mib: value_of("step_mib", fields.next())?.parse().ok()?,
            ledger: unless_empty(value_of("ledger", fields.next())?),
        });
    }
    let can_tell_cards_apart = cards.len() == 1 || cards.iter().all(|card| card.uuid.is_some());
    (!cards.is_empty() && can_tell_cards_apart).then_some(Terms { step, cards })
}

fn parse_version_1(text: &str) -> Option<Terms> {
    let mut fields = text.splitn(5, ',');
    let job_mib = fields.next()?.parse().ok()?;
    let step_mib = fields.next()?.parse().ok()?;
    let step = fields.next()?.parse().ok()?;
    let card = CardTerms {
        uuid: unless_empty(fields.next()?),
        job_mib,
        step_mib,
        ledger: unless_empty(fields.next()?),
    };
    Some(Terms {
        step,
        cards: vec![card],
    })
}

impl fmt::Display for Terms {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "version:{VERSION},step:{}", self.step)?;
        for card in &self.cards {
            write!(
                formatter,
                ",card:{},job_mib:{},step_mib:{},ledger:{}",
                card.uuid.as_deref().unwrap_or_default(),
                card.job_mib,
                card.step_mib,
                card.ledger.as_deref().unwrap_or_default(),
            )?;
        }
        Ok(())
    }
}

//! Adds up NVML's list of processes into what each job holds on each card.

use gpu_mem_state::grant::Grant;
use gpu_mem_vendor::ProcessUse;

use crate::owners::Owner;

/// A process's memory on one card as NVML lists it, and whose the process is.
pub struct Listed {
    pub process: ProcessUse,
    pub owner: Owner,
}

/// A job's share and use of one card, in bytes.
#[derive(Debug, PartialEq, Eq)]
pub struct Holding<'a> {
    /// `None` for a share whose card NVML could not name, while the job uses no card.
    pub uuid: Option<&'a str>,
    /// 0 on a card that is not the job's.
    pub share: u64,
    pub used: u64,
}

pub fn processes_of(job: u32, listed: &[Listed]) -> impl Iterator<Item = &ProcessUse> {
    let own = listed
        .iter()
        .filter(move |one| one.owner.job() == Some(job));
    own.map(|one| &one.process)
}

/// The same for a list that is sorted by job, without going through all of it.
pub fn part_of(job: u32, sorted: &[Listed]) -> &[Listed] {
    let rest = &sorted[sorted.partition_point(|one| one.owner.job() < Some(job))..];
    &rest[..rest.partition_point(|one| one.owner.job() == Some(job))]
}

/// One for each card of the grant, in its order, and then one for each other card that the job uses.
/// A share with no UUID covers all cards, and is taken to be on the first that the job uses.
pub fn holdings<'a>(grant: &'a Grant, listed: &'a [Listed]) -> Vec<Holding<'a>> {
    let mut holdings = Vec::new();
    for card in &grant.cards {
        holdings.push(Holding {
            uuid: card.uuid.as_deref(),
            share: card.bytes(),
            used: 0,
        });
    }
    for process in processes_of(grant.job, listed) {
        let uuid = Some(process.uuid.as_str());
        let covers_all_cards = grant.cards.iter().position(|card| card.uuid.is_none());
        match covers_all_cards.or_else(|| holdings.iter().position(|held| held.uuid == uuid)) {
            Some(at) => {
                holdings[at].uuid = holdings[at].uuid.or(uuid);
                holdings[at].used += process.bytes;
            }
            None => holdings.push(Holding {
                uuid,
                share: 0,
                used: process.bytes,
            }),
        }
    }
    holdings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{grant, in_job};

    fn in_mib<'a>(grant: &'a Grant, listed: &'a [Listed]) -> Vec<(&'a str, u64, u64)> {
        let held = holdings(grant, listed).into_iter();
        held.map(|held| (held.uuid.unwrap(), held.share >> 20, held.used >> 20))
            .collect()
    }

    #[test]
    fn each_card_is_added_up_by_itself() {
        let listed = [
            in_job(7, "C", 5),
            in_job(7, "A", 100),
            in_job(8, "A", 900),
            in_job(7, "A", 20),
        ];
        assert_eq!(
            in_mib(&grant(7, &[("B", 500), ("A", 200)]), &listed),
            [("B", 500, 0), ("A", 200, 120), ("C", 0, 5)]
        );
    }

    #[test]
    fn a_share_with_no_uuid_covers_all_cards() {
        let listed = [in_job(7, "B", 100), in_job(7, "A", 20)];
        assert_eq!(in_mib(&grant(7, &[("", 500)]), &listed), [("B", 500, 120)]);
    }
}

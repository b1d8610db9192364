//! Which jobs to end and which to warn, over all cards. Each card is judged by
//! [`gpu_mem_model::report::verdict`].

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_mem_model::report::verdict::{self, Card, Offence, Tenant};
use gpu_mem_state::grant::Grant;

use crate::holdings::{Listed, holdings};
use crate::owners::Owner;

/// The time between rounds.
pub const INTERVAL: Duration = Duration::from_secs(1);

/// A job that has a step on the node and is not being ended. It claims its whole share, used or not.
pub struct Claimant {
    pub grant: Grant,
    /// `None` unless it has been over a share for the grace period.
    pub excess: Option<LastingExcess>,
}

#[derive(Clone, Copy)]
pub struct LastingExcess {
    pub over_for: Duration,
    /// Whether all of the job's CUDA processes run under the guard.
    pub is_guarded: bool,
}

/// What to tell each job, by its id.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub to_end: BTreeMap<u32, String>,
    pub to_warn: BTreeMap<u32, String>,
}

/// The cards that are used or claimed by a job with a lasting excess, by UUID.
fn cards_to_judge<'a>(
    claimants: &'a [Claimant],
    listed: &'a [Listed],
    usable_bytes: impl Fn(&str) -> Option<u64>,
) -> BTreeMap<&'a str, Card> {
    let mut cards = BTreeMap::<_, Card>::new();
    for Claimant { grant, excess } in claimants {
        for held in holdings(grant, listed) {
            let Some(uuid) = held.uuid else { continue };
            cards.entry(uuid).or_default().tenants.push(Tenant {
                job: grant.job,
                share: held.share,
                used: held.used,
                is_past_grace: excess.is_some(),
                is_guarded: excess.is_some_and(|excess| excess.is_guarded),
            });
        }
    }
    cards.retain(|_, card| card.tenants.iter().any(|tenant| tenant.is_past_grace));
    for (&uuid, card) in &mut cards {
        let strangers = listed.iter().filter(|one| {
            one.process.uuid == uuid && matches!(one.owner, Owner::Outside | Owner::OtherJob)
        });
        card.used_by_strangers = strangers.map(|one| one.process.bytes).sum();
        card.usable = usable_bytes(uuid);
    }
    cards
}

/// Over all cards, in the order that each card has: far over, then unguarded, then guarded.
fn gravest_offence<'a>(
    cards: &BTreeMap<&'a str, Card>,
    tolerance: u64,
) -> Option<(&'a str, Offence)> {
    let first_on =
        |(&uuid, card): (&&'a str, &Card)| Some((uuid, *card.offences(tolerance).first()?));
    let offences = cards.iter().filter_map(first_on);
    offences.min_by_key(|(_, offence)| (offence.crowds_others, offence.tenant.is_trusted()))
}

/// `usable_bytes` gives what the driver can give out of a card, and `tolerance` is in bytes.
pub fn decide(
    claimants: &[Claimant],
    listed: &[Listed],
    usable_bytes: impl Fn(&str) -> Option<u64>,
    tolerance: u64,
) -> Decision {
    let by_job: BTreeMap<_, _> = claimants.iter().map(|one| (one.grant.job, one)).collect();
    let mut cards = cards_to_judge(claimants, listed, usable_bytes);
    let name_if_several = |job: u32, uuid| (by_job[&job].grant.cards.len() > 1).then_some(uuid);
    let mut decision = Decision::default();
    // One job at a time, as a job that is ended for one card also makes room on its others.
    while let Some((uuid, offence)) = gravest_offence(&cards, tolerance) {
        let job = offence.tenant.job;
        let reason = offence.reason(name_if_several(job, uuid));
        decision.to_end.insert(job, reason);
        for card in cards.values_mut() {
            card.tenants.retain(|tenant| tenant.job != job);
        }
    }
    for (&uuid, card) in &cards {
        for tenant in &card.tenants {
            // Its guards have our figure from the second round on. Only then is the warning true.
            let excess = by_job[&tenant.job].excess;
            let guards_know = excess.is_some_and(|excess| excess.over_for >= INTERVAL);
            if tenant.used > tenant.share && tenant.is_trusted() && guards_know {
                let warning = verdict::warning(tenant, name_if_several(tenant.job, uuid));
                decision.to_warn.entry(tenant.job).or_insert(warning);
            }
        }
    }
    decision
}

/// What to log of a process that is left alone though it should not be there. A job with no share
/// may have the whole card, so it is named only on a card that `is_shared`.
pub fn stranger(listed: &Listed, is_shared: impl FnOnce(&str) -> bool) -> Option<String> {
    let (pid, uuid) = (listed.process.pid, &listed.process.uuid);
    let whose = match listed.owner {
        Owner::Outside => "is outside Slurm",
        Owner::OtherJob if is_shared(uuid) => "is in a job with no share",
        _ => return None,
    };
    Some(format!(
        "process {pid} {whose} and uses {uuid}; it is left alone"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{grant, in_job, process};

    fn idle(job: u32, cards: &[(&str, u64)]) -> Claimant {
        Claimant {
            grant: grant(job, cards),
            excess: None,
        }
    }

    fn over(job: u32, cards: &[(&str, u64)], is_guarded: bool) -> Claimant {
        Claimant {
            grant: grant(job, cards),
            excess: Some(LastingExcess {
                over_for: INTERVAL,
                is_guarded,
            }),
        }
    }

    /// On cards of 4,000 MiB.
    fn decided(claimants: &[Claimant], listed: &[Listed]) -> Decision {
        decide(claimants, listed, |_| Some(4000 << 20), 128 << 20)
    }

    fn ended_and_warned(claimants: &[Claimant], listed: &[Listed]) -> [Vec<u32>; 2] {
        let Decision { to_end, to_warn } = decided(claimants, listed);
        [to_end, to_warn].map(|jobs| jobs.into_keys().collect())
    }

    const TWO_CARDS: &[(&str, u64)] = &[("A", 2000), ("B", 1000)];

    #[test]
    fn room_on_one_card_does_not_excuse_an_excess_on_another() {
        let listed = [in_job(7, "A", 100), in_job(7, "B", 1200)];
        assert_eq!(
            decided(&[over(7, TWO_CARDS, false)], &listed).to_end[&7],
            "it uses 1200 MiB of GPU memory on B, and its share is 1000 MiB. \
             Request a larger share with --gres=gpu_mem:SIZE"
        );
        let warning = &decided(&[over(7, TWO_CARDS, true)], &listed).to_warn[&7];
        assert!(
            warning.contains("1200 MiB of GPU memory on B,"),
            "{warning}"
        );
    }

    #[test]
    fn a_job_that_fills_each_of_its_shares_is_left_alone() {
        let listed = [in_job(7, "A", 2000), in_job(7, "B", 1000)];
        let claimants = [over(7, TWO_CARDS, false)];
        assert_eq!(decided(&claimants, &listed), Decision::default());
    }

    #[test]
    fn only_claims_and_strangers_on_the_same_card_crowd_a_guarded_job() {
        let beside = |neighbour, stranger_on| {
            let claimants = [over(7, TWO_CARDS, true), idle(8, &[neighbour])];
            let listed = [
                in_job(7, "B", 1500),
                process(Owner::Outside, stranger_on, 1),
            ];
            ended_and_warned(&claimants, &listed)
        };
        let (ended, warned) = ([vec![7], vec![]], [vec![], vec![7]]);
        assert_eq!(beside(("B", 2500), "A"), warned);
        assert_eq!(beside(("B", 2501), "A"), ended);
        assert_eq!(beside(("B", 2500), "B"), ended);
        assert_eq!(beside(("C", 4000), "B"), warned);
    }

    #[test]
    fn a_job_that_is_ended_for_one_card_makes_room_on_its_others() {
        for (far_over_on, other, rest_of_other) in [("A", "B", 3000), ("B", "A", 2000)] {
            let guarded = over(8, &[(other, rest_of_other)], true);
            let listed = [
                in_job(7, far_over_on, 2500),
                in_job(8, other, rest_of_other + 100),
            ];
            let outcome = ended_and_warned(&[over(7, TWO_CARDS, false), guarded], &listed);
            assert_eq!(outcome, [[7], [8]], "{far_over_on}");
        }
    }

    #[test]
    fn the_guard_is_no_excuse_on_a_card_that_is_not_the_jobs() {
        let decision = decided(&[over(7, TWO_CARDS, true)], &[in_job(7, "C", 129)]);
        assert!(decision.to_end[&7].starts_with("it uses 129 MiB on a GPU that is not its own"));
    }

    #[test]
    fn nothing_is_done_within_the_grace_period_and_no_warning_in_the_first_round() {
        let listed = [in_job(7, "B", 3000)];
        assert_eq!(decided(&[idle(7, TWO_CARDS)], &listed), Decision::default());
        let mut just_over = over(7, TWO_CARDS, true);
        just_over.excess.as_mut().unwrap().over_for = Duration::ZERO;
        assert_eq!(decided(&[just_over], &listed), Decision::default());
    }

    #[test]
    fn a_whole_gpu_job_is_a_stranger_only_on_a_shared_card() {
        let is_named =
            |owner, is_shared| stranger(&process(owner, "A", 1), |_| is_shared).is_some();
        assert!(is_named(Owner::Outside, false) && is_named(Owner::OtherJob, true));
        assert!(!is_named(Owner::OtherJob, false) && !is_named(Owner::Share(7), true));
    }
}

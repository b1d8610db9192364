//! Which processes and jobs to end and which jobs to warn, over all cards. Each card is judged by
//! [`gpu_mem_model::report::verdict`].

use std::collections::BTreeMap;
use std::time::Duration;

use gpu_mem_model::report::verdict::{self, Card, Offence, Tenant};
use gpu_mem_state::grant::Grant;
use gpu_mem_vendor::ProcessUse;

use crate::holdings::{Listed, holdings, processes_of};
use crate::owners::Owner;

/// The time between rounds.
pub const INTERVAL: Duration = Duration::from_secs(1);

/// A job that has a step on the node and is not being cancelled. It claims its whole share, used or not.
pub struct Claimant {
    pub grant: Grant,
    /// `None` unless it has been over a share for the grace period.
    pub excess: Option<LastingExcess>,
}

pub struct LastingExcess {
    /// Without a break.
    pub over_for: Duration,
    /// Whether all of the job's CUDA processes run under the guard.
    pub is_guarded: bool,
    /// The processes that may be ended in place of the job, the likeliest culprit first.
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Copy)]
pub struct Suspect {
    pub pid: u32,
    /// It is then ended only for being on a card that is not its job's.
    pub is_guarded: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reason {
    pub cause: String,
    pub fix: &'static str,
}

/// What to do to each job, by its id. No job is in two of these.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// With the pids to end.
    pub to_trim: BTreeMap<u32, (Reason, Vec<u32>)>,
    pub to_cancel: BTreeMap<u32, Reason>,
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
                is_guarded: excess.as_ref().is_some_and(|excess| excess.is_guarded),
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

fn suspects_left(claimant: &Claimant, ended: &[u32]) -> Vec<Suspect> {
    let all = claimant.excess.iter().flat_map(|excess| &excess.suspects);
    all.filter(|suspect| !ended.contains(&suspect.pid))
        .copied()
        .collect()
}

/// Makes the cards as they will be once one of the job's processes has ended.
fn take_out(
    cards: &mut BTreeMap<&str, Card>,
    listed: &[Listed],
    job: u32,
    pid: u32,
    rest_is_guarded: bool,
) {
    for (&uuid, card) in cards {
        let ended =
            processes_of(job, listed).filter(|process| process.pid == pid && process.uuid == uuid);
        let freed: u64 = ended.map(|process| process.bytes).sum();
        for tenant in card.tenants.iter_mut().filter(|tenant| tenant.job == job) {
            tenant.used -= freed;
            tenant.is_guarded |= rest_is_guarded;
        }
    }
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
    // One process or job at a time, as each that is ended also makes room on its other cards.
    while let Some((uuid, offence)) = gravest_offence(&cards, tolerance) {
        let job = offence.tenant.job;
        let reason = Reason {
            cause: offence.cause(name_if_several(job, uuid)),
            fix: offence.fix(),
        };
        let ended = decision.to_trim.get(&job).map_or(&[][..], |(_, pids)| pids);
        let mut left = suspects_left(by_job[&job], ended);
        let is_culprit = |suspect: &Suspect| {
            let mut own = processes_of(job, listed);
            (!suspect.is_guarded || offence.tenant.share == 0)
                && own.any(|process| process.pid == suspect.pid && process.uuid == uuid)
        };
        if let Some(at) = left.iter().position(is_culprit) {
            let pid = left.remove(at).pid;
            let rest_is_guarded = left.iter().all(|suspect| suspect.is_guarded);
            take_out(&mut cards, listed, job, pid, rest_is_guarded);
            decision
                .to_trim
                .entry(job)
                .or_insert((reason, Vec::new()))
                .1
                .push(pid);
        } else {
            decision.to_trim.remove(&job);
            decision.to_cancel.insert(job, reason);
            for card in cards.values_mut() {
                card.tenants.retain(|tenant| tenant.job != job);
            }
        }
    }
    for (&uuid, card) in &cards {
        for tenant in &card.tenants {
            // Its guards have our figure from the second round on. Only then is the warning true.
            let excess = by_job[&tenant.job].excess.as_ref();
            let guards_know = excess.is_some_and(|excess| excess.over_for >= INTERVAL);
            let is_trimmed = decision.to_trim.contains_key(&tenant.job);
            if tenant.used > tenant.share && tenant.is_trusted() && guards_know && !is_trimmed {
                let warning = verdict::warning(tenant, name_if_several(tenant.job, uuid));
                decision.to_warn.entry(tenant.job).or_insert(warning);
            }
        }
    }
    decision
}

/// What to log of a process that is left alone though it should not be there. A job with no record,
/// as from before an upgrade, may have the whole card, so it is named only on a card that `is_shared`.
pub fn stranger(
    owner: Owner,
    process: &ProcessUse,
    is_shared: impl FnOnce(&str) -> bool,
) -> Option<String> {
    let (pid, uuid) = (process.pid, &process.uuid);
    let whose = match owner {
        Owner::Outside => "is outside Slurm",
        Owner::OtherJob if is_shared(uuid) => "is in a job that has no record on this node",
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

    /// It has no strikes left, so any offence cancels it.
    fn over(job: u32, cards: &[(&str, u64)], is_guarded: bool) -> Claimant {
        Claimant {
            grant: grant(job, cards),
            excess: Some(LastingExcess {
                over_for: INTERVAL,
                is_guarded,
                suspects: Vec::new(),
            }),
        }
    }

    /// On cards of 4,000 MiB.
    fn decided(claimants: &[Claimant], listed: &[Listed]) -> Decision {
        decide(claimants, listed, |_| Some(4000 << 20), 128 << 20)
    }

    fn ended_and_warned(claimants: &[Claimant], listed: &[Listed]) -> [Vec<u32>; 2] {
        let decision = decided(claimants, listed);
        [
            decision.to_cancel.into_keys().collect(),
            decision.to_warn.into_keys().collect(),
        ]
    }

    const TWO_CARDS: &[(&str, u64)] = &[("A", 2000), ("B", 1000)];

    /// The pids that job 7 loses, or `None` if it is cancelled. Each process is a card, a size that is
    /// also its pid, and whether it is guarded. A neighbour claims `beside` of card A.
    fn trimmed(processes: &[(&str, u64, bool)], beside: u64) -> Option<Vec<u32>> {
        let (mut listed, mut job) = (Vec::new(), over(7, TWO_CARDS, true));
        let excess = job.excess.as_mut().unwrap();
        for &(uuid, mib, is_guarded) in processes {
            listed.push(in_job(7, uuid, mib));
            excess.is_guarded &= is_guarded;
            excess.suspects.push(Suspect {
                pid: mib as u32,
                is_guarded,
            });
        }
        let mut decision = decided(&[job, idle(8, &[("A", beside)])], &listed);
        let pids = decision.to_trim.remove(&7).map(|(_, pids)| pids);
        assert_ne!(pids.is_some(), decision.to_cancel.contains_key(&7));
        pids
    }

    #[test]
    fn only_as_many_unguarded_processes_end_as_it_takes() {
        let processes = [
            ("A", 1700, true),
            ("B", 10, false),
            ("A", 500, false),
            ("A", 400, false),
        ];
        assert_eq!(trimmed(&processes, 1000), Some(vec![500]));
        // What is left is within the tolerance, but not if the neighbour needs the room.
        assert_eq!(trimmed(&processes, 2000), Some(vec![500, 400]));
    }

    #[test]
    fn a_job_is_cancelled_only_if_its_guarded_processes_crowd_a_neighbour() {
        let processes = [("A", 2300, true), ("A", 50, false)];
        assert_eq!(trimmed(&processes, 1700), Some(vec![50]));
        assert_eq!(trimmed(&processes, 1701), None);
    }

    #[test]
    fn a_guarded_process_on_another_card_ends_alone() {
        assert_eq!(
            trimmed(&[("A", 900, false), ("C", 200, true)], 100),
            Some(vec![200])
        );
    }

    #[test]
    fn room_on_one_card_does_not_excuse_an_excess_on_another() {
        let listed = [in_job(7, "A", 100), in_job(7, "B", 1200)];
        assert_eq!(
            decided(&[over(7, TWO_CARDS, false)], &listed).to_cancel[&7].cause,
            "it uses 1200 MiB of GPU memory on B, and its share is 1000 MiB"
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
        assert!(
            decision.to_cancel[&7]
                .cause
                .starts_with("it uses 129 MiB on a GPU that is not its own")
        );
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
    fn a_job_with_no_record_is_a_stranger_only_on_a_shared_card() {
        let is_named = |owner, is_shared| {
            stranger(owner, &process(owner, "A", 1).process, |_| is_shared).is_some()
        };
        assert!(is_named(Owner::Outside, false) && is_named(Owner::OtherJob, true));
        assert!(!is_named(Owner::OtherJob, false) && !is_named(Owner::Share(7), true));
    }
}

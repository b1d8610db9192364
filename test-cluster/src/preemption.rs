//! Seeded urgent jobs on a full cluster, each judged by whom it has ended. Nothing else ends meanwhile.

use crate::churn::{Request, has_several_cards};
use crate::{Hosts, Job};

/// A running job, by its own account.
struct Holder<'a, H> {
    job: Job<'a, H>,
    node: String,
    cards: Vec<String>,
    /// On each card, a whole GPU counting as all of it.
    mib: u64,
}

impl<'a, H: Hosts> Holder<'a, H> {
    fn new(job: Job<'a, H>, request: Request, card_mib: u64) -> Self {
        let cards: Vec<_> = job.card().split(',').map(String::from).collect();
        assert_eq!(cards.len(), request.cards, "{request:?}");
        Self {
            node: job.variable("SLURMD_NODENAME").unwrap(),
            cards,
            mib: request.mib.unwrap_or(card_mib),
            job,
        }
    }

    fn mib_on(&self, node: &str, card: &String) -> u64 {
        u64::from(self.node == node && self.cards.contains(card)) * self.mib
    }
}

/// On `cards` cards of `card_mib`, where jobs of the partition `urgent` cancel the others. Asserts of
/// each victim that, had it stayed, one of the urgent job's cards would have been over its size.
pub fn verify_in_turns<H: Hosts>(hosts: &H, seed: u64, rounds: usize, cards: u64, card_mib: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let can_be_several = has_several_cards(hosts);
    let mut next_request = || Request::random(&mut random, card_mib, can_be_several);
    let (mut low, mut victims_in_all): (Vec<Holder<H>>, _) = (Vec::new(), 0);
    for round in 0..4 * rounds {
        // Which jobs have started depends on timing, so a round may need no victim, and then more follow.
        if round >= rounds && victims_in_all >= rounds {
            break;
        }
        // Three tries for each card leave little room. The jobs that find none are not needed.
        let held: u64 = low
            .iter()
            .map(|holder| holder.mib * holder.cards.len() as u64)
            .sum();
        let requests: Vec<_> = (0..3 * (cards - held / card_mib))
            .map(|_| next_request())
            .collect();
        let jobs: Vec<_> = requests
            .iter()
            .map(|request| hosts.submit(&request.option()))
            .collect();
        hosts.wait_for_scheduler();
        hosts.user("scancel -t pending").ok();
        let started = jobs
            .into_iter()
            .zip(requests)
            .filter(|(job, _)| job.field("%T") == "RUNNING");
        low.extend(started.map(|(job, request)| Holder::new(job, request, card_mib)));
        let request = next_request();
        let request = Request {
            mib: request.mib.map(|mib| card_mib - mib),
            ..request
        };
        let job = hosts.submit(&format!("-p urgent {}", request.option()));
        let urgent = Holder::new(job, request, card_mib);
        let (survivors, victims): (Vec<_>, Vec<_>) = low
            .into_iter()
            .partition(|holder| holder.job.field("%T") == "RUNNING");
        let held = |card| {
            let all = survivors.iter().chain([&urgent]);
            all.map(|holder| holder.mib_on(&urgent.node, card))
                .sum::<u64>()
        };
        assert!(
            urgent.cards.iter().all(|card| held(card) <= card_mib),
            "{request:?} is on a full card"
        );
        for victim in &victims {
            let is_in_the_way = |card| held(card) + victim.mib_on(&urgent.node, card) > card_mib;
            assert!(
                urgent.cards.iter().any(is_in_the_way),
                "job {} on {} {:?} was ended for {request:?}, which got {} {:?}",
                victim.job.id,
                victim.node,
                victim.cards,
                urgent.node,
                urgent.cards
            );
        }
        victims_in_all += victims.len();
        urgent.job.finish();
        low = survivors;
    }
    assert!(
        victims_in_all >= rounds,
        "only {victims_in_all} jobs were preempted"
    );
    hosts.user("scancel -p all").ok();
    hosts.wait_for_empty_queue();
}

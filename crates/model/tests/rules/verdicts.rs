//! Whom the watchdog ends. Only the figures' proportions matter here.

use gpu_mem_model::report::verdict::{Card, Tenant};
use proptest::prelude::*;

use crate::seeded;

const TOLERANCE: u64 = 128;
const NOBODY: [u32; 0] = [];

/// Each job is its share, its use and whether it is guarded. Jobs are numbered from 0.
fn card(usable: u64, jobs: &[(u64, u64, bool)]) -> Card {
    let tenant = |(job, &(share, used, is_guarded))| Tenant {
        job,
        share,
        used,
        is_past_grace: true,
        is_guarded,
    };
    Card {
        usable: Some(usable),
        used_by_strangers: 0,
        tenants: (0..).zip(jobs).map(tenant).collect(),
    }
}

fn ended(card: &Card) -> Vec<u32> {
    card.offences(TOLERANCE)
        .iter()
        .map(|offence| offence.tenant.job)
        .collect()
}

#[test]
fn a_guarded_job_stays_until_another_could_not_have_its_share() {
    assert_eq!(
        ended(&card(8000, &[(4000, 5000, true), (3000, 0, true)])),
        NOBODY
    );
    assert_eq!(
        ended(&card(8000, &[(4000, 5001, true), (3000, 0, true)])),
        [0]
    );
    let with_stranger = Card {
        used_by_strangers: 1,
        ..card(8000, &[(4000, 5000, true), (3000, 0, true)])
    };
    assert_eq!(ended(&with_stranger), [0]);
    assert_eq!(
        ended(&Card {
            usable: None,
            ..with_stranger
        }),
        NOBODY
    );
}

#[test]
fn an_unguarded_job_or_one_on_the_wrong_card_gets_only_the_tolerance() {
    let jobs = [
        (500, 628, false),
        (500, 629, false),
        (0, 128, true),
        (0, 129, true),
    ];
    assert_eq!(ended(&card(8000, &jobs)), [1, 3]);
}

#[test]
fn unguarded_jobs_go_first() {
    let jobs = [(4000, 4500, true), (500, 510, false), (3400, 0, true)];
    assert_eq!(ended(&card(8000, &jobs)), [1]);
}

#[test]
fn an_excess_that_may_pass_ends_nobody() {
    let mut card = card(
        8000,
        &[(2000, 2100, true), (2000, 5000, false), (3000, 0, true)],
    );
    card.tenants[1].is_past_grace = false;
    assert_eq!(ended(&card), NOBODY);
}

#[test]
fn the_largest_excess_goes_first_and_no_more_go_than_needed() {
    let jobs = [(1000, 1100, true), (1000, 1300, true), (1000, 1200, true)];
    assert_eq!(ended(&card(3500, &jobs)), [1]);
}

#[test]
fn a_job_is_blamed_for_crowding_only_if_that_is_why_it_is_ended() {
    let crowds = |job| card(1000, &[job, (500, 0, true)]).offences(TOLERANCE)[0].crowds_others;
    assert!(crowds((500, 501, false)));
    assert!(crowds((500, 900, true)));
    assert!(!crowds((500, 900, false)));
}

#[test]
fn a_job_far_over_is_ended_even_if_the_card_will_not_say_its_size() {
    let silent = Card {
        usable: None,
        ..card(0, &[(500, 629, false)])
    };
    assert_eq!(ended(&silent), [0]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn those_who_stay_can_all_have_their_shares_and_no_guarded_job_goes_needlessly(
        jobs in prop::collection::vec((100..1000u64, 0..1200u64, any::<bool>()), 1..20), spare in 0..500u64
    ) {
        let usable = spare + jobs.iter().map(|job| job.0).sum::<u64>();
        let ended = ended(&card(usable, &jobs));
        let claims_without = |gone: &[u32]| -> u64 {
            let staying = (0..).zip(&jobs).filter(|(id, _)| !gone.contains(id));
            staying.map(|(_, job)| job.0.max(job.1)).sum()
        };
        prop_assert!(claims_without(&ended) <= usable);
        for (turn, &id) in ended.iter().enumerate() {
            let (share, used, is_guarded) = jobs[id as usize];
            prop_assert!(used > share);
            prop_assert!(!is_guarded || claims_without(&ended[..turn]) > usable);
        }
    }
}

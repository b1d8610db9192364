//! What `job_submit_gpu_mem.so` does within the controller's scheduler: it places shares, and spares
//! the shares that a preempting job has no need to end.

use std::sync::{Arc, LazyLock, PoisonError, RwLock};

use gpu_mem_model::placement::choice::Placement;
use gpu_mem_model::placement::plan::plan;
use gpu_mem_model::placement::rules::Rules;
use gpu_mem_node::settings;

use crate::slurm::conf::Conf;
use crate::slurm::hooks::scheduler::SchedulerPlugin;
use crate::slurm::scheduling::{Attempt, Cards, JobTest, Nodes, Purpose, RankedNode, Victims};

/// Slurm's test costs far more for each node than our ranking, so the best few are tried first.
const FIRST_NODES: usize = 8;
/// Each victim costs a test of all the others.
const MOST_VICTIMS_TO_REVIEW: usize = 64;

static RULES: LazyLock<RwLock<Arc<Rules>>> = LazyLock::new(RwLock::default);

pub fn rules() -> Arc<Rules> {
    RULES.read().unwrap_or_else(PoisonError::into_inner).clone()
}

pub struct Scheduler;

impl SchedulerPlugin for Scheduler {
    fn load_settings(conf: Conf) {
        match settings::read(&conf.path()) {
            Ok(own) => *RULES.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(own.rules),
            Err(error) => {
                log::error!("{error}. Until then, Placement and KeepWhole stay as they were")
            }
        }
    }

    fn test_job(test: &mut JobTest) {
        let site_rules = rules();
        let rules = site_rules.of_partition(test.partition.name());
        let placement = match rules.placement() {
            Some(placement) => placement,
            None if test.conf.spreads_shared_gres() => Placement::Spread,
            None => Placement::Pack,
        };
        let plan = test
            .share()
            .map(|(share, shape)| plan(share, shape, placement));
        let starts_now = test.purpose() == Purpose::StartNow;
        if plan.is_some_and(|plan| {
            starts_now
                && place_well(
                    test,
                    Cards {
                        order: plan.best,
                        rules,
                    },
                )
        }) {
            return;
        }
        let as_asked = Attempt {
            cards: plan.map(|plan| Cards {
                order: plan.least,
                rules,
            }),
            nodes: Nodes::All,
            victims: Victims::Any,
        };
        if test.purpose() == Purpose::Ever && fits_first_nodes(test, as_asked) {
            return;
        }
        if test.run(as_asked) && starts_now {
            spare_needless_victims(test, as_asked);
        }
    }
}

/// Each submission asks whether the job could ever run. Any node proves that, so a few are tried first.
fn fits_first_nodes(test: &mut JobTest, as_asked: Attempt) -> bool {
    let first: Vec<_> = test.allowed_nodes().take(FIRST_NODES + 1).collect();
    let among_first = Attempt {
        nodes: Nodes::Among(&first[..first.len().min(FIRST_NODES)]),
        ..as_asked
    };
    first.len() > FIRST_NODES && test.wants_one_node() && test.run(among_first)
}

/// Tries the best cards, on the best node if one will do, and preempts nobody.
fn place_well(test: &mut JobTest, cards: Cards) -> bool {
    let attempt = |nodes| Attempt {
        cards: Some(cards),
        nodes,
        victims: Victims::None,
    };
    // The choice of several nodes is for the site's topology.
    if !test.wants_one_node() || test.partition.prefers_idle_nodes(test.conf) {
        return test.run(attempt(Nodes::All));
    }
    let mut ranked = test.nodes_with_room(cards);
    ranked.sort_by_key(|&RankedNode { weight, cost, .. }| (weight, cost));
    // Among a few nodes, Slurm could share CPUs where another node has idle ones.
    let first = if test.partition.may_share_cpus(test.conf) {
        ranked.len()
    } else {
        FIRST_NODES.min(ranked.len())
    };
    let (best, rest) = ranked.split_at(first);
    [best, rest]
        .into_iter()
        .any(|nodes| !nodes.is_empty() && test.run(attempt(Nodes::FirstOf(nodes))))
}

/// Slurm takes jobs off a node in their order until the new one fits, and so also ends those on other
/// cards than it gets. This leaves out each victim without which it still fits.
fn spare_needless_victims(test: &mut JobTest, as_asked: Attempt) {
    let mut victims = test.victims();
    let concerns_shares =
        as_asked.cards.is_some() || victims.iter().any(|job| job.share().is_some());
    if !concerns_shares || !(2..=MOST_VICTIMS_TO_REVIEW).contains(&victims.len()) {
        return;
    }
    test.keep_picked_nodes();
    // The last is the one that the site would least like to end.
    for spared in victims.clone().into_iter().rev() {
        // An earlier test may have done without it already.
        if !victims.contains(&spared) {
            continue;
        }
        let others: Vec<_> = victims
            .iter()
            .copied()
            .filter(|&job| job != spared)
            .collect();
        let without = Attempt {
            victims: Victims::Among(&others),
            ..as_asked
        };
        if test.run(without) {
            victims = test.victims();
        }
    }
    let needed = Attempt {
        victims: Victims::Among(&victims),
        ..as_asked
    };
    if !test.run(needed) {
        test.run(as_asked);
    }
}

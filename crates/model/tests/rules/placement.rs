//! The choice of cards, and the settings that bear on it.

use std::path::Path;

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::placement::choice::{Card, Need, Order, Placement, choose};
use gpu_mem_model::report::gres_used::{CardMemory, with_memory};
use gpu_mem_model::request::binding::ranks_for_task;
use proptest::prelude::*;

use crate::{refused, seeded};

fn order(cards: usize, mib: u64, placement: Placement) -> Order {
    Order {
        need: Need { cards, mib },
        placement,
        takes_any_card: false,
    }
}

/// Each as its use and its pool.
fn open(cards: &[(u64, u64)]) -> Vec<Card> {
    let card = |&(used, pool)| Card {
        pool,
        used,
        is_open: true,
    };
    cards.iter().map(card).collect()
}

#[test]
fn the_tightest_cards_or_the_roomiest() {
    let cards = open(&[
        (0, 1000),
        (0, 500),
        (500, 1000),
        (900, 1000),
        (1200, 1000),
        (0, 1000),
    ]);
    let chosen = |count, mib, placement| {
        choose(&cards, order(count, mib, placement)).map(|choice| choice.cards)
    };
    // Of two with as much room, the one that could not take a whole-GPU job anyway.
    assert_eq!(chosen(1, 300, Placement::Pack), Some(vec![2]));
    assert_eq!(chosen(1, 100, Placement::Pack), Some(vec![3]));
    assert_eq!(chosen(3, 300, Placement::Pack), Some(vec![2, 1, 0]));
    // Equal cards are left to Slurm.
    assert_eq!(chosen(1, 600, Placement::Pack), Some(vec![0, 5]));
    assert_eq!(chosen(3, 100, Placement::Spread), Some(vec![0, 5, 1]));
    assert_eq!(chosen(3, 600, Placement::Pack), None);
}

#[test]
fn of_equally_tight_nodes_packing_takes_the_one_with_fewer_empty_cards() {
    let cost = |cards, placement| choose(&open(cards), order(1, 600, placement)).unwrap().cost;
    let (idle, busy): (&[_], &[_]) = (&[(0, 1000), (0, 1000)], &[(900, 1000), (0, 1000)]);
    assert!(cost(busy, Placement::Pack) < cost(idle, Placement::Pack));
    assert!(cost(idle, Placement::Spread) < cost(busy, Placement::Spread));
}

#[test]
fn settings_for_the_site_a_partition_and_a_node() {
    let parse = |text| GpuMemConf::parse(Path::new("gpu_mem.conf"), text).map(|conf| conf.rules);
    let rules = parse(
        "keepwhole = 1 Grace=3\r\nPlacement=SPREAD partitionname=a,b # both\nPartitionName=b KeepWhole=0\nNodeName=g[1-2] KeepWhole=4",
    )
    .unwrap();
    let of = |partition, node| {
        let rules = rules.of_partition(Some(partition));
        (rules.placement(), rules.kept_whole(node))
    };
    let spread = Some(Placement::Spread);
    assert_eq!(
        [of("a", "g3"), of("b", "g3"), of("b", "g2"), of("c", "g3")],
        [(spread, 1), (spread, 0), (spread, 4), (None, 1)]
    );
    for (text, words) in [
        ("Placement=best", "must be pack or spread"),
        ("KeepWhole=0,1", "a number of cards"),
        ("PartitionName=a Guard=no", "Guard is for the whole site"),
        (
            "NodeName=g1 Placement=pack",
            "sets KeepWhole and nothing else",
        ),
        ("NodeName=g1 PartitionName=a KeepWhole=1", "a line for each"),
    ] {
        refused(parse(text), words);
    }
}

#[test]
fn gres_used_keeps_the_order_of_cards_whose_types_alternate() {
    let card = |(gpu_type, used)| CardMemory {
        gpu_type,
        used,
        pool: 900,
    };
    let cards = [
        (Some("a"), 100),
        (Some("a"), 200),
        (None, 0),
        (Some("a"), 0),
    ]
    .map(card);
    assert_eq!(
        with_memory("gpu:a:1(IDX:0,3),gpu_mem:(null):2(IDX:0-1),nic:0", &cards),
        "gpu:a:1(IDX:0,3),nic:0,gpu_mem:a:300(100/900,200/900),gpu_mem:(null):0(0/900),gpu_mem:a:0(0/900)"
    );
}

#[test]
fn gpu_bind_counts_a_steps_cards_from_0() {
    for (how, expected) in [
        ("verbose,map_gpu:2*2,0x1", "2 2 1 2"),
        ("MASK_GPU:0x3,4", "01 2 01 2"),
        ("map:7", "0 0 0 0"),
        ("single:2", "0 0 1 1"),
        ("per_task:2", "01 20 12 01"),
        ("closest", "12 12 12 12"),
        ("none", "all all all all"),
        ("single:0", "all all all all"),
        ("map:1*0", "all all all all"),
    ] {
        let of_task = |task| match ranks_for_task(
            &format!("gres/nic:none+gres/gpu:{how}"),
            task,
            &[false, true, true],
        ) {
            Some(ranks) => ranks.iter().map(usize::to_string).collect(),
            None => "all".to_owned(),
        };
        assert_eq!([0, 1, 2, 3].map(of_task).join(" "), expected, "{how}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_cards_that_slurm_picks_from_a_choice_are_distinct_have_room_and_are_the_best(
        cards in prop::collection::vec((0..12u64, 1..12u64, prop::bool::weighted(0.8)), 0..9),
        count in 1..5usize,
        mib in 1..8u64,
        spreads: bool,
    ) {
        let cards: Vec<_> = cards.into_iter().map(|(used, pool, is_open)| Card { pool, used, is_open }).collect();
        let has_room = |card: &Card| card.is_open && card.used + mib <= card.pool;
        let mut rooms: Vec<_> = cards.iter().filter(|card| has_room(card)).map(|card| card.pool - card.used).collect();
        rooms.sort_by_key(|&room| if spreads { u64::MAX - room } else { room });
        let choice = choose(&cards, order(count, mib, if spreads { Placement::Spread } else { Placement::Pack }));
        prop_assert_eq!(choice.is_some(), rooms.len() >= count);
        if let Some(choice) = choice {
            let distinct: std::collections::BTreeSet<_> = choice.cards.iter().collect();
            prop_assert!(distinct.len() == choice.cards.len() && distinct.iter().all(|&&at| has_room(&cards[at])));
            let last: Vec<_> = choice.cards[choice.cards.len() - count..].iter().map(|&at| cards[at].free()).collect();
            prop_assert_eq!(&last[..], &rooms[..count]);
        }
    }
}

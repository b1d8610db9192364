use gpu_mem_model::Result;
use gpu_mem_model::node::config::Count;
use gpu_mem_model::node::inventory::Device;
use gpu_mem_model::node::pools::{self, Sizes};
use proptest::prelude::*;

use crate::{refused, seeded};

fn split(counts: &[Count], types: &[Option<&str>]) -> Result<Vec<u64>> {
    pools::split(counts, types, Sizes::Unknown).map(|split| split.pools)
}

fn count(gpu_type: Option<&str>, mib: u64) -> Count {
    Count {
        gpu_type: gpu_type.map(String::from),
        mib,
        place: None,
    }
}

#[test]
fn typed_counts_go_to_their_cards_in_any_order() {
    let counts = [count(Some("t4"), 15360), count(Some("a100"), 81920)];
    assert_eq!(
        split(&counts, &[Some("a100"), Some("t4"), Some("a100")]),
        Ok(vec![40960, 15360, 40960])
    );
}

#[test]
fn counts_that_do_not_fit() {
    let two = [None, None];
    refused(
        split(&[count(None, 80)], &two),
        "gpu_mem:81920 and Count=81920",
    );
    refused(
        split(&[count(None, 80 << 30)], &two),
        "gpu_mem:81920 and Count=81920",
    );
    refused(
        split(&[count(None, u64::MAX)], &two),
        "more than any GPU holds",
    );
    refused(
        split(&[count(None, 500), count(None, 500)], &two),
        "counts 500 MiB on a line where slurm.conf has 1000",
    );
    refused(split(&[count(None, 500)], &[]), "no gpu");
    refused(
        split(&[count(Some("t4"), 500)], &two),
        "give a Type to all of them or to none",
    );
    refused(
        split(&[count(None, 900)], &[Some("a"), Some("b")]),
        "gpu_mem:a:MIB,gpu_mem:b:MIB",
    );
    refused(
        split(&[count(Some("a"), 900)], &[Some("a"), Some("b")]),
        "gpu_mem:a:MIB,gpu_mem:b:MIB",
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn equal_cards_get_all_of_the_count_evenly(cards in 1..=16usize, mib in 1600..4_000_000u64) {
        let pools = split(&[count(None, mib)], &vec![None; cards]).unwrap();
        prop_assert_eq!(pools.iter().sum::<u64>(), mib);
        prop_assert!(pools.iter().max().unwrap() - pools.iter().min().unwrap() <= 1);
    }

    #[test]
    fn no_pool_is_larger_than_its_card(sizes in prop::collection::vec(4000..200_000u64, 1..9), held_back in 0..2000u64) {
        let cards: Vec<_> = (0..).zip(&sizes).map(|(index, &total_mib)| Device { index, total_mib, ..Device::default() }).collect();
        let (cards, total) = (Vec::from_iter(&cards), sizes.iter().sum::<u64>());
        let types = vec![None; sizes.len()];
        let pools = pools::split(&[count(None, total - held_back)], &types, Sizes::Known(&cards)).unwrap().pools;
        prop_assert_eq!(pools.iter().sum::<u64>(), total - held_back);
        prop_assert!(pools.iter().zip(&sizes).all(|(pool, size)| pool <= size && size - pool <= held_back));
        prop_assert!(pools::split(&[count(None, total + 1)], &types, Sizes::Known(&cards)).is_err());
    }
}

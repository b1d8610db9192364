use gpu_mem_model::node::cards::{Card, CardTable, Vendors, number_in_name};
use gpu_mem_model::node::environment::{Selection, Target, for_cards, for_cuda};

use crate::refused;

fn table(numbers: &[u32]) -> CardTable {
    let card = |&number| Card {
        number,
        uuid: Some(format!("GPU-{number}")),
        ..Card::default()
    };
    let vendors = Vendors {
        nvidia: true,
        amd: true,
        ..Vendors::default()
    };
    CardTable {
        cards: numbers.iter().map(card).collect(),
        vendors,
        ..CardTable::default()
    }
}

fn cuda(table: &CardTable, selection: &Selection) -> String {
    for_cuda(table, selection).remove(0).1
}

#[test]
fn cuda_names_follow_the_situation() {
    let numbered = table(&[2, 7, 5]);
    assert_eq!(cuda(&numbered, &Selection::new(vec![1, 2], false)), "7,5");
    assert_eq!(cuda(&numbered, &Selection::new(vec![0, 2], true)), "0,1");
    assert_eq!(
        cuda(
            &CardTable {
                use_uuids: true,
                ..numbered
            },
            &Selection::new(vec![2], true)
        ),
        "GPU-5"
    );
}

#[test]
fn a_bound_task_gets_the_card_that_it_can_open() {
    let (numbered, step) = (table(&[2, 7, 5]), Selection::new(vec![1, 2], true));
    // Slurm says "the first" to every task that it has confined to one card.
    let confined = step.for_task(&[0], true, |card| card == 2);
    assert_eq!(
        (cuda(&numbered, &confined), &confined.positions[..]),
        ("0".to_owned(), &[2][..])
    );
    // With both open, CUDA counts by PCI address, which is not the order of the table.
    assert_eq!(cuda(&numbered, &step.for_task(&[0], true, |_| true)), "1");
}

#[test]
fn an_unknown_card_shows_a_job_none_rather_than_all() {
    for positions in [vec![], vec![3]] {
        assert_eq!(
            cuda(&table(&[0]), &Selection::new(positions, false)),
            "NoDevFiles"
        );
    }
}

#[test]
fn other_vendors_and_slurms_own_variables_go_by_position() {
    let variables = for_cards(
        &table(&[2, 5]),
        Target::Job,
        &Selection::new(vec![1], false),
    );
    let variables: Vec<_> = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    assert_eq!(
        variables.join(" "),
        "CUDA_VISIBLE_DEVICES=5 CUDA_DEVICE_ORDER=PCI_BUS_ID SLURM_JOB_GPUS=1 SLURM_GPUS_ON_NODE=1 ROCR_VISIBLE_DEVICES=1"
    );
}

#[test]
fn numbers_come_from_the_end_of_the_name() {
    assert_eq!(
        ["/dev/nvidia12", "/run/0/card"].map(number_in_name),
        [Some(12), None]
    );
    refused(table(&[1, 1]).check_distinct(), "would both be GPU 1");
}

#[test]
fn the_payload_is_read_back_whole_or_refused() {
    let payload = table(&[2, 5]).to_payload();
    assert_eq!(CardTable::from_payload(&payload), Ok(table(&[2, 5])));
    refused(
        CardTable::from_payload(&payload[..payload.len() - 1]),
        "restart slurmd",
    );
    refused(
        CardTable::from_payload(&[&[0, 0, 0, 2], &payload[4..]].concat()),
        "restart slurmd",
    );
}

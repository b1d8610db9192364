//! Requests against use, from what accounting has of a job.

use gpu_mem_model::report::totals::{Allocation, Totals};

/// Over two hours.
fn totals(tres: &str, comment: &str) -> Totals {
    Totals::of_job(&Allocation::in_accounting(tres, comment).unwrap(), 2.0)
}

fn amounts(tres: &str, comment: &str) -> [f64; 4] {
    let totals = totals(tres, comment);
    [totals.requested, totals.measured, totals.peak, totals.spare]
}

#[test]
fn a_peak_counts_for_each_card_of_each_node() {
    let two_nodes = "cpu=2,gres/gpu_mem:a100=1,gres/gpu_mem=16384,node=2";
    assert_eq!(
        amounts(two_nodes, "gpu_mem_peak=4096"),
        [32.0, 32.0, 16.0, 12.0]
    );
    let four_cards = "gres/gpu_mem=32768,node=1";
    let comment = "site gpu_mem_peak=4096 gpu_mem_each=8192";
    assert_eq!(amounts(four_cards, comment), [64.0, 64.0, 32.0, 24.0]);
}

#[test]
fn a_job_that_was_refused_or_not_measured_has_nothing_to_spare() {
    let tres = "gres/gpu_mem=8192,node=1";
    let refused = "gpu_mem_peak=1024 gpu_mem_needed=9000";
    assert_eq!(amounts(tres, refused), [16.0, 16.0, 2.0, 0.0]);
    assert_eq!(amounts(tres, "site"), [16.0, 0.0, 0.0, 0.0]);
}

#[test]
fn a_whole_gpu_has_a_size_only_if_it_was_measured() {
    let tres = "gres/gpu:a100=1,gres/gpu:t4=1,node=1";
    let measured = totals(tres, "gpu_mem_peak=4096 gpu_mem_whole=20480");
    assert_eq!([measured.requested, measured.spare_whole_gpus], [80.0, 3.0]);
    let unmeasured = Totals {
        jobs: 1,
        unmeasured_whole_gpus: 4.0,
        ..Totals::default()
    };
    assert_eq!(totals(tres, ""), unmeasured);
    assert_eq!(totals("gres/gpu=2,gres/gpu_mem=100,node=1", ""), unmeasured);
}

#[test]
fn a_job_with_no_gpu_is_not_counted() {
    for tres in [
        "",
        "cpu=2,node=2",
        "gres/gpumem=5,node=1",
        "gres/gpu_mem=0,node=1",
    ] {
        assert_eq!(Allocation::in_accounting(tres, "gpu_mem_each=100"), None);
    }
}

//! A request that fits the share, on a card that another job has filled.

use std::fs;

use test_cluster::{Client, Workbench, eventually};

use crate::usual;

/// It leaves this much of the card.
fn hog(bench: &Workbench, left_mib: u64) -> Client {
    let mut hog = Client::start(bench.command("gpu-client").arg("-"));
    assert_eq!(hog.ask(&format!("leave:{left_mib}")), "ok");
    hog
}

/// How often the driver has found the card full.
fn failures(bench: &Workbench) -> usize {
    fs::read_to_string(bench.path("state/card-full"))
        .unwrap_or_default()
        .lines()
        .count()
}

#[test]
fn it_waits_until_there_is_room() {
    // In the last, it is the context that does not fit.
    for (left_mib, word) in [
        (400, "alloc:600"),
        (400, "mapped:600"),
        (400, "async:600"),
        (400, "module:600"),
        (400, "stack:3"),
        (2, "tiny"),
    ] {
        let bench = usual();
        bench.record_share(1024);
        let (hog, mut job) = (hog(&bench, left_mib), bench.client(1024));
        job.tell(word);
        eventually("the driver refuses", || {
            (failures(&bench) > 1).then_some(())
        });
        drop(hog);
        assert_eq!(job.answer(), "ok", "{word}");
    }
}

#[test]
fn it_waits_in_vain_only_once_and_never_outside_slurm() {
    let bench = usual();
    let (_hog, mut job) = (hog(&bench, 400), bench.client(1024));
    assert_eq!((job.ask("alloc:600"), failures(&bench)), ("oom".into(), 1));
    bench.record_share(1024);
    assert_eq!(job.ask("alloc:600"), "oom");
    let after_waiting = failures(&bench);
    assert!(after_waiting > 2);
    assert_eq!(
        (job.ask("alloc:600 room"), failures(&bench)),
        ("oom 100".into(), after_waiting + 1)
    );
}

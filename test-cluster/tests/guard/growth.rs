//! Memory that no allocation asks for: stacks, code, and the driver's own objects.

use serde_json::json;
use test_cluster::{Workbench, driver};

use crate::{ROUTES, under, usual};

/// On this card a KiB of stack takes 264 MiB.
#[test]
fn a_stack_or_heap_limit_that_does_not_fit_is_refused_before_the_card_is_touched() {
    // The card has room for the share alone, and notes any attempt at more.
    let bench = Workbench::new(driver::with(
        driver::equal_cards(1, 4096),
        "context_mib",
        json!(300),
    ));
    for route in ROUTES {
        let words = format!("{route} alloc:3500 stack:4 heap:1000 stack:2 room stack:1 room");
        assert_eq!(under(&bench, "4G", &words), "ok oom oom ok 32 ok 296");
    }
    assert!(!bench.path("state/card-full").exists());
}

#[test]
fn a_library_is_refused_where_it_can_be_and_otherwise_counted() {
    let run = |loading: &str, words: &str| {
        let ran = usual().sh(&format!(
            "CUDA_MODULE_LOADING={loading} sgpumem run --limit 1G gpu-client {words} | xargs"
        ));
        (ran.stdout, ran.stderr)
    };
    let (answers, said) = run("EAGER", "library:800 library:700 free room");
    assert_eq!(answers, "oom ok ok 724");
    assert!(
        said.contains("of which it uses 300, and it asked for a library of 800 MiB"),
        "{said}"
    );
    assert_eq!(
        run("LAZY", "library:800 uselibrary tiny free tiny").0,
        "ok ok oom ok ok"
    );
}

#[test]
fn a_load_that_takes_nothing_is_not_blamed_for_a_launch() {
    assert_eq!(
        under(&usual(), "1G", "kernel:5 launch library:1 alloc:2"),
        "ok ok ok oom"
    );
}

#[test]
fn executable_graphs_and_green_contexts_count() {
    let bench = Workbench::new(driver::with(
        driver::equal_cards(1, 24576),
        "object_mib",
        json!(400),
    ));
    let words = "green graph:2 instantiate instantiate green room";
    assert_eq!(under(&bench, "1G", words), "ok ok ok oom oom 222");
}

#[test]
fn what_one_process_gives_back_is_there_for_another() {
    let bench = Workbench::new(driver::with(
        driver::equal_cards(1, 24576),
        "object_mib",
        json!(800),
    ));
    // A refusal measures, so with one the count is not a matter of timing.
    for (take, give_back) in [
        ("module:800 alloc:9000", "free"),
        ("library:800 uselibrary alloc:9000", "free"),
        ("stack:4", "stack:1"),
        ("green", "free"),
        ("graph:2 instantiate alloc:9000", "destroyexecutable"),
        ("multicast:800 alloc:9000", "free"),
        ("pool:800 free sync", "trim"),
        ("pool:800 free sync", "destroypool"),
    ] {
        let (mut first, mut second) = (bench.client(1024), bench.client(1024));
        first.ask(take);
        assert_eq!(second.ask("alloc:800"), "oom", "{take}");
        assert!(first.ask(give_back).ends_with("ok"));
        assert_eq!(second.ask("alloc:800"), "ok", "{take}");
    }
}

#[test]
fn a_listing_that_fails_loses_nothing() {
    let bench = usual();
    let mut client = bench.client(1024);
    assert_eq!(client.ask("stack:2 room"), "ok 460");
    bench.sh("touch state/failing").ok();
    assert_eq!(client.ask("alloc:462 room"), "oom 460");
}

/// One listing this slow uses up the budget of time, so only the look at the card can find the growth.
#[test]
fn a_launchs_growth_is_found_by_the_next_64_mib() {
    let bench = Workbench::new(driver::with(
        driver::equal_cards(1, 24576),
        "microseconds",
        json!({ "listing": 50_000 }),
    ));
    let words = "kernel:5 leave:300 launch alloc:64";
    assert_eq!(under(&bench, "4G", words), "ok ok ok oom");
}

/// Launches add 264 MiB at a time. The rest are allocations of 64 MiB or more, frees and refusals.
#[test]
fn no_sequence_switches_measuring_off() {
    const SHARE: i64 = 4096;
    let bench = usual();
    for seed in 0..20 {
        let (mut random, mut client) = (fastrand::Rng::with_seed(seed), bench.client(SHARE as u64));
        let (mut held, mut stack_kib, mut script) = (0, 1, String::new());
        for _ in 0..100 {
            let mib = 64 * random.i64(1..30);
            let words = match random.u8(..20) {
                0 if stack_kib < 12 => {
                    stack_kib += 1;
                    format!("kernel:{stack_kib} launch")
                }
                1..4 => "alloc:9000".to_owned(),
                4..11 if held > 0 => "free".to_owned(),
                _ => format!("{}:{mib}", ["alloc", "mapped", "array"][random.usize(..3)]),
            };
            script += &format!("{words} ");
            let (real, answer) = (
                client.ask("grew").parse::<i64>().unwrap(),
                client.ask(&words),
            );
            if words == "free" {
                held -= 1;
            } else if words.ends_with(&format!(":{mib}")) {
                // The kernels' modules are less than a MiB, which `grew` leaves out.
                if real + mib != SHARE {
                    assert_eq!(
                        answer == "ok",
                        real + mib < SHARE,
                        "{real} MiB after {script}"
                    );
                }
                held += usize::from(answer == "ok");
            }
        }
    }
}

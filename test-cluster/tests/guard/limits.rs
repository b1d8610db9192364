//! Each kind of memory, by each way to the driver, is held to the limit and given back.

use serde_json::json;
use test_cluster::{Workbench, driver};

use crate::{KINDS, ROUTES, under, usual};

#[test]
fn every_kind_by_every_route() {
    let bench = usual();
    for (kind, route) in KINDS
        .iter()
        .flat_map(|kind| ROUTES.map(|route| (kind, route)))
    {
        // 724 MiB is left beside the context.
        let words = format!(
            "{route} {kind}:512 {kind}:256 alloc:214 alloc:212 free free {kind}:704 {kind}:64"
        );
        assert_eq!(
            under(&bench, "1G", &words),
            "ok oom oom ok ok ok ok oom",
            "{kind} {route}"
        );
    }
}

#[test]
fn a_program_that_is_linked_to_the_driver() {
    let bench = usual();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guard/programs/linked.c");
    bench
        .sh(&format!(
            "cc -o linked {source} $LD_LIBRARY_PATH/libcuda.so.1"
        ))
        .ok();
    assert_eq!(bench.sh("./linked").ok(), "0 0");
    assert_eq!(bench.sh("sgpumem run --limit 1G ./linked").ok(), "0 2");
}

#[test]
fn cuda_and_nvml_report_the_share() {
    for route in ROUTES {
        let sizes = under(&usual(), "8G", &format!("{route} alloc:1000 sizes"));
        assert_eq!(sizes, "ok 6892/8192 8192 6892/8192 6892/8192");
    }
}

#[test]
fn a_limit_above_the_card_reports_the_card() {
    assert_eq!(
        under(&usual(), "1T", "sizes alloc:30000 alloc:100"),
        "24276/24576 24576 24276/24576 24276/24576 oom ok"
    );
}

#[test]
fn a_refusal_is_explained_once() {
    let ran = usual().sh("sgpumem run --limit 1G gpu-client alloc:500 alloc:600 alloc:600");
    assert_eq!(
        ran.stderr,
        "gpu_mem: out of GPU memory: this job's share is 1024 MiB, of which it uses 800, and it asked for \
         600 MiB more. Request a larger share with --gres=gpu_mem:SIZE"
    );
}

#[test]
fn contexts_count_and_take_their_memory_with_them() {
    let bench = usual();
    for route in ["", "dlsym"] {
        let words = format!("{route} context2 context3 context4 free context4");
        assert_eq!(under(&bench, "1G", &words), "ok ok oom ok ok");
        assert_eq!(
            under(
                &bench,
                "1G",
                &format!("{route} alloc:700 reset alloc:700 release alloc:700")
            ),
            "ok ok ok ok ok"
        );
    }
}

#[test]
fn a_tiny_limit_refuses_the_context_and_says_so() {
    let ran = usual().sh("sgpumem run --limit 100 gpu-client alloc:1");
    assert_eq!(ran.stdout, "oom");
    assert!(
        ran.stderr.contains(
            "share is 100 MiB, of which it uses 0, and it asked for a CUDA context of 300 MiB"
        ),
        "{ran:?}"
    );
    usual()
        .sh("sgpumem run --limit 20 true")
        .refused("did you mean 20G?");
}

#[test]
fn a_memory_pool_cannot_have_20_gib_under_a_limit_of_8() {
    assert_eq!(
        under(&usual(), "8G", "pool:20480 async:20480 sizes"),
        "oom oom 7892/8192 8192 7892/8192 7892/8192"
    );
}

#[test]
fn a_memory_pool_counts_for_what_it_keeps_and_gives_way() {
    // Freed and still kept, and then returned to make room.
    assert_eq!(
        under(&usual(), "1G", "pool:640 free sync sizes alloc:700"),
        "ok ok ok 84/1024 1024 84/1024 84/1024 ok"
    );
}

#[test]
fn asynchronous_frees_cause_no_false_refusal() {
    let bench = usual();
    assert_eq!(
        under(&bench, "1G", &"async:640 free ".repeat(20)),
        ["ok"; 40].join(" ")
    );
    let (mut first, mut second) = (bench.client(2048), bench.client(2048));
    assert_eq!(first.ask("async:1600 free sync"), "ok ok ok");
    assert_eq!(second.ask("alloc:1440"), "ok");
}

#[test]
fn mapped_memory_is_free_only_after_its_last_hold() {
    let words = "mapped:600 retain free alloc:600 free alloc:600";
    assert_eq!(under(&usual(), "1G", words), "ok ok ok oom ok ok");
}

#[test]
fn host_memory_does_not_count() {
    for kind in [
        "hostmapped",
        "hostpool",
        "hostdefault",
        "hostcurrent",
        "hostgraph",
    ] {
        assert_eq!(
            under(&usual(), "1G", &format!("{kind}:8192 room")),
            "ok 724",
            "{kind}"
        );
    }
    let captured = "begin hostdefault:8192 end room";
    assert_eq!(under(&usual(), "1G", captured), "ok ok ok 724");
}

#[test]
fn graph_memory_is_kept_until_it_is_trimmed() {
    assert_eq!(
        under(
            &usual(),
            "1G",
            "graph:600 free alloc:600 trimgraphs alloc:600"
        ),
        "ok ok oom ok ok"
    );
}

#[test]
fn a_graph_counts_while_anything_can_launch_it() {
    let words = "graph:600 instantiate destroygraph room destroyexecutable room";
    assert_eq!(under(&usual(), "1G", words), "ok ok ok 124 ok 724");
    // What a launch took stays in the driver's store.
    let words =
        "graph:600 instantiate replay destroygraph destroyexecutable room free trimgraphs room";
    assert_eq!(under(&usual(), "1G", words), "ok ok ok ok ok 124 ok ok 724");
}

#[test]
fn a_graph_that_is_launched_again_after_a_trim_counts_again() {
    let words = "begin async:600 free end instantiate replay trimgraphs room replay room";
    assert_eq!(
        under(&usual(), "1G", words),
        "ok ok ok ok ok ok ok 724 ok 124"
    );
}

#[test]
fn a_memory_pool_that_cannot_use_its_pending_frees_is_not_refused() {
    assert_eq!(
        under(
            &usual(),
            "1G",
            "async:352 async:352 free free async:100 async:600"
        ),
        "ok ok ok ok ok ok"
    );
}

#[test]
fn memory_that_outlives_its_handle_still_counts() {
    for words in ["multicast:600", "pool:600 destroypool"] {
        let answers = under(
            &usual(),
            "1G",
            &format!("{words} alloc:600 free sync alloc:600"),
        );
        assert!(answers.ends_with("ok oom ok ok ok"), "{words}: {answers}");
    }
}

/// CUDA's device 0 is NVML's device 1 here, also in `cuMemCreate`.
#[test]
fn only_the_second_gpu_is_visible() {
    let bench = Workbench::new(driver::with(
        driver::equal_cards(2, 24576),
        "context_mib",
        json!(300),
    ));
    let visible = "CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1";
    let ran = bench.sh(&format!(
        "{visible} sgpumem run --limit 1G gpu-client mapped:600 mapped:200 sizes:1"
    ));
    assert_eq!(ran.ok(), "ok\noom\n124/1024 1024 124/1024 124/1024");
}

#[test]
fn without_nvml_a_context_is_assumed() {
    let bench = usual();
    bench.sh("touch state/failing").ok();
    assert_eq!(under(&bench, "2G", "alloc:1538 alloc:1536"), "oom ok");
}

//! The guard at the HSA layer. With no kernel files here, it counts only what its hooks see; the
//! scenarios have the rest.

use gpu_mem_ledger::terms::{CardTerms, Terms};
use test_cluster::driver::{equal_cards, with};
use test_cluster::{Client, Vendor, Workbench};

use crate::under;

fn usual() -> Workbench {
    Workbench::new(Vendor::Amd.machine(2, 24576, 0))
}

#[test]
fn every_kind_is_held_to_the_limit_and_given_back() {
    let bench = usual();
    for kind in ["alloc", "region", "mapped"] {
        let words =
            format!("hsa {kind}:600 {kind}:426 {kind}:424 sizes free free {kind}:1024 tiny");
        let answers = under(&bench, "1G", &words);
        assert_eq!(answers, "ok oom ok 0/1024 1024 ok ok ok oom", "{kind}");
    }
    let words = "hsa mapped:600 retain free alloc:600 free alloc:600";
    assert_eq!(under(&bench, "1G", words), "ok ok ok oom ok ok");
    assert_eq!(under(&bench, "1G", "hsa host:8192 room free"), "ok 1024 ok");
    assert_eq!(under(&bench, "1T", "hsa sizes"), "24576/24968 24968");
    assert_eq!(under(&bench, "600", "hsa threads:200"), "0");
}

#[test]
fn only_the_last_shutdown_frees_and_a_new_start_is_held_too() {
    let words = "hsa alloc:500 mapped:500 init shutdown alloc:100 reset alloc:1024 alloc:2";
    assert_eq!(under(&usual(), "1G", words), "ok ok ok ok oom ok ok oom");
}

#[test]
fn a_child_starts_anew_under_the_same_limit() {
    let words = "hsa alloc:600 fork:alloc:600+alloc:400 spawn:alloc:600+alloc:400";
    assert_eq!(under(&usual(), "1G", words), "ok oom ok forked oom+ok");
}

#[test]
fn cuda_and_hsa_count_in_one_ledger() {
    let machine = Vendor::Amd.machine(1, 24576, 0);
    let machine = with(machine, "gpus", equal_cards(1, 24576)["gpus"].clone());
    let bench = Workbench::new(with(machine, "fault", serde_json::Value::Null));
    let mut cuda = bench.client(1024);
    let mut hsa = Client::start(
        bench
            .in_step("gpu-client", 1024, 0, 1024)
            .args(["hsa", "-"]),
    );
    assert_eq!(cuda.ask("alloc:600"), "ok");
    assert_eq!(hsa.ask("alloc:600 alloc:400"), "oom ok");
    assert_eq!(cuda.ask("alloc:100"), "oom");
}

#[test]
fn each_card_has_its_own_limit_whatever_its_number() {
    let bench = usual();
    let card = |(number, mib)| CardTerms {
        uuid: Some(Vendor::Amd.uuid(number)),
        job_mib: mib,
        step_mib: mib,
        ledger: Some(bench.ledger(&format!("ledger.{number}"), mib)),
    };
    let cards = [(0, 1000), (1, 3000)].map(card).into();
    let terms = Terms { step: 0, cards };
    let ask = |visible: &str, words: &str| {
        let mut client = bench.guarded("gpu-client", &terms);
        client
            .env("ROCR_VISIBLE_DEVICES", visible)
            .args(["hsa", "-"]);
        Client::start(&mut client).ask(words)
    };
    assert_eq!(
        ask("1,0", "alloc:2000 sizes free room"),
        "ok 1000/3000 3000 ok 3000"
    );
    assert_eq!(ask("0,1", "alloc:2000 sizes"), "oom 1000/1000 1000");
}

/// Python's packages bring their own copy of the runtime under another name, and load it locally.
#[test]
fn a_library_that_is_linked_to_a_renamed_runtime() {
    let bench = usual();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/guard/programs/linked_hsa.c"
    );
    bench
        .sh(&format!(
            "set -e; sed s/libhsa-runtime64.so.1/libhsa-runtime64-a.so/ $LD_LIBRARY_PATH/libhsa-runtime64.so.1 >libhsa-runtime64-a.so
             cc -shared -fPIC -DLIBRARY -o user.so {source} libhsa-runtime64-a.so -Wl,-rpath,$PWD
             cc -o host {source} -ldl"
        ))
        .ok();
    assert_eq!(bench.sh("./host").ok(), "no HSA yet; 0 0");
    let guarded = bench.sh("sgpumem run --limit 1G ./host");
    assert_eq!(guarded.ok(), "no HSA yet; 0 0x1008");
}

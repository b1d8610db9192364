//! Terms and ledgers that are damaged, edited, old or too new.

use std::fs;

use test_cluster::{Client, Ran};

use crate::usual;

#[test]
fn terms_that_cannot_be_read_are_named_and_the_share_still_holds() {
    let bench = usual();
    for damage in [
        "SLURM_GPU_MEM_GUARD=",
        "SLURM_GPU_MEM_GUARD=v2:1024",
        "SLURM_GPU_MEM_GUARD=1024,1024",
        "SLURM_GPU_MEM_GUARD=-1,1024,0,,",
        "SLURM_GPU_MEM_GUARD=$'1024,1024,0,\\xff,'",
        "SLURM_GPU_MEM_GUARD=version:2,step:0",
        "SLURM_GPU_MEM_GUARD=version:2,step:0,card:,job_mib:9999,ledger:",
        "-u SLURM_GPU_MEM_GUARD",
    ] {
        let job = "SLURM_GPU_MEM_ON_NODE=1024 sgpumem run --limit 1G env";
        let ran = bench.sh(&format!("{job} {damage} gpu-client alloc:726 alloc:724"));
        assert_eq!(ran.stdout, "oom\nok", "{damage}");
        let said = "cannot read SLURM_GPU_MEM_GUARD, so this process is held to 1024 MiB by itself";
        assert_eq!(ran.stderr.matches(said).count(), 1, "{ran:?}");
        let inner = format!("{job} {damage} sgpumem run --limit 8G gpu-client room");
        assert_eq!(bench.sh(&inner).ok(), "724");
        // A program that never uses CUDA hears nothing of it.
        assert_eq!(bench.sh(&format!("{job} {damage} true")).stderr, "");
    }
}

#[test]
fn with_no_figure_at_all_nothing_is_granted() {
    let ran = usual().sh("sgpumem run --limit 1G env SLURM_GPU_MEM_GUARD=x gpu-client alloc:2");
    assert!(
        ran.stdout == "oom" && ran.stderr.contains("gets no GPU memory"),
        "{ran:?}"
    );
}

#[test]
fn a_ledger_that_cannot_be_used_is_named() {
    let terms = "SLURM_GPU_MEM_GUARD=$'1024,1024,0,,/no\\nwhere'";
    let ran = usual().sh(&format!(
        "sgpumem run --limit 1G env {terms} gpu-client room"
    ));
    assert!(
        ran.stdout == "724" && ran.stderr.contains(r#"ledger "/no\nwhere""#),
        "{ran:?}"
    );
}

#[test]
fn edited_terms_cannot_raise_the_share_in_the_ledger() {
    let bench = usual();
    bench.record_share(1024);
    assert_eq!(bench.client(9999).ask("room"), "724");
}

#[test]
fn a_ledger_of_the_first_release_is_shared() {
    let bench = usual();
    fs::write(bench.path("ledger"), [0; 65568]).unwrap();
    let mut clients = [(); 2].map(|()| bench.client(2048));
    assert_eq!(
        clients.each_mut().map(|client| client.ask("alloc:1000")),
        ["ok", "oom"]
    );
}

/// As in a job that was started before an upgrade, and has had a step since.
#[test]
fn terms_of_both_versions_share_a_ledger_of_version_1() {
    let bench = usual();
    fs::write(bench.path("ledger"), [0; 65592]).unwrap();
    let old_terms = format!("2048,1500,3,,{}", bench.path("ledger").display());
    let mut old = Client::start(bench.guarded("gpu-client", old_terms).arg("-"));
    assert_eq!(old.ask("alloc:1202 alloc:1000"), "oom ok");
    assert_eq!(bench.client(2048).ask("room"), "448");
    // An older guard reads these eight bytes as one number: the slots in use.
    let ledger = fs::read(bench.path("ledger")).unwrap();
    assert_eq!(ledger[..8], 2u64.to_ne_bytes());
}

#[test]
fn terms_that_are_too_new_are_named_and_never_mean_no_limit() {
    let bench = usual();
    let too_new = "SLURM_GPU_MEM_GUARD=version:3,step:0,card:,job_mib:9999,step_mib:9999,ledger:";
    let said = "SLURM_GPU_MEM_GUARD has version 3, which is too new";
    for (share, answers) in [("SLURM_GPU_MEM_ON_NODE=1024", "oom\nok"), ("", "oom\noom")] {
        let ran = bench.sh(&format!(
            "sgpumem run --limit 8G env {share} {too_new} gpu-client alloc:726 alloc:724"
        ));
        assert!(
            ran.stdout == answers && ran.stderr.contains(said),
            "{ran:?}"
        );
    }
    let inner = format!("{too_new} sgpumem run --limit 8G true");
    bench.sh(&inner).refused(said);
}

#[test]
fn a_ledger_that_is_too_new_is_named_and_left_alone() {
    let bench = usual();
    let mut ledger = fs::read(bench.path("ledger")).unwrap();
    ledger[4] = 3;
    fs::write(bench.path("ledger"), &ledger).unwrap();
    let mut shell = bench.in_step("bash", 1024, 0, 1024);
    shell.arg("-c");
    let ran = Ran::run(shell, "gpu-client alloc:726 alloc:724");
    assert!(
        ran.stdout == "oom\nok" && ran.stderr.contains("has version 3, which is too new"),
        "{ran:?}"
    );
    assert!(fs::read(bench.path("ledger")).unwrap() == ledger);
}

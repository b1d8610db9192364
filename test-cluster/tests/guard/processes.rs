//! One limit for all of a job's processes, however they start and end.

use std::fs;
use std::time::Duration;

use serde_json::json;
use test_cluster::{Client, Workbench, driver, eventually};

use crate::{under, usual};

#[test]
fn one_limit_covers_every_process() {
    let bench = usual();
    let script = "gpu-client alloc:1000 hold >first & until [ -s first ]; do sleep 0.05; done
                  gpu-client alloc:450 alloc:448 100>&-; kill $!";
    fs::write(bench.path("job.sh"), script).unwrap();
    assert_eq!(
        bench.sh("sgpumem run --limit 2G bash job.sh").ok(),
        "oom\nok"
    );
}

#[test]
fn a_step_is_held_to_its_own_share_and_to_the_jobs() {
    let bench = usual();
    let step = |step, mib| Client::start(bench.in_step("gpu-client", 2048, step, mib).arg("-"));
    let (mut small, mut sibling, mut whole) = (step(1, 1024), step(1, 1024), step(2, 2048));
    assert_eq!(small.ask("alloc:726 alloc:400"), "oom ok");
    assert_eq!(
        sibling.ask("alloc:26 sizes"),
        "oom 24/1024 1024 24/1024 24/1024"
    );
    assert_eq!(whole.ask("alloc:750 alloc:748"), "oom ok");
    assert_eq!(sibling.ask("alloc:2"), "oom");
    let inner = "sgpumem run --limit 1G sgpumem run --limit 8G gpu-client sizes";
    assert!(usual().sh(inner).ok().starts_with("724/1024"));
}

#[test]
fn a_killed_or_stopped_sibling_holds_nobody_up() {
    let bench = usual();
    let (mut first, mut second) = (bench.client(2048), bench.client(2048));
    assert_eq!(first.ask("alloc:1200"), "ok");
    bench.sh(&format!("kill -STOP {}", first.process.id())).ok();
    assert_eq!(second.ask("alloc:1200 alloc:100"), "oom ok");
    drop(first);
    assert_eq!(second.ask("alloc:1648"), "ok");
}

#[test]
fn a_child_of_fork_has_its_own_count_and_an_exec_frees_everything() {
    let bench = usual();
    let mut parent = bench.client(2048);
    assert_eq!(parent.ask("alloc:1000"), "ok");
    parent.tell("fork:alloc:450+alloc:448");
    assert_eq!([(); 3].map(|()| parent.answer()), ["oom", "ok", "forked"]);
    assert_eq!(parent.ask("alloc:748"), "ok");
    parent.tell("exec");
    let mut sibling = bench.client(2048);
    eventually("the exec has freed the memory", || {
        (sibling.ask("alloc:1748") == "ok").then_some(())
    });
}

#[test]
fn a_corrupt_ledger_harms_only_its_job() {
    let bench = usual();
    let size = fs::metadata(bench.path("ledger")).unwrap().len() as usize;
    let mut running = bench.client(2048);
    assert_eq!(running.ask("alloc:100"), "ok");
    std::os::unix::fs::FileExt::write_all_at(
        &fs::File::options()
            .write(true)
            .open(bench.path("ledger"))
            .unwrap(),
        &vec![0xff; size],
        0,
    )
    .unwrap();
    assert_eq!(running.ask("alloc:3000"), "oom");
    drop(running);
    assert_eq!(bench.client(2048).ask("alloc:1750 alloc:1748"), "oom ok");
    // With a version that the guard knows, it is mapped, and its figures are used.
    bench.record_share(2048);
    assert_eq!(bench.client(2048).ask("alloc:1750 alloc:1748"), "oom ok");
    // One that is cut short is not mapped at all.
    fs::write(bench.path("ledger"), "").unwrap();
    assert_eq!(bench.client(2048).ask("alloc:1750 alloc:1748"), "oom ok");
}

/// The share is exactly the context and the most that the threads hold.
#[test]
fn measuring_while_other_threads_allocate_neither_refuses_nor_loses_count() {
    let words = "threads:500 room alloc:514 alloc:512";
    assert_eq!(under(&usual(), "812M", words), "0 512 oom ok");
}

#[test]
fn hundreds_of_processes_start_together() {
    let bench = Workbench::new(driver::with(
        driver::equal_cards(1, 24576),
        "idle",
        json!(true),
    ));
    let mut clients: Vec<_> = (0..200).map(|_| bench.client(24576)).collect();
    clients
        .iter_mut()
        .for_each(|client| client.tell("alloc:100"));
    assert!(clients.iter_mut().all(|client| client.answer() == "ok"));
    assert_eq!(clients[0].ask("alloc:4578 alloc:4576"), "oom ok");
}

/// The card is exactly as large as the limit, so the driver notes any moment over it.
#[test]
fn a_thousand_kills_among_eight_processes_that_allocate_fork_and_exec() {
    const LIMIT: u64 = 1024;
    let bench = Workbench::new(driver::equal_cards(1, LIMIT));
    let progress = |worker: usize| fs::read(bench.path(&format!("progress{worker}"))).unwrap();
    let start = |worker: usize, seed: usize| {
        let seed = fastrand::Rng::with_seed(seed as u64).u64(..);
        fs::write(bench.path(&format!("progress{worker}")), seed.to_ne_bytes()).unwrap();
        let mut command = bench.in_step("bash", LIMIT, 0, LIMIT);
        Client::start(command.args([
            "-c",
            &format!("exec gpu-client churn:progress{worker} >/dev/null 2>>refusals"),
        ]))
    };
    let mut workers: Vec<_> = (0..8).map(|worker| start(worker, worker)).collect();
    let mut random = fastrand::Rng::with_seed(5);
    for round in 1..=1000 {
        std::thread::sleep(Duration::from_micros(random.u64(0..10_000)));
        let victim = random.usize(..8);
        assert_eq!(
            workers[victim].process.try_wait().unwrap(),
            None,
            "a worker failed"
        );
        workers[victim].process.kill().unwrap();
        workers[victim].process.wait().unwrap();
        workers[victim] = start(victim, 8 + round);
        if round % 50 == 0 {
            let before: Vec<_> = (0..8).map(progress).collect();
            eventually("no worker hangs", || {
                (0..8)
                    .all(|worker| progress(worker) != before[worker])
                    .then_some(())
            });
        }
    }
    drop(workers);
    let refusals = fs::read_to_string(bench.path("refusals")).unwrap();
    assert!(
        refusals.lines().count() > 100 && !refusals.contains("panicked"),
        "the limit was hardly tried: {refusals}"
    );
    assert!(
        !bench.path("state/card-full").exists(),
        "the job was over its limit"
    );
    // Children of the last victims end by themselves.
    let mut last = bench.client(LIMIT);
    eventually("every byte is free", || {
        (last.ask("alloc:1024") == "ok").then_some(())
    });
    assert_eq!(last.ask("managed:2"), "oom");
}

//! The cost of the guard and the watchdog, on the simulated driver.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use test_cluster::driver::{built, equal_cards, with};
use test_cluster::{Client, Hosts, ROOT, Setup, Workbench};

use crate::{in_turns, median, report};

pub fn allocation() -> bool {
    let bench = Workbench::new(with(equal_cards(1, 81920), "idle", json!(true)));
    let pair = |guard: &str, live| {
        bench
            .sh(&format!("{guard} cuda-client pairs:{live}"))
            .ok()
            .parse::<f64>()
            .unwrap()
    };
    let guard = "sgpumem run --limit 8G";
    let [guarded, bare] = in_turns(7, |side| pair([guard, ""][side], 0));
    let [crowded, alone] = in_turns(7, |side| pair(guard, [10_000, 0][side]));
    report(
        &format!("allocate and free, {guarded:.1} ns against {bare:.1} ns"),
        guarded / bare,
        ..=15.0,
    ) & report(
        &format!("with 10,000 live, {crowded:.1} ns against {alone:.1} ns"),
        crowded / alone,
        ..=1.5,
    )
}

/// What asking NVML costs, on a driver that takes its time. docs/figures.md explains the times.
pub fn measuring() -> bool {
    let times = json!({
        "listing": 1000, "nvml_init": 20_000, "context": 300_000,
        "memory_info": 20, "allocate_or_free": 100, "load": 200,
    });
    let machine = with(equal_cards(1, 81920), "microseconds", times);
    let bench = Workbench::new(with(machine, "context_mib", json!(500)));
    let compare = |what: &str, mib: u64, words: &str, unit: &str| {
        let [guarded, bare] = in_turns(5, |side| {
            let mut client = match side {
                0 => bench.client(mib),
                _ => Client::start(bench.command("cuda-client").arg("-")),
            };
            let answers = client.ask(words);
            answers.rsplit(' ').next().unwrap().parse().expect(&answers)
        });
        report(
            &format!("{what}, {guarded:.1} {unit} against {bare:.1} {unit}"),
            guarded / bare,
            ..=1.1,
        )
    };
    let alone = compare("cuMemGetInfo in a loop", 8192, "infos:50000", "us")
        & compare(
            "the same with a pool, in a full share",
            8192,
            "async:64 leave:2 infos:50000",
            "us",
        )
        & compare(
            "a framework's start, in a share of 40 GiB",
            40960,
            "startup",
            "ms",
        )
        & compare(
            "the same in a share that it just fills",
            19_000,
            "startup",
            "ms",
        );
    // It is of the same job, and changes the card's free memory all the time.
    let mut sibling = bench.client(40960);
    sibling.tell("busy");
    alone
        & compare(
            "cuMemGetInfo beside a process that allocates",
            40960,
            "infos:50000",
            "us",
        )
        & compare("a framework's start beside it", 40960, "startup", "ms")
}

pub fn process_start() -> bool {
    let bench = Workbench::new(equal_cards(1, 81920));
    bench.sh("cc -shared -fPIC -o empty.so -x c /dev/null").ok();
    // Both are on one file system, at paths of one depth.
    std::fs::copy(built("common/libgpu_mem_guard.so"), bench.path("guard.so")).unwrap();
    let libraries = [
        Default::default(),
        bench.path("empty.so"),
        bench.path("guard.so"),
    ];
    let mut samples = [const { Vec::new() }; 3];
    for side in (0..9000).map(|turn| turn % 3) {
        let start = Instant::now();
        assert!(
            Command::new("/bin/true")
                .env_clear()
                .env("LD_PRELOAD", &libraries[side])
                .status()
                .unwrap()
                .success()
        );
        samples[side].push(start.elapsed().as_secs_f64() * 1e6);
    }
    let [bare, empty, guarded] = samples.map(median);
    let what = format!(
        "a start of {bare:.0} us grows by {:.0} us, and with an empty library by {:.0} us",
        guarded - bare,
        empty - bare
    );
    // If noise hides the empty library's cost, a negative ratio would be within any bound.
    assert!(empty > bare, "{what}, so the machine is too busy to tell");
    report(&what, (guarded - bare) / (empty - bare), ..=2.0)
}

/// The figure includes the simulated NVML's own work, which reads a file for each process.
pub fn watchdog() -> bool {
    const WINDOW: Duration = Duration::from_secs(30);
    let cluster = Setup::equal(1, 8, 81920)
        .driver(equal_cards(8, 81920))
        .start();
    cluster.start_watchdog("n1");
    for _ in 0..20 {
        cluster.submit_script(
            "--gres=gpu_mem:20G",
            "for process in 1 2 3 4 5; do cuda-client alloc:1000 hold >>held & done",
        );
    }
    cluster.wait_for("grep -c ok held | grep -x 100");
    // Its time on a CPU so far, over all its threads.
    let nanoseconds = || {
        cluster
            .admin(&format!(
                "awk '{{ sum += $1 }} END {{ printf \"%.0f\", sum }}' /proc/$(cat {ROOT}/watch-n1.pid)/task/*/schedstat"
            ))
            .ok()
            .parse::<f64>()
            .unwrap()
    };
    let before = nanoseconds();
    std::thread::sleep(WINDOW);
    let share = (nanoseconds() - before) / WINDOW.as_nanos() as f64 * 100.0;

    let greedy = "srun --gres=gpu_mem:1G sh -c 'cuda-client bypass alloc:2000 hold | { read ok; date +%s.%N; }' 2>/dev/null; date +%s.%N";
    let time_to_end = |_| {
        let printed = cluster.user(greedy).ok();
        let (over, ended) = printed.split_once('\n').unwrap();
        ended.parse::<f64>().unwrap() - over.parse::<f64>().unwrap()
    };
    let longest = (0..5).map(time_to_end).fold(0.0, f64::max);
    report(
        "the watchdog with 100 processes, in percent of a core",
        share,
        ..0.5,
    ) & report(
        "seconds until a job over its share has ended, the longest of 5",
        longest,
        ..=5.0,
    )
}

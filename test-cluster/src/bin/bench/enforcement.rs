//! The cost of the guard and the watchdog, on the simulated driver.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use test_cluster::driver::{built, equal_cards, with};
use test_cluster::{Client, Cluster, Hosts, ROOT, Vendor, Workbench};

use crate::{in_turns, median, report};

/// Runs all of a part for each vendor, whatever the first gives.
fn for_each_vendor(part: fn(Vendor) -> bool) -> bool {
    let run = |vendor| {
        println!("On {vendor:?}:");
        part(vendor)
    };
    run(Vendor::Nvidia) & run(Vendor::Amd)
}

pub fn allocation() -> bool {
    for_each_vendor(allocation_on)
}

fn allocation_on(vendor: Vendor) -> bool {
    let bench = Workbench::new(with(vendor.machine(1, 81920, 0), "idle", json!(true)));
    let pair = |guard: &str, live| {
        bench
            .sh(&format!(
                "{guard} gpu-client {} pairs:{live}",
                vendor.word()
            ))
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

/// What asking the driver costs, on one that takes its time. docs/figures.md explains the times.
pub fn measuring() -> bool {
    for_each_vendor(measuring_on)
}

/// A mount namespace that has the kernel's files for the machine, for as long as the result lives.
fn with_kernel_files(bench: &Workbench) -> Client {
    let script = "mount -t tmpfs tmpfs /sys/class && exec simulated-kfd sh -c 'echo; read -r _'";
    let mut kernel = Client::start(
        bench
            .command("unshare")
            .args(["--mount", "sh", "-c", script]),
    );
    kernel.answer();
    kernel
}

fn measuring_on(vendor: Vendor) -> bool {
    let times = json!({
        "listing": 1000, "nvml_init": 20_000, "context": 300_000,
        "memory_info": 20, "allocate_or_free": 100, "load": 200,
    });
    let bench = Workbench::new(with(vendor.machine(1, 81920, 500), "microseconds", times));
    let kernel = with_kernel_files(&bench);
    let arguments = format!(
        "--mount --target {} gpu-client {} -",
        kernel.process.id(),
        vendor.word()
    );
    let client = |share_mib: Option<u64>| {
        let mut command = match share_mib {
            Some(mib) => bench.in_step("nsenter", mib, 0, mib),
            None => bench.command("nsenter"),
        };
        Client::start(command.args(arguments.split_whitespace()))
    };
    let report_both = |what: &str, [guarded, bare]: [f64; 2], unit: &str| {
        let what = format!("{what}, {guarded:.1} {unit} against {bare:.1} {unit}");
        report(&what, guarded / bare, ..=1.1)
    };
    let time = |client: &mut Client, word: &str| client.ask(word).parse().unwrap();
    // Many short turns of two lasting processes, so that a busy machine slows both alike.
    let asking = |what: &str, mib: u64, first_words: &str| {
        let mut clients = [Some(mib), None].map(client);
        for client in &mut clients {
            assert!(!client.ask(first_words).contains("oom"));
        }
        let times = in_turns(100, |side| time(&mut clients[side], "infos:1000"));
        report_both(what, times, "us")
    };
    let starting = |what: &str, mib: u64| {
        let times = in_turns(5, |side| {
            time(&mut client([Some(mib), None][side]), "startup")
        });
        report_both(what, times, "ms")
    };
    let filling = match vendor {
        Vendor::Nvidia => "async:64 alloc:7626",
        Vendor::Amd => "alloc:7690",
    };
    let alone = asking("asking what is free, in a loop", 8192, "sync")
        & asking("the same in a full share", 8192, filling)
        & starting("a framework's start, in a share of 40 GiB", 40960)
        & starting("the same in a share that it just fills", 19_000);
    // It is of the same job, and changes the card's free memory all the time.
    let mut sibling = client(Some(40960));
    sibling.tell("busy");
    alone
        & asking(
            "asking what is free beside a process that allocates",
            40960,
            "sync",
        )
        & starting("a framework's start beside it", 40960)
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

/// A watched node with this many jobs, each with so many processes that hold memory.
fn with_processes(vendor: Vendor, jobs: u32, each: u32) -> Cluster {
    let cluster = vendor
        .setup(1, 8, 81920, 0)
        .node(
            "n1",
            "Gres=gpu:8,gpu_mem:655360 Sockets=1 CoresPerSocket=256",
        )
        .start();
    cluster.start_watchdog("n1");
    let script =
        format!("for process in {{1..{each}}}; do gpu-client alloc:100 hold >>held & done; wait");
    let share = (600_000 / jobs).min(20_000);
    let array = format!("sbatch -a 1-{jobs} --gres=gpu_mem:{share} <<<'#!/bin/bash\n{script}'");
    cluster.user(&array).ok();
    cluster.wait_for(&format!("grep -c ok held | grep -x {}", jobs * each));
    cluster
}

/// In percent of a core, over all threads of the watchdog and of the child that asks the driver. It
/// includes the simulated NVML's own work, which reads a file for each process.
fn watchdog_load(cluster: &Cluster) -> f64 {
    const WINDOW: Duration = Duration::from_secs(30);
    let nanoseconds = || {
        let script = format!(
            "watchdog=$(cat {ROOT}/watch-n1.pid); child=$(pgrep -P $watchdog -f serve-samples) &&
             awk '{{ sum += $1 }} END {{ printf \"%.0f\", sum }}' /proc/{{$watchdog,$child}}/task/*/schedstat"
        );
        cluster.admin(&script).ok().parse::<f64>().unwrap()
    };
    // It works out whose each process is only once.
    std::thread::sleep(Duration::from_secs(2));
    let before = nanoseconds();
    std::thread::sleep(WINDOW);
    (nanoseconds() - before) / WINDOW.as_nanos() as f64 * 100.0
}

pub fn watchdog() -> bool {
    for_each_vendor(watchdog_on)
}

fn watchdog_on(vendor: Vendor) -> bool {
    let cluster = with_processes(vendor, 20, 5);
    let share = watchdog_load(&cluster);
    let mut holds = true;
    for (jobs, each) in [(20, 50), (200, 5)] {
        let crowded = watchdog_load(&with_processes(vendor, jobs, each));
        let what = format!(
            "the watchdog with 1,000 processes in {jobs} jobs, {crowded:.2}% against {share:.2}% with 100"
        );
        holds &= report(&what, crowded / share, ..=10.0);
    }

    let greedy = "srun --gres=gpu_mem:1G sh -c 'gpu-client bypass alloc:2000 hold | { read ok; date +%s.%N; }' 2>/dev/null; date +%s.%N";
    let time_to_end = |_| {
        let printed = cluster.user(greedy).ok();
        let (over, ended) = printed.split_once('\n').unwrap();
        ended.parse::<f64>().unwrap() - over.parse::<f64>().unwrap()
    };
    let longest = (0..5).map(time_to_end).fold(0.0, f64::max);
    holds
        & report(
            "the watchdog with 100 processes, in percent of a core",
            share,
            ..0.5,
        )
        & report(
            "seconds until a process over its share has ended, the longest of 5",
            longest,
            ..=5.0,
        )
}

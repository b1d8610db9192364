//! One seeded stream of jobs, asked for in four ways on four equal clusters at the same time.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use test_cluster::{Hosts, Setup};

use crate::report;

/// Cards, thousandths of each, and the number of such requests in Alibaba's public trace
/// cluster-trace-gpu-v2023 (github.com/alibaba/clusterdata, openb_pod_list_default.csv).
#[rustfmt::skip]
const TRACE: [(u64, u64, u32); 24] = [
    (1, 50, 7), (1, 110, 24), (1, 140, 1), (1, 160, 74), (1, 220, 62), (1, 230, 140),
    (1, 270, 4), (1, 290, 1), (1, 320, 328), (1, 330, 7), (1, 350, 6), (1, 370, 47),
    (1, 440, 2), (1, 460, 128), (1, 470, 750), (1, 480, 19), (1, 550, 72), (1, 590, 75),
    (1, 650, 253), (1, 810, 1078), (1, 1000, 3911), (2, 1000, 16), (4, 1000, 15), (8, 1000, 44),
];

const JOBS: usize = 500;
/// The trace's times are not used. Lengths and gaps are exponential.
const MEAN_SECONDS: f64 = 10.0;
/// What the jobs ask for, as a part of the cluster's GPU memory.
const LOAD: f64 = 0.75;
/// The card that the trace's thousandths are of.
const LARGE_GIB: u64 = 80;
const CARDS_ON_NODE: u64 = 8;

/// Each node's cards, in GiB. No node has a `Weight`.
const LAYOUTS: [(&str, &[u64]); 2] = [
    ("equal cards", &[80, 80, 80, 80]),
    ("a mix of sizes", &[80, 40, 80, 80]),
];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Shares,
    WholeGpus,
    FourShards,
    ShardForEachGib,
}

const WAYS: [(Way, &str); 4] = [
    (Way::Shares, "gpu_mem"),
    (Way::WholeGpus, "whole GPUs"),
    (Way::FourShards, "4 shards a card"),
    (Way::ShardForEachGib, "a shard for each GiB"),
];

struct Job {
    arrival: f64,
    seconds: f64,
    cards: u64,
    mib: u64,
}

fn stream(node_gib: &[u64]) -> Vec<Job> {
    let all: u32 = TRACE.iter().map(|(_, _, count)| count).sum();
    let asked = TRACE.map(|(cards, part, count)| (cards * part * u64::from(count)) as f64);
    let mean_gib = asked.iter().sum::<f64>() / f64::from(all) / 1000.0 * LARGE_GIB as f64;
    let cluster_gib = (node_gib.iter().sum::<u64>() * CARDS_ON_NODE) as f64;
    let mean_gap = mean_gib * MEAN_SECONDS / (LOAD * cluster_gib);
    let sizes = TRACE
        .iter()
        .flat_map(|&(cards, part, count)| (0..count).map(move |_| (cards, part)));
    let sizes: Vec<_> = sizes.collect();

    let mut random = fastrand::Rng::with_seed(3);
    let mut arrival = 0.0;
    let job = |_| {
        let [gap, seconds] = [mean_gap, MEAN_SECONDS].map(|mean| -mean * (1.0 - random.f64()).ln());
        let (cards, part) = sizes[random.usize(..sizes.len())];
        arrival += gap;
        Job {
            arrival,
            // Slurm's shortest time limit is a minute.
            seconds: seconds.min(50.0),
            cards,
            mib: (LARGE_GIB * 1024 * part).div_ceil(1000),
        }
    };
    (0..JOBS).map(job).collect()
}

fn setup(way: Way, node_gib: &[u64]) -> Setup {
    let mut setup = Setup::empty().gres_conf("Name=gpu File=/dev/nvidia[0-7] Cores=0-63");
    for (number, gib) in (1..).zip(node_gib) {
        let shared = match way {
            Way::Shares => format!(",gpu_mem:{}", CARDS_ON_NODE * gib * 1024),
            Way::WholeGpus => String::new(),
            Way::FourShards => format!(",shard:{}", CARDS_ON_NODE * 4),
            Way::ShardForEachGib => format!(",shard:{}", CARDS_ON_NODE * gib),
        };
        let line = format!("Sockets=1 CoresPerSocket=64 Features=g{gib} Gres=gpu:8{shared}");
        setup = setup.node(&format!("n{number}"), &line);
    }
    match way {
        Way::Shares => setup,
        Way::WholeGpus => setup.stock("gpu"),
        Way::FourShards | Way::ShardForEachGib => setup.stock("gpu,shard"),
    }
}

/// What a careful user would type.
fn options(way: Way, job: &Job, node_gib: &[u64]) -> String {
    let fitting = node_gib.iter().filter(|&&gib| gib * 1024 >= job.mib);
    let smallest = *fitting.min().unwrap();
    let large_enough = if smallest == LARGE_GIB {
        format!("-C g{LARGE_GIB}")
    } else {
        String::new()
    };
    match way {
        // The trace's jobs of several cards all take them whole.
        _ if job.cards > 1 || way == Way::WholeGpus => {
            format!("--gres=gpu:{} {large_enough}", job.cards)
        }
        Way::Shares => format!("--gres=gpu_mem:{}", job.mib),
        Way::ShardForEachGib => format!("--gres=shard:{}", job.mib.div_ceil(1024)),
        _ => format!(
            "--gres=shard:{} {large_enough}",
            job.mib.div_ceil(smallest * 1024 / 4)
        ),
    }
}

/// The mean wait, and the time from the first submission to the last end, in seconds.
fn replay(way: Way, node_gib: &[u64], jobs: &[Job], all_ready: &Barrier) -> [f64; 2] {
    let cluster = setup(way, node_gib).start();
    all_ready.wait();
    let start = Instant::now();
    for job in jobs {
        thread::sleep(Duration::from_secs_f64(job.arrival).saturating_sub(start.elapsed()));
        let (options, seconds) = (options(way, job, node_gib), job.seconds);
        let script = format!(
            "began=\\$(date +%s.%N); sleep {seconds:.2}; echo $EPOCHREALTIME \\$began \\$(date +%s.%N) >>replay"
        );
        cluster
            .user(&format!(
                "sbatch -Q -t 1 -o /dev/null {options} --wrap=\"{script}\""
            ))
            .ok();
    }
    cluster.wait_for_empty_queue();
    let records = cluster.admin("cat replay").ok();
    let times = |line: &str| line.split(' ').map(|time| time.parse().unwrap()).collect();
    let records: Vec<Vec<f64>> = records.lines().map(times).collect();
    assert_eq!(records.len(), jobs.len());
    let waited: f64 = records.iter().map(|times| times[1] - times[0]).sum();
    let first = records
        .iter()
        .map(|times| times[0])
        .fold(f64::MAX, f64::min);
    let last = records.iter().map(|times| times[2]).fold(0.0, f64::max);
    [waited / jobs.len() as f64, last - first]
}

pub fn compare_ways() -> bool {
    let mut holds = true;
    for (layout, node_gib) in LAYOUTS {
        let (jobs, all_ready) = (&stream(node_gib), &Barrier::new(WAYS.len()));
        let results = thread::scope(|scope| {
            let threads =
                WAYS.map(|(way, _)| scope.spawn(move || replay(way, node_gib, jobs, all_ready)));
            threads.map(|thread| thread.join().unwrap())
        });
        for ((_, other), theirs) in WAYS.iter().zip(results).skip(1) {
            // The same job often ends last whatever the way, so total times can be equal but for noise.
            for (figure, (what, bound)) in [("mean wait", 1.0), ("total time", 1.01)]
                .into_iter()
                .enumerate()
            {
                let (ours, theirs) = (results[0][figure], theirs[figure]);
                let what = format!(
                    "replay on {layout}, {what}, {ours:.2} s against {theirs:.2} s with {other}"
                );
                holds &= report(&what, ours / theirs, ..=bound);
            }
        }
    }
    holds
}

//! `gpu_mem` against stock `shard` with the same counts.

use test_cluster::driver::equal_cards;
use test_cluster::{Cluster, Hosts, ROOT, Setup};

use crate::{in_turns, report};

pub const CARD_MIB: u64 = 81920;
pub const NAMES: [&str; 2] = ["gpu_mem", "shard"];

/// A node of 8 cards, with `per_card` of the named GRES on each.
fn setup(name: &str, per_card: u64, extra: &str) -> Setup {
    let total = 8 * per_card;
    let gres_conf = format!("Name=gpu File=/dev/nvidia[0-7] Cores=0-63\nName={name} Count={total}");
    let line = format!("Sockets=1 CoresPerSocket=64 Gres=gpu:8,{name}:{total} {extra}");
    let setup = Setup::one_node("", &gres_conf)
        .node("n1", &line)
        .with("SchedulerParameters=");
    if name == "shard" {
        setup.stock("gpu,shard")
    } else {
        setup
    }
}

/// Cloud nodes get their cards in the controller, which then schedules them with no slurmd.
pub fn without_slurmds(name: &str, nodes: usize) -> Setup {
    let line = format!(
        "NodeName=c[1-{nodes}] Sockets=1 CoresPerSocket=64 Gres=gpu:8,{name}:{} State=CLOUD",
        8 * CARD_MIB
    );
    setup(name, CARD_MIB, "State=FUTURE")
        .line(&line)
        .power_saving()
        .with("MaxJobCount=100000")
        .with("MaxArraySize=20000")
}

/// Timed inside the cluster, so that entering it does not count.
pub fn seconds(cluster: &Cluster, script: &str) -> f64 {
    let printed = cluster
        .user(&format!(
            "set -e; start=$EPOCHREALTIME; {{ {script}; }} >/dev/null; echo $start $EPOCHREALTIME"
        ))
        .ok();
    let (start, end) = printed.split_once(' ').unwrap();
    end.parse::<f64>().unwrap() - start.parse::<f64>().unwrap()
}

/// With our `gres/gpu`, NVML, the guard and the watchdog, and then with the optional SPANK plugin too.
pub fn launch() -> bool {
    let with_driver = |name| setup(name, CARD_MIB, "").driver(equal_cards(8, CARD_MIB));
    let compare = |ours: Setup| {
        let clusters = [ours.our_gpu_plugin().start(), with_driver("shard").start()];
        clusters[0].start_watchdog("n1");
        let [ours, stock] = in_turns(400, |side| {
            let taken = seconds(
                &clusters[side],
                &format!("srun --gres={}:8192 true", NAMES[side]),
            );
            clusters[side].wait_for_empty_queue();
            taken
        });
        (
            format!("{:.1} ms against {:.1} ms", ours * 1e3, stock * 1e3),
            ours / stock,
        )
    };
    let (times, ratio) = compare(with_driver("gpu_mem"));
    let holds = report(&format!("srun launch, {times}"), ratio, ..=1.03);
    let (times, ratio) = compare(with_driver("gpu_mem").spank());
    println!("  with the line about peak use, which shard has no match for, {times}: {ratio:.3}");
    holds
}

/// The controller's CPU seconds and resident MiB.
fn controller_use(cluster: &Cluster) -> (f64, f64) {
    let pid = cluster.admin(&format!("cat {ROOT}/slurmctld.pid")).ok();
    let figure = |script: String| cluster.admin(&script).ok().parse::<f64>().unwrap();
    (
        figure(format!("awk '{{ print $14 + $15 }}' /proc/{pid}/stat")) / 100.0,
        figure(format!("awk '/VmRSS/ {{ print $2 }}' /proc/{pid}/status")) / 1024.0,
    )
}

const NODE_COUNTS: [usize; 3] = [100, 1_000, 10_000];

/// Jobs that all find room, submitted one by one. `place` completes "submissions".
pub fn compare_submissions(clusters: &[Cluster; 2], rounds: usize, place: &str) -> bool {
    const BATCH: usize = 25;
    let before = clusters.each_ref().map(controller_use);
    let [ours, stock] = in_turns(rounds, |side| {
        let sbatch = format!(
            "sbatch -Q -o /dev/null --gres={}:20000 --wrap=true",
            NAMES[side]
        );
        BATCH as f64
            / seconds(
                &clusters[side],
                &format!("for job in {{1..{BATCH}}}; do {sbatch}; done"),
            )
    });
    for cluster in clusters {
        cluster.wait_for("squeue -h -t pending | wc -l | grep -x 0");
    }
    let [(our_ms, our_mib), (stock_ms, stock_mib)] = [0, 1].map(|side| {
        let (cpu, mib) = controller_use(&clusters[side]);
        ((cpu - before[side].0) * 1e3 / (rounds * BATCH) as f64, mib)
    });
    let cpu = format!(
        "controller's CPU for each job {place}, {our_ms:.2} ms against {stock_ms:.2} ms, \
         in {our_mib:.0} MiB against {stock_mib:.0} MiB"
    );
    let rate = format!("submissions {place}, {ours:.0}/s against {stock:.0}/s");
    report(&cpu, our_ms / stock_ms, ..=1.1) & report(&rate, ours / stock, 0.97..)
}

pub fn submission() -> bool {
    let at = |nodes| {
        let clusters = NAMES.map(|name| without_slurmds(name, nodes).start_controller());
        compare_submissions(
            &clusters,
            if nodes > 1_000 { 12 } else { 60 },
            &format!("on {nodes} nodes"),
        )
    };
    NODE_COUNTS.map(at).into_iter().all(|holds| holds)
}

/// The controller's CPU from its start until it answers, in which it loads each cloud node's cards.
pub fn controller_start() -> bool {
    let at = |nodes| {
        let clusters = NAMES.map(|name| without_slurmds(name, nodes).prepare());
        let [ours, stock] = in_turns(if nodes > 1_000 { 5 } else { 21 }, |side| {
            let cluster = &clusters[side];
            cluster.admin(&format!("rm -rf {ROOT}/state/*")).ok();
            cluster.start_controller();
            // In nanoseconds, of the thread that reads the config and of those that it has started.
            let threads = format!("/proc/$(cat {ROOT}/slurmctld.pid)/task/*/schedstat");
            let sum = format!("cat {threads} | awk '{{ sum += $1 }} END {{ print sum / 1e6 }}'");
            let milliseconds = cluster.admin(&sum).ok().parse().unwrap();
            cluster.signal("slurmctld", "KILL");
            milliseconds
        });
        let what = format!(
            "controller's start with {nodes} cloud nodes, {ours:.0} ms against {stock:.0} ms"
        );
        report(&what, ours / stock, ..=1.1)
    };
    NODE_COUNTS.map(at).into_iter().all(|holds| holds)
}

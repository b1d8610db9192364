//! `sgpumem status` and `usage` against Slurm's own commands, on 1,000 nodes with 10,000 jobs.

use test_cluster::{Cluster, Hosts, Setup, eventually};

use crate::scheduling::{seconds, without_slurmds};
use crate::{in_turns, report};

/// Ours, and then Slurm's for the same facts.
pub fn compare_commands(cluster: &Cluster, what: &str, commands: [&str; 2]) -> bool {
    let [ours, stock] = in_turns(15, |side| seconds(cluster, commands[side]) * 1e3);
    let what = format!("{what}, {ours:.0} ms against {stock:.0} ms");
    report(&what, ours / stock, ..=1.5)
}

fn large_cluster() -> Setup {
    without_slurmds("gpu_mem", 1000)
        .with("SchedulerParameters=default_queue_depth=10000,sched_interval=1,max_sched_time=4")
}

fn count(cluster: &Cluster, script: &str) -> usize {
    cluster.admin(script).ok().parse().unwrap()
}

/// Waits for as long as the count grows.
fn wait_for_all_jobs(cluster: &Cluster, listing: &str) {
    let mut so_far = 0;
    while so_far < 10_000 {
        so_far = eventually(&format!("{listing} lists more jobs"), || {
            Some(count(cluster, &format!("{listing} | wc -l"))).filter(|&now| now > so_far)
        });
    }
}

fn place_jobs(cluster: &Cluster) {
    cluster
        .user("sbatch -Q -a 1-10000 -o /dev/null --gres=gpu_mem:20000 --wrap=true")
        .ok();
    wait_for_all_jobs(cluster, "squeue -h -r -t configuring");
}

pub fn status() -> bool {
    let cluster = large_cluster().start_controller();
    place_jobs(&cluster);
    let calls = || {
        count(
            &cluster,
            "sdiag | awk '/REQUEST_.*_INFO / && !/STATS/ { sub(/.*count:/, \"\"); calls += $1 } END { print calls }'",
        )
    };
    let before = calls();
    assert_eq!(
        cluster
            .user("sgpumem status | grep -o ' bin ' | wc -l")
            .ok(),
        "10000"
    );
    println!("  sgpumem status makes {} calls", calls() - before);
    compare_commands(
        &cluster,
        "status of 1,000 nodes and 10,000 jobs",
        ["sgpumem status", "sinfo; squeue"],
    )
}

pub fn usage() -> bool {
    let cluster = large_cluster().accounting().prepare();
    cluster.start_database();
    cluster
        .admin("sacctmgr -iQ add account lab && sacctmgr -iQ add user bin account=lab")
        .ok();
    cluster.start_controller();
    place_jobs(&cluster);
    let (now, period) = ("sgpumem usage --by=user,account", "-S now-1hour");
    let sacct =
        format!("sacct -aXnP {period} -o JobID,User,Account,Start,End,AllocTRES,AdminComment");
    wait_for_all_jobs(&cluster, &format!("{sacct} | grep gpu_mem"));
    let past = format!("{now} {period}");
    for command in [now, &past] {
        let printed = cluster.user(command).ok();
        assert!(printed.contains(" 10000 "), "{printed}");
    }
    compare_commands(
        &cluster,
        "usage of 10,000 running jobs",
        [now, "sinfo; squeue"],
    ) & compare_commands(
        &cluster,
        "usage of 10,000 jobs in a period",
        [&past, &format!("squeue; {sacct}")],
    )
}

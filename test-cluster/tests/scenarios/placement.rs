//! Which card and which node a share gets.

use test_cluster::{Cluster, Hosts, Job, Setup};

/// Each runs before the next is submitted.
fn in_turn<'a, const COUNT: usize>(
    cluster: &'a Cluster,
    options: [&str; COUNT],
) -> [Job<'a, Cluster>; COUNT] {
    options.map(|options| {
        let job = cluster.submit(options);
        job.runs();
        job
    })
}

fn places(jobs: &[Job<Cluster>]) -> Vec<String> {
    jobs.iter()
        .map(|job| format!("{}:{}", job.runs().field("%N"), job.card()))
        .collect()
}

#[test]
fn small_slices_fill_before_large_ones() {
    let cluster = Setup::one_node(
        "gpu:large:2,gpu:small:4,gpu_mem:large:81920,gpu_mem:small:40960",
        "Name=gpu Type=large File=/dev/nvidia[0-1]\nName=gpu Type=small File=/dev/nvidia[2-5]",
    )
    .start();
    let shares = in_turn(&cluster, ["--gres=gpu_mem:8G"; 5]);
    assert_eq!(shares.each_ref().map(Job::card), ["2", "3", "4", "5", "0"]);
    assert_eq!(cluster.submit("--gres=gpu_mem:40G").card(), "1");
}

#[test]
fn the_tightest_card_of_the_tightest_node_within_the_sites_weights() {
    let gres = "Gres=gpu:2,gpu_mem:2000";
    let cluster = Setup::equal(4, 2, 1000)
        .node("n3", &format!("Sockets=1 CoresPerSocket=3 {gres}"))
        .node("n4", &format!("Weight=10 {gres}"))
        .start();
    let _running = in_turn(
        &cluster,
        [
            "-w n2 --gres=gpu_mem:500",
            "-w n3 --gres=gpu_mem:400",
            "-w n3 --gres=gpu_mem:700",
            "-w n4 --gres=gpu_mem:800",
        ],
    );
    // The first takes n3's last CPU.
    let jobs = in_turn(
        &cluster,
        [
            "--gres=gpu_mem:150",
            "--gres=gpu_mem:150",
            "--gres=gpu_mem:900",
        ],
    );
    assert_eq!(places(&jobs), ["n3:1", "n2:0", "n2:1"]);
    assert_eq!(cluster.submit("--gres=gpu:2").runs().field("%N"), "n1");
}

#[test]
fn a_job_that_asks_to_be_spread_is_not_packed_on_one_node() {
    let cluster = Setup::equal(2, 1, 1000).start();
    let nodes = |options| {
        // Slurm passes over a node on which a job is still completing.
        cluster.wait_for_empty_queue();
        cluster.srun_sees(
            &format!("-n2 --gres=gpu_mem:300 {options}"),
            &["SLURMD_NODENAME"],
        )
    };
    assert_eq!([nodes(""), nodes("--spread-job")], ["n1\nn1", "n1\nn2"]);
}

#[test]
fn a_partition_can_spread_and_cards_can_be_kept_whole() {
    let cluster = Setup::equal(2, 3, 1000)
        .line("PartitionName=wide Nodes=ALL")
        .site("PartitionName=wide Placement=Spread  # for those who mind neighbours")
        .site("KeepWhole=1")
        .site("NodeName=n2 KeepWhole=2")
        .start();
    let spread = in_turn(&cluster, ["-p wide --gres=gpu_mem:300"; 3]);
    let mut spread_on = places(&spread);
    spread_on.sort();
    assert_eq!(spread_on, ["n1:1", "n1:2", "n2:2"]);
    let large = cluster.submit("--gres=gpu_mem:800");
    let reason = cluster
        .user(&format!("sgpumem check --job {}", large.waits().id))
        .ok();
    assert!(
        reason.contains("the most on one GPU is 700 MiB"),
        "{reason}"
    );
    let status = cluster.user("sgpumem status").ok();
    assert_eq!(
        status.matches("(kept for whole-GPU jobs)").count(),
        3,
        "{status}"
    );
    assert!(status.contains("could start now: gpu_mem:700"), "{status}");
    large.cancel();
    cluster.edit(|setup| setup.site("PartitionName=Wide KeepWhole=0"));
    let said = cluster.user("sgpumem check").stdout;
    assert!(
        said.contains("partition \"Wide\", which slurm.conf lacks"),
        "{said}"
    );
    assert!(
        said.contains("can keep a whole-GPU job waiting for ever"),
        "{said}"
    );
    assert_eq!(cluster.submit("-w n2 --gres=gpu:2").card(), "0,1");

    cluster.edit(|setup| setup.site("KeepWhole=3").site("NodeName=n2 KeepWhole=3"));
    cluster.reconfigure();
    cluster
        .user("sbatch --gres=gpu_mem:100 --wrap=true")
        .refused("keeps for whole-GPU jobs");
}

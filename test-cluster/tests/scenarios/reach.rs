//! What can never run is refused, by the nodes that the job can really use.

use test_cluster::{Cluster, Hosts, Setup, slurm_is_at_least};

/// n1 has 2 cards of 1,000 MiB, n2 has 8 of 4,000, and n3 has none.
fn start() -> Cluster {
    Setup::empty()
        .node("n1", "Features=l40s,old Gres=gpu:l40s:2,gpu_mem:l40s:2000")
        .node("n2", "Features=a100 Gres=gpu:a100:8,gpu_mem:a100:32000")
        .node("n3", "Features=old")
        .gres_conf(
            "NodeName=n1 Name=gpu Type=l40s File=/dev/nvidia[0-1]\nNodeName=n1 Name=gpu_mem Type=l40s Count=2000
             NodeName=n2 Name=gpu Type=a100 File=/dev/nvidia[0-7]\nNodeName=n2 Name=gpu_mem Type=a100 Count=32000",
        )
        .line("PartitionName=small Nodes=n1")
        .line("PartitionName=whole Nodes=ALL OverSubscribe=EXCLUSIVE PriorityTier=2")
        .start()
}

fn reserve_n1(cluster: &Cluster) {
    cluster
        .admin("scontrol create reservation=mine start=now duration=60 users=bin nodes=n1")
        .ok();
}

#[test]
fn a_submission_is_refused_for_the_nodes_that_it_can_use() {
    let cluster = start();
    reserve_n1(&cluster);
    let mut cases = vec![
        (
            "-C l40s",
            "--constraint=\"l40s\" holds; the largest has 1000 MiB",
        ),
        ("-C 'old&(l40s|a100)'", "the largest has 1000 MiB"),
        ("-x n2", "the largest has 1000 MiB"),
        ("-w n1", "at n1, which --nodelist names, holds"),
        (
            "-w n[2-3]",
            "no node at n3, which --nodelist names, offers gpu_mem",
        ),
        ("--reservation=mine", "the largest has 1000 MiB"),
        ("-N2", "needs 2 nodes, and only 1"),
    ];
    if crate::has_several_cards() {
        cases.push(("-n9 --gpus-per-task=1", "hold the shares of only 8"));
        let for_each_task = "sbatch -N1 -n5 --tres-per-task=gres/gpu_mem:1000 --wrap=true";
        cluster
            .user(for_each_task)
            .refused("hold the shares of only 4");
    }
    for (options, words) in cases {
        // Slurm tests no job that is held.
        cluster
            .user(&format!(
                "sbatch --hold {options} --gres=gpu_mem:1001 --wrap=true"
            ))
            .refused(words);
    }
    for options in ["-C 'l40s|a100'", "-w n2", "-N1-2"] {
        assert_eq!(
            cluster.srun_sees(
                &format!("{options} --gres=gpu_mem:1001"),
                &["SLURMD_NODENAME"]
            ),
            "n2"
        );
    }
}

#[test]
fn an_update_that_would_strand_a_share_is_refused() {
    let cluster = start();
    reserve_n1(&cluster);
    let job = cluster.submit("--hold --gres=gpu_mem:1001");
    let update = |change: &str| cluster.user(&format!("scontrol update job={} {change}", job.id));
    let too_large = "the largest has 1000 MiB";
    for (change, words) in [
        ("Partition=small", too_large),
        ("Features=l40s", too_large),
        ("ExcNodeList=n2", too_large),
        ("ReqNodeList=n1", too_large),
        ("ReservationName=mine", too_large),
        ("NumNodes=2", "needs 2 nodes"),
        ("Partition=whole", "whole nodes"),
        ("TresPerJob=gres/gpu:2", "give both in one value"),
    ] {
        // 22.05 has no way to pass a message back from an update.
        update(change).refused(if slurm_is_at_least("23.02") {
            words
        } else {
            ""
        });
        assert!(
            cluster
                .log("slurmctld")
                .lines()
                .rfind(|line| line.contains("refused a request"))
                .unwrap()
                .contains(words),
            "{change}"
        );
    }
    update("Partition=small Gres=gpu_mem:1000").ok();
    update("Gres=gpu_mem:1001").refused("");
    update("Partition=whole,all Gres=gpu_mem:1001").ok();
    cluster.user(&format!("scontrol release {}", job.id)).ok();
    assert_eq!(job.runs().field("%P %N"), "all n2");
    let both = ["SLURM_JOB_PARTITION", "SLURM_GPU_MEM_ON_NODE"];
    assert_eq!(
        cluster.srun_sees("-p whole,all --gres=gpu_mem:500", &both),
        "all 500"
    );
}

#[test]
fn a_share_is_accepted_for_any_node_of_many() {
    let cloud = |names, cores, mib| {
        format!("NodeName={names} CPUs={cores} Gres=gpu:1,gpu_mem:{mib} State=CLOUD")
    };
    let cluster = Setup::one_node("gpu:1,gpu_mem:1000", "Name=gpu File=/dev/nvidia0")
        .line(&cloud("c[01-20]", 2, 1000))
        .line(&cloud("last", 64, 2000))
        .power_saving()
        .start_controller();
    for options in [
        "--gres=gpu_mem:500",
        "--gres=gpu_mem:2000",
        "-c64 --gres=gpu_mem:500",
        "-w c20 --gres=gpu_mem:500",
    ] {
        cluster.submit(options);
    }
    cluster
        .user("sbatch -N1 -c65 --gres=gpu_mem:500 --wrap=true")
        .refused("not available");
}

#[test]
fn a_percentage_is_of_the_cards_in_reach() {
    let cluster = start();
    let words = "differ: 1000 MiB on l40s, 4000 MiB on a100; name a type";
    cluster.user("srun --gres=gpu_mem:25% true").refused(words);
    for (options, mib) in [
        ("--gres=gpu_mem:a100:25%", "1000"),
        ("--gres=gpu:l40s:1,gpu_mem:25%", "250"),
        ("-p small --gres=gpu_mem:33.4%", "334"),
        ("-C a100 --gres=gpu_mem:100%", "4000"),
        ("-w n1 --gres=gpu_mem:50%", "500"),
    ] {
        assert_eq!(
            cluster.srun_sees(options, &["SLURM_GPU_MEM_ON_NODE"]),
            mib,
            "{options}"
        );
    }
    cluster.wait_for_empty_queue();
    let quarters = [(); 4].map(|()| cluster.submit("-p small --gres=gpu_mem:25%"));
    assert_eq!(crate::cards(&quarters), ["0"; 4]);
}

#[test]
fn the_steps_of_an_exclusive_share_see_all_cards_of_their_node() {
    let cluster = start();
    let count =
        "sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $(squeue -h -j $SLURM_JOB_ID -o %k)'";
    let options = "--exclusive --gres=gpu_mem:500 --comment=mine";
    for (busy, expected) in [("n1", "n2 0,1,2,3,4,5,6,7 mine"), ("n2", "n1 0,1 mine")] {
        let other = cluster.submit(&format!("-w {busy}"));
        other.runs();
        assert_eq!(
            cluster.user(&format!("srun {options} {count}")).ok(),
            expected
        );
        let job = cluster.submit_script(options, &format!("srun {count}"));
        assert_eq!(job.runs().output(), expected);
        job.finish();
        other.finish();
    }
}

#[test]
fn check_explains_from_the_nodes_that_the_job_can_use() {
    let cluster = start();
    let why = |options: &str| {
        let job = cluster.submit(options);
        let said = cluster
            .user(&format!("sgpumem check --job {}", job.waits().id))
            .ok();
        job.cancel();
        said
    };
    let holders = [(); 2].map(|()| cluster.submit("-w n1 --gres=gpu_mem:501"));
    assert_eq!(crate::cards(&holders), ["0", "1"]);
    let on_n1 = "It waits for GPU memory. 998 MiB is free in all, but the most on one GPU is 499 MiB, on n1";
    let mut cases = vec![
        ("-C l40s --gres=gpu_mem:500", on_n1),
        ("-x n2 --gres=gpu_mem:500", on_n1),
        ("-w n1 --gres=gpu_mem:500", on_n1),
        (
            "-N2 --gres=gpu_mem:500",
            "There is room for 1 of its 2 node(s)",
        ),
        (
            "--hold -C l40s --gres=gpu_mem:500",
            "Slurm's reason is JobHeldUser. After that,",
        ),
    ];
    if crate::has_several_cards() {
        cases.push((
            "-p small -n4 --tres-per-task=gres/gpu_mem:200",
            "It needs 800 MiB in all",
        ));
    }
    for (options, words) in cases {
        let said = why(options);
        assert!(said.contains(words), "{options}: {said}");
    }
    let stranded = cluster.submit("--hold -C a100 --gres=gpu_mem:2000");
    cluster.admin("scontrol update node=n2 AvailableFeatures=new ActiveFeatures=new; scontrol update node=n1 AvailableFeatures=a100 ActiveFeatures=a100").ok();
    let said = cluster
        .user(&format!("sgpumem check --job {}", stranded.id))
        .ok();
    assert!(
        said.contains("it will never start") && said.contains("the largest has 1000 MiB"),
        "{said}"
    );
}

#[test]
fn check_names_a_partition_that_has_come_to_give_whole_nodes() {
    let cluster = start();
    let job = cluster.submit("--hold -p small --gres=gpu_mem:500");
    let why = || {
        cluster
            .user(&format!("sgpumem check --job {}", job.id))
            .ok()
    };
    assert!(!why().contains("never"));
    cluster
        .admin("scontrol update partition=small OverSubscribe=EXCLUSIVE")
        .ok();
    cluster.user(&format!("scontrol release {}", job.id)).ok();
    job.waits();
    let said = why();
    assert!(
        said.contains("OverSubscribe=EXCLUSIVE, so it will never start"),
        "{said}"
    );
    job.cancel();
    cluster.submit("-p small --gres=gpu_mem:500").runs();
}

//! Slurm's optional features, each working with shares or clearly refused.

use test_cluster::{Cluster, Hosts, ROOT, Setup, skipped, slurm_is_at_least};

use crate::{CARD_AND_SHARE, cards};

/// On a node with two cards of 1000.
#[track_caller]
fn shares_and_whole_gpus_keep_apart(cluster: &Cluster) {
    let [share, whole] =
        ["gpu_mem:600", "gpu:1"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    assert_eq!(cards([&share, &whole]), ["0", "1"]);
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:400", CARD_AND_SHARE),
        format!("{} 400", share.card())
    );
    cluster.submit("--gres=gpu_mem:600").waits().cancel();
    share.finish();
    whole.finish();
}

#[test]
fn tres_bind_never_takes_the_card_away() {
    let cluster = Setup::equal(1, 2, 1000).start();
    cluster.submit("--gres=gpu_mem:1000").runs();
    let mut bindings = vec![
        "--gpu-bind=none",
        "--gpu-bind=single:1",
        "--gpu-bind=map_gpu:0",
        "--accel-bind=g",
    ];
    if slurm_is_at_least("23.11") {
        bindings.extend([
            "--tres-bind=gres/gpu_mem:per_task:300",
            "--tres-bind=gres/gpu_mem:none",
        ]);
        // More than the job has, and a kind that Slurm has only for whole devices.
        bindings.extend([
            "--tres-bind=gres/gpu_mem:per_task:500",
            "--tres-bind=gres/gpu_mem:single:1",
        ]);
    } else {
        skipped("the cases with --tres-bind, which came in 23.11");
    }
    for binding in bindings {
        let seen = cluster.srun_sees(&format!("-n2 --gres=gpu_mem:600 {binding}"), CARD_AND_SHARE);
        assert_eq!(seen, "1 600\n1 600", "{binding}");
        let inherited =
            format!("salloc -Q --gres=gpu_mem:600 srun {binding} printenv CUDA_VISIBLE_DEVICES");
        assert_eq!(cluster.user(&inherited).ok(), "1", "{binding}");
    }
    cluster.edit(|setup| setup.with("CliFilterPlugins="));
    let harmful = if slurm_is_at_least("23.11") {
        "--tres-bind=gres/gpu_mem:single:1"
    } else {
        "--gpu-bind=single:1"
    };
    cluster
        .user(&format!("srun -n1 --gres=gpu_mem:600 {harmful} true"))
        .refused("leave it out");
}

#[test]
fn ll_shared_gres_spreads_shares() {
    let setup = Setup::equal(1, 2, 1000).with("SelectTypeParameters=CR_Core,LL_SHARED_GRES");
    if !slurm_is_at_least("23.11") {
        skipped("LL_SHARED_GRES came in 23.11");
        return setup.prepare().node_refuses("n1", &["LL_SHARED_GRES"]);
    }
    let cluster = setup.start();
    let shares = [(); 4].map(|()| cluster.submit("--gres=gpu_mem:400"));
    assert_eq!(
        [cards(&shares[..2]), cards(&shares[2..])],
        [["0", "1"], ["0", "1"]]
    );
    cluster.submit("--gres=gpu_mem:400").waits();
}

#[test]
fn under_stepmgr_steps_divide_a_share_and_take_its_cards() {
    if !slurm_is_at_least("24.05") {
        return skipped("stepmgr came in 24.05");
    }
    let cluster = Setup::equal(2, 2, 1000)
        .cgroups()
        .with("PrologFlags=Contain")
        .with("SlurmctldParameters=enable_stepmgr")
        .start();
    for (job, step, expected) in [
        (
            "--gres=gpu_mem:600",
            "--gres=gpu_mem:300",
            "n1 0 300,n1 0 300,n2 0 300,n2 0 300",
        ),
        (
            "--gres=gpu:2,gpu_mem:600",
            "--gres=gpu:1",
            "n1 0 600,n1 1 600,n2 0 600,n2 1 600",
        ),
    ] {
        let step = format!(
            "srun -N2 -n2 --exact {step} sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES \
             $SLURM_GPU_MEM_ON_NODE >>steps; until [ $(wc -l <steps) = 4 ]; do sleep 0.1; done'"
        );
        let job = cluster.submit_script(
            &format!("-N2 --ntasks-per-node=2 {job}"),
            &format!("{step} & {step}; wait"),
        );
        assert_eq!(job.variable("SLURM_STEPMGR").unwrap(), "n1");
        assert_eq!(
            cluster.admin("sort steps | paste -sd,; rm steps").ok(),
            expected
        );
        job.finish();
    }
}

#[test]
fn a_cloud_node_is_scheduled_by_card_before_it_boots() {
    let cluster = Setup::equal(1, 2, 1000)
        .node(
            "n1",
            "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:2,gpu_mem:2000 State=CLOUD",
        )
        .power_saving()
        .start_controller();
    let jobs = ["gpu_mem:600", "gpu_mem:300", "gpu:1"]
        .map(|gres| cluster.submit(&format!("--gres={gres}")));
    jobs.iter().for_each(|job| job.reaches("CONFIGURING"));
    cluster.submit("--gres=gpu_mem:600").waits().cancel();
    cluster
        .user("sbatch --gres=gpu_mem:1001 --wrap=true")
        .refused("the largest has 1000 MiB");
    jobs[1].cancel();
    cluster.submit("--gres=gpu:1").waits().cancel();
    cluster.boot_node("n1");
    assert_eq!(cards([&jobs[0], &jobs[2]]), ["0", "1"]);
    jobs[0].finish();
    jobs[2].finish();
    shares_and_whole_gpus_keep_apart(&cluster);
}

#[test]
fn a_dynamic_node() {
    let cluster = Setup::equal(0, 2, 1000)
        .with("MaxNodeCount=4")
        .start_controller();
    let hardware =
        "CPUs=8 Boards=1 SocketsPerBoard=1 CoresPerSocket=8 ThreadsPerCore=1 RealMemory=1000";
    cluster.spawn(
        "d1",
        &format!("slurmd -D -Z -N d1 --conf '{hardware} Gres=gpu:2,gpu_mem:2000'"),
    );
    cluster.wait_for_node("d1");
    shares_and_whole_gpus_keep_apart(&cluster);
    let share = cluster.submit("--gres=gpu_mem:600");
    assert_eq!(share.card(), "0");
    cluster.restart_controller();
    cluster.wait_for_node("d1");
    assert_eq!(cluster.submit("--gres=gpu:1").card(), "1");
}

#[test]
fn a_configless_node() {
    let cluster = Setup::equal(1, 2, 1000)
        .with("SlurmctldParameters=enable_configless")
        .start_controller();
    cluster.spawn(
        "n1",
        "env -u SLURM_CONF slurmd -D -N n1 --conf-server 127.0.0.1",
    );
    cluster.wait_for_node("n1");
    cluster
        .admin(&format!("test -e {ROOT}/spool/n1/conf-cache/gres.conf"))
        .ok();
    shares_and_whole_gpus_keep_apart(&cluster);
}

#[test]
fn each_part_of_a_heterogeneous_job_has_its_own_request() {
    let cluster = Setup::equal(3, 2, 4096).start();
    let show = "sh -c 'echo $SLURMD_NODENAME ${CUDA_VISIBLE_DEVICES-unset} ${SLURM_GPU_MEM_ON_NODE-unset}'";
    let parts = [
        "-w n1 --gres=gpu:1,gpu_mem:3G",
        "-w n2 --gres=gpu:2",
        "-w n3 --gres=gpu_mem:250",
    ];
    let expected = "n1 0 3072\nn2 0,1 unset\nn3 0 250";
    let srun = parts.map(|part| format!("{part} {show}")).join(" : ");
    assert_eq!(cluster.user(&format!("srun {srun} | sort")).ok(), expected);
    let script = format!("for group in 0 1 2; do srun --het-group=$group {show}; done");
    assert_eq!(
        cluster
            .submit_script(&parts.join(" : "), &script)
            .runs()
            .output(),
        expected
    );
}

#[test]
fn preemption_frees_exactly_the_card_that_is_needed() {
    let cluster = Setup::equal(1, 1, 1000)
        .with("PreemptType=preempt/partition_prio")
        .with("PreemptMode=REQUEUE")
        .line("PartitionName=urgent Nodes=ALL PriorityTier=2")
        .start();
    let [first, second] = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:400"));
    assert_eq!(cards([&first, &second]), ["0", "0"]);
    let urgent = cluster.submit("-p urgent --gres=gpu_mem:500");
    urgent.runs();
    cluster.wait_for("squeue -h -p all -o %T | sort | xargs | grep -x 'PENDING RUNNING'");
    urgent.finish();
    cluster.submit("-p urgent --gres=gpu:1").runs();
    assert_eq!(cluster.admin("squeue -h -p all -t running").ok(), "");
}

#[test]
fn a_suspended_share_keeps_its_memory() {
    let cluster = Setup::equal(1, 1, 1000).start();
    let job = cluster.submit("--gres=gpu_mem:600");
    cluster
        .admin(&format!("scontrol suspend {}", job.runs().id))
        .ok();
    cluster.submit("--gres=gpu_mem:600").waits().cancel();
    cluster.submit("--gres=gpu:1").waits();
}

/// The chaos test does not hold these jobs against us.
#[test]
fn slurm_without_our_plugins_also_forgets_its_newest_jobs_when_killed() {
    let cluster = Setup::one_node("gpu:1", "Name=gpu File=/dev/nvidia0")
        .stock("gpu")
        .start();
    test_cluster::eventually("a job is forgotten", || {
        cluster.submit("--hold --gres=gpu:1");
        let newest = cluster.submit("--hold --gres=gpu:1");
        cluster.signal("slurmctld", "KILL");
        cluster.start_controller();
        let known = cluster.admin("squeue -h -o %i").ok();
        known.lines().all(|id| id != newest.id).then_some(())
    });
}

//! What is allocated stays allocated when daemons come and go.

use test_cluster::{Cluster, Hosts, Setup};

use crate::{CARD_AND_SHARE, cards, used_on};

fn allocations_survive(disturb: impl Fn(&Cluster)) {
    let cluster = Setup::equal(1, 3, 1000).start();
    let whole = cluster.submit("--gres=gpu:1");
    let shares = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(cards([&whole, &shares[0], &shares[1]]), ["0", "1", "2"]);
    let [whole_card, first_card, second_card] =
        [&whole, &shares[0], &shares[1]].map(|job| job.card());

    disturb(&cluster);

    // This runs only once the node is back in service, and then the waits mean something.
    let small = cluster.submit("--gres=gpu_mem:400");
    assert_ne!(small.card(), whole_card);
    small.finish();
    let in_job = format!("--jobid={} --overlap", shares[0].id);
    assert_eq!(
        cluster.srun_sees(&in_job, CARD_AND_SHARE),
        format!("{first_card} 600")
    );
    cluster.submit("--gres=gpu:1").waits().cancel();
    let third = cluster.submit("--gres=gpu_mem:600");
    third.waits();
    shares[1].cancel();
    assert_eq!(third.card(), second_card);
    for job in [&whole, &shares[0], &third] {
        job.finish();
    }
    assert_eq!(cluster.submit("--gres=gpu:3").card(), "0,1,2");
}

#[test]
fn restart_of_slurmctld() {
    allocations_survive(Cluster::restart_controller);
}

#[test]
fn restart_of_slurmd() {
    allocations_survive(|cluster| cluster.restart_node("n1"));
}

#[test]
fn reconfigure() {
    allocations_survive(Cluster::reconfigure);
}

#[test]
fn all_of_them_in_a_row() {
    allocations_survive(|cluster| {
        cluster.reconfigure();
        cluster.restart_controller();
        cluster.restart_node("n1");
        cluster.reconfigure();
    });
}

#[test]
fn typed_shares_stay_counted_on_their_cards() {
    let cluster = Setup::one_node(
        "gpu:t4:1,gpu:a100:1,gpu_mem:t4:500,gpu_mem:a100:1000",
        "Name=gpu Type=t4 File=/dev/nvidia0\nName=gpu Type=a100 File=/dev/nvidia1",
    )
    .start();
    let jobs = ["t4:100", "a100:300", "a100:400", "t4:200"]
        .map(|share| cluster.submit(&format!("--gres=gpu_mem:{share}")));
    assert_eq!(cards(&jobs), ["0", "0", "1", "1"]);
    cluster.restart_controller();
    assert_eq!(
        used_on(&cluster, "n1"),
        "gpu_mem:t4:300(300/500),gpu_mem:a100:700(700/1000)"
    );
    jobs.iter().for_each(|job| job.finish());
    assert_eq!(
        used_on(&cluster, "n1"),
        "gpu_mem:t4:0(0/500),gpu_mem:a100:0(0/1000)"
    );
}

#[test]
fn a_requeued_share_frees_its_memory() {
    let cluster = Setup::equal(1, 1, 1000).start();
    let job = cluster.submit("--gres=gpu_mem:600");
    job.runs();
    cluster
        .admin(&format!("scontrol requeuehold {}", job.id))
        .ok();
    cluster.submit("--gres=gpu_mem:1000").finish();
}

#[test]
fn jobs_that_are_requeued_from_a_dead_node_get_cards_again() {
    let cluster = Setup::equal(1, 2, 1000).with("ReturnToService=2").start();
    let first_run_has_a_step =
        "[ -n \"$SLURM_RESTART_COUNT\" ] || exec srun sh -c 'touch $SLURM_JOB_ID.step; sleep 600'";
    let jobs = ["gpu_mem:600", "gpu:1"].map(|gres| {
        cluster.submit_script(&format!("--requeue --gres={gres}"), first_run_has_a_step)
    });
    for job in &jobs {
        cluster.wait_for(&format!("ls {}.step", job.id));
    }
    cluster.stop("n1");
    let ids = format!("{},{}", jobs[0].id, jobs[1].id);
    cluster
        .admin(&format!(
            "scontrol requeuehold {ids} && scontrol update node=n1 state=down reason=dead"
        ))
        .ok();
    cluster.spawn_node("n1");
    cluster.wait_for("ps -o stat= -C slurmstepd | grep -qv Z || echo the first runs have ended");
    cluster.wait_for_node("n1");
    // A node refuses a job that starts in the second in which it ended that job.
    cluster
        .admin(&format!(
            "scontrol update job={ids} starttime=now+3 && scontrol release {ids}"
        ))
        .ok();
    assert_eq!(cards(&jobs), ["0", "1"]);
    assert_eq!(jobs[0].variable("SLURM_GPU_MEM_ON_NODE").unwrap(), "600");
    jobs.iter().for_each(|job| job.finish());
    assert_eq!(cluster.submit("--gres=gpu:2").card(), "0,1");
    let log = cluster.log("slurmctld");
    assert!(!log.contains("dealloc"), "{log}");
}

/// The controller has saved the node as it was before, with `gpu_mem` as a bare count or absent.
#[test]
fn a_running_cluster_takes_up_gpu_mem() {
    let count_only = "Gres=gpu:2,gpu_mem:2000";
    for (before, restart) in [
        (count_only, true),
        ("Gres=gpu:2", true),
        (count_only, false),
    ] {
        let cluster = Setup::one_node("", "Name=gpu File=/dev/nvidia[0-1]")
            .node("n1", before)
            .with("JobSubmitPlugins=")
            .start_controller();
        cluster.spawn_node_without_plugins("n1");
        cluster.wait_for_node("n1");
        cluster.stop("n1");
        cluster.edit(|setup| {
            setup
                .with("JobSubmitPlugins=gpu_mem")
                .node("n1", "Gres=gpu:2,gpu_mem:2000")
        });
        if restart {
            cluster.restart_controller()
        } else {
            cluster.reconfigure()
        }
        cluster.start_nodes();
        cluster.wait_for("srun --gres=gpu_mem:100 printenv CUDA_VISIBLE_DEVICES");
        let jobs = ["gpu_mem:600", "gpu:1"].map(|gres| cluster.submit(&format!("--gres={gres}")));
        assert_eq!(cards(&jobs), ["0", "1"], "{before}");
    }
}

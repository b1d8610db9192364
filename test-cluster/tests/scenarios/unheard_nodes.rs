//! A new controller can schedule a node that has not yet told it of its cards.

use test_cluster::{Cluster, Hosts, ROOT, Setup, slurm_is_at_least};

use crate::cards;

#[test]
fn waiting_shares_outlast_a_controller_that_has_not_heard_from_the_node() {
    let cluster = Setup::one_node(
        "gpu:a100:2,gpu_mem:2000",
        "Name=gpu Type=a100 File=/dev/nvidia[0-1]",
    )
    .start();
    let running = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(cards(&running), ["0", "1"]);
    let waiting =
        ["gpu_mem:700", "gpu_mem:a100:700"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    cluster.stop("n1");
    cluster.restart_controller();
    // A new job wakes the scheduler, which then looks at the old ones too.
    cluster.submit("");
    cluster.wait_for_scheduler();
    cluster.start_nodes();
    running.iter().for_each(|job| job.finish());
    assert_eq!(cards(&waiting), ["0", "1"]);
}

/// Card 0 is held as `first`, and jobs that would clash with it come while its slurmd is stopped.
fn keeps_apart(
    setup: Setup,
    slurmd: &str,
    [first, second]: [&str; 2],
    meanwhile: impl Fn(&Cluster),
) {
    let cluster = setup.with("MessageTimeout=100").start_controller();
    // In between, setsid keeps the harness's own process from stopping with it.
    cluster.spawn(
        "n1",
        &format!("setsid --fork --wait slurmd -D -N n1 {slurmd}"),
    );
    cluster.wait_for_node("n1");
    let send = |signal| {
        cluster
            .admin(&format!("kill -{signal} $(cat {ROOT}/spool/n1.pid)"))
            .ok()
    };
    let submit = |gres| cluster.submit(&format!("--gres={gres}"));
    let running = submit(first);
    assert_eq!(running.card(), "0");

    send("STOP");
    cluster.stop("slurmctld");
    // As a backup starts. Otherwise a static node is exposed only once a job ends on it.
    cluster.spawn("slurmctld", "slurmctld -D -R");
    cluster.wait_for_controller();
    meanwhile(&cluster);
    let next = submit(second);
    cluster.wait_for_scheduler();
    let sizes = cluster
        .user("sgpumem status | awk '$1 == \"n1\" { print $5 }' | xargs")
        .ok();
    assert!(["1000 1000", "? ?"].contains(&sizes.as_str()), "{sizes}");
    send("CONT");

    assert_eq!(next.card(), "1");
    running.finish();
    next.finish();
    assert_eq!(submit("gpu:2").card(), "0,1");
}

#[test]
fn a_whole_gpu_job_keeps_off_a_shared_card() {
    keeps_apart(
        Setup::equal(1, 2, 1000),
        "",
        ["gpu_mem:600", "gpu:1"],
        |_| {},
    );
}

#[test]
fn a_share_keeps_off_a_whole_gpu() {
    keeps_apart(
        Setup::equal(1, 2, 1000),
        "",
        ["gpu:1", "gpu_mem:600"],
        |_| {},
    );
}

#[test]
fn typed_requests_keep_apart_over_a_reconfigure() {
    let setup = Setup::one_node(
        "gpu:a100:2,gpu_mem:a100:2000",
        "Name=gpu Type=a100 File=/dev/nvidia[0-1]",
    );
    keeps_apart(setup, "", ["gpu_mem:a100:600", "gpu:a100:1"], |cluster| {
        cluster.admin("scontrol reconfigure").ok();
        cluster.wait_for_controller();
        let shown = cluster.user("sinfo -h -o %G").ok();
        assert_eq!(shown.replace("(S:0)", ""), "gpu:a100:2,gpu_mem:a100:2000");
    });
}

#[test]
fn a_dynamic_node_keeps_them_apart() {
    let setup = Setup::equal(0, 2, 1000).with("MaxNodeCount=4");
    let slurmd = "-Z --conf 'CPUs=8 Boards=1 SocketsPerBoard=1 CoresPerSocket=8 ThreadsPerCore=1 \
                  RealMemory=1000 Gres=gpu:2,gpu_mem:2000'";
    keeps_apart(setup, slurmd, ["gpu_mem:600", "gpu:1"], |_| {});
}

fn put_to_sleep(cluster: &Cluster) {
    cluster.stop("n1");
    cluster
        .admin("scontrol update node=n1 state=power_down")
        .ok();
    cluster.wait_for("scontrol show node n1 | grep POWERED_DOWN");
}

fn sleepy(setup: Setup) -> Setup {
    setup
        .power_saving()
        .with("SuspendTimeout=1")
        .with("SlurmctldParameters=power_save_interval=1,power_save_min_interval=0")
}

#[test]
fn a_node_that_slept_through_a_restart_wakes_for_jobs() {
    let cluster = sleepy(Setup::equal(1, 2, 1000)).start();
    put_to_sleep(&cluster);
    cluster.restart_controller();
    let jobs = ["gpu_mem:600", "gpu:1"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    cluster.boot_node("n1");
    assert_eq!(cards(&jobs), ["0", "1"]);
}

#[test]
fn no_share_goes_without_a_card_on_a_node_that_slept_through_the_move_to_gpu_mem() {
    let cluster = sleepy(Setup::one_node("gpu:2", "Name=gpu File=/dev/nvidia[0-1]")).start();
    put_to_sleep(&cluster);
    cluster.edit(|setup| setup.node("n1", "Gres=gpu:2,gpu_mem:2000"));
    cluster.restart_controller();
    let share = if slurm_is_at_least("24.11.1") {
        cluster
            .user("sbatch --gres=gpu_mem:600 --wrap=true")
            .refused("n1 has not reported its cards");
        cluster.admin("scontrol update node=n1 state=power_up").ok();
        cluster.boot_node("n1");
        cluster.wait_for("srun --gres=gpu_mem:600 printenv CUDA_VISIBLE_DEVICES");
        cluster.submit("--gres=gpu_mem:600")
    } else {
        let share = cluster.submit("--gres=gpu_mem:600");
        cluster.boot_node("n1");
        share
    };
    assert_eq!(share.card(), "0");
}

//! An administrator changes a node's count or its cards while jobs run there.

use test_cluster::{Cluster, Hosts, Setup, eventually, skipped, slurm_is_at_least};

use crate::{CARD_AND_SHARE, cards, used_on};

fn set_cards(cluster: &Cluster, files: &str, cards: u32, total: u64) {
    cluster.edit(|setup| {
        setup
            .node("n1", &format!("Gres=gpu:{cards},gpu_mem:{total}"))
            .gres_conf(&format!(
                "Name=gpu File={files}\nName=gpu_mem Count={total}"
            ))
    });
}

fn restart_all(cluster: &Cluster) {
    cluster.stop("n1");
    cluster.restart_controller();
    cluster.start_nodes();
}

#[track_caller]
fn comes_to_use(cluster: &Cluster, expected: &str) {
    eventually(&format!("n1 shows {expected}"), || {
        used_on(cluster, "n1").ends_with(expected).then_some(())
    });
}

fn lowering_keeps_jobs_and_takes_effect(apply: impl Fn(&Cluster)) {
    let cluster = Setup::equal(1, 2, 1000).start();
    let running = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:500"));
    assert_eq!(cards(&running), ["0", "0"]);
    set_cards(&cluster, "/dev/nvidia[0-1]", 2, 1900);
    apply(&cluster);
    comes_to_use(&cluster, "(1000/950,0/950)");
    // The card is empty, but the node's count has only 900 left.
    let large = [(); 4].map(|()| cluster.submit("--gres=gpu_mem:950"));
    large[0].waits();
    running[0].finish();
    assert_eq!(large[0].card(), "1");
    large[1].waits();
    running[1].finish();
    assert_eq!(large[1].card(), "0");
    large[2].waits();
    cluster
        .user("sbatch --gres=gpu_mem:951 --wrap=true")
        .refused("the largest has 950 MiB");
}

#[test]
fn a_count_is_lowered_by_the_documented_steps() {
    lowering_keeps_jobs_and_takes_effect(restart_all);
}

#[test]
fn a_count_is_lowered_in_the_controller_first() {
    lowering_keeps_jobs_and_takes_effect(|cluster| {
        cluster.restart_controller();
        cluster.restart_node("n1");
    });
}

#[test]
fn one_reconfigure_lowers_a_count() {
    if !slurm_is_at_least("23.11") {
        return skipped("a reconfigure restarts the daemons from 23.11");
    }
    lowering_keeps_jobs_and_takes_effect(Cluster::reconfigure);
}

#[test]
fn jobs_stay_counted_under_a_count_that_no_longer_holds_them_and_under_a_higher_one() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let running = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:900"));
    assert_eq!(cards(&running), ["0", "1"]);
    set_cards(&cluster, "/dev/nvidia[0-1]", 2, 1000);
    restart_all(&cluster);
    comes_to_use(&cluster, "(900/500,900/500)");
    cluster.submit("--gres=gpu:1").waits().cancel();
    let next = cluster.submit("--gres=gpu_mem:300");
    next.waits();
    set_cards(&cluster, "/dev/nvidia[0-1]", 2, 2400);
    restart_all(&cluster);
    assert_eq!(next.card(), "0");
    comes_to_use(&cluster, "(1200/1200,900/1200)");
    running.iter().for_each(|job| job.finish());
}

#[test]
fn check_says_to_drain_before_slurm_would_kill_jobs() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let job = cluster.submit("--no-requeue --gres=gpu_mem:500");
    job.runs();
    set_cards(&cluster, "/dev/nvidia[0-2]", 3, 3000);
    let said = cluster.admin("sgpumem check").stdout;
    assert!(
        said.contains("3 GPU(s) in place of 2, so Slurm will kill the jobs"),
        "{said}"
    );
    assert!(said.contains("State=DRAIN"), "{said}");
    // It is as `check` says.
    restart_all(&cluster);
    job.reaches("NODE_FAIL");
    let shares = [(); 3].map(|()| cluster.submit("--gres=gpu_mem:1000"));
    assert_eq!(cards(&shares), ["0", "1", "2"]);
}

#[test]
fn cards_do_not_change_places_under_running_jobs() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let job = cluster.submit("--gres=gpu_mem:500");
    job.runs();
    set_cards(&cluster, "/dev/nvidia[1-2]", 2, 2000);
    let words = "/dev/nvidia1 would move from position 1 to 0";
    let said = cluster.admin("SLURMD_NODENAME=n1 sgpumem check").stdout;
    assert!(said.contains(words), "{said}");
    cluster.stop("n1");
    cluster.node_refuses("n1", &[words, "drain the node"]);

    // The card that no job holds can be replaced.
    set_cards(&cluster, "/dev/nvidia[0,2]", 2, 2000);
    cluster.start_nodes();
    assert_eq!(cluster.submit("--gres=gpu_mem:600").card(), "2");
    job.finish();
}

#[test]
fn a_step_fails_if_its_share_is_on_no_card() {
    // These jobs start while the site's gpu_mem is a bare count.
    let cluster = Setup::equal(1, 2, 1000)
        .stock("gpu,gpu_mem")
        .start_controller();
    cluster.spawn_node_without_plugins("n1");
    cluster.wait_for_node("n1");
    let [with_gpu, without] =
        ["gpu:1,gpu_mem:600", "gpu_mem:600"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    with_gpu.runs();
    without.runs();
    cluster.edit(|setup| setup.with("JobSubmitPlugins=gpu_mem"));
    restart_all(&cluster);

    let step = format!("srun --jobid={} --overlap touch ran", without.id);
    cluster
        .user(&step)
        .refused("its share is on no GPU that n1 has");
    assert!(!cluster.admin("test -e ran").success);
    let in_job = format!("--jobid={} --overlap", with_gpu.id);
    assert_eq!(cluster.srun_sees(&in_job, CARD_AND_SHARE), "0 unset");
    with_gpu.finish();
    without.finish();
    assert_eq!(cluster.submit("--gres=gpu_mem:1000").card(), "0");
}

//! A site that has plain `gres/gpu` takes up `gpu_mem`.

use test_cluster::adoption::{self, A100_MIB, GRES, GRES_CONF, GRES_TYPES, OldJobs, T4_MIB};
use test_cluster::driver::{card, machine};
use test_cluster::{Cluster, Hosts, ROOT, Setup};

use crate::check::{check, finds};

fn merge_what_config_prints(cluster: &Cluster, options: &str) {
    let ran = cluster.user(&format!("sgpumem config {options}"));
    assert_eq!(ran.stderr, "");
    cluster.admin(&adoption::merging(&ran.ok(), ROOT)).ok();
}

fn with_both_types(setup: Setup) -> Setup {
    setup.driver(machine([
        card("NVIDIA A100-SXM4-40GB", 0, A100_MIB),
        card("NVIDIA A100-SXM4-40GB", 1, A100_MIB),
        card("Tesla T4", 2, T4_MIB),
        card("Tesla T4", 3, T4_MIB),
    ]))
}

/// The steps are those of docs/migrating.md.
#[test]
fn no_job_is_lost_and_no_share_meets_one() {
    let cluster = with_both_types(Setup::one_node(GRES, GRES_CONF))
        .node("n2", &format!("Gres={GRES}"))
        .stock(GRES_TYPES)
        .start();
    let jobs = OldJobs::submit(&cluster);
    assert!(check(&cluster).ok().contains("1. Run `sgpumem config`"));

    merge_what_config_prints(&cluster, "--node n1");
    merge_what_config_prints(&cluster, "--node n2");
    finds(
        &cluster,
        &["nothing in the files needs changing; stop slurmd"],
    );
    assert!(!check(&cluster).stdout.contains("kill"));
    for daemon in ["slurmctld", "n1", "n2"] {
        cluster.stop(daemon);
    }
    cluster.start_controller();
    cluster.start_nodes();

    jobs.verify();
    let again = cluster.user("sgpumem config --node n1").ok();
    assert_eq!(
        again,
        "# slurm.conf: nothing to change\n\n# gres.conf: nothing to change"
    );
}

#[test]
fn detected_cards_keep_their_types_and_their_jobs() {
    let cluster = with_both_types(Setup::one_node("gpu:t4:2,gpu:a100:2", "AutoDetect=nvml"))
        .our_gpu_plugin()
        .stock("gpu")
        .start();
    let whole = cluster.submit("--gres=gpu:a100:1");
    assert_eq!(whole.card(), "0");
    merge_what_config_prints(&cluster, "--node n1");
    cluster.stop("slurmctld");
    cluster.stop("n1");
    cluster.start_controller();
    cluster.start_nodes();
    assert_eq!(
        cluster
            .submit(&format!("--gres=gpu_mem:a100:{A100_MIB}"))
            .card(),
        "1"
    );
    whole.finish();
}

#[test]
fn config_invents_neither_a_gpu_nor_a_size() {
    let cluster = Setup::one_node(GRES, GRES_CONF)
        .node("cpu1", "")
        .stock(GRES_TYPES)
        .prepare();
    for (options, refusal) in [
        ("--node cpu1", "no NVIDIA or AMD GPU was found"),
        ("--node n1", "--size a100=SIZE --size t4=SIZE"),
        ("--node n1 --size a100=40,t4=15G", "did you mean 40G?"),
        ("--node n1 --stand-ins", "gives n1 GPUs already"),
    ] {
        let ran = cluster.user(&format!("sgpumem config {options}"));
        ran.refused(refusal);
        assert_eq!(ran.stdout, "");
    }
}

#[test]
fn check_reads_a_sites_lua_filters() {
    let cluster = Setup::equal(1, 1, 1000)
        .file(
            "job_submit.lua",
            "if not string.find(job.tres_per_node, 'gpu:') then end",
        )
        .file("cli_filter.lua", "options['gres'] = 'gpu_mem:8G'")
        .with("JobSubmitPlugins=gpu_mem,lua")
        .with("CliFilterPlugins=gpu_mem,lua")
        .prepare();
    finds(
        &cluster,
        &[
            "job_submit.lua: the script tests for gpu",
            "write CliFilterPlugins=lua,gpu_mem",
        ],
    );
    cluster.edit(|setup| setup.with("CliFilterPlugins=lua,gpu_mem"));
    check(&cluster).ok();
}

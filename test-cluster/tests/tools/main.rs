//! Real workflow tools from PyPI run jobs in shares, set up as their own manuals set up a GPU.

use std::env;

use test_cluster::driver::equal_cards;
use test_cluster::{Cluster, Hosts, ROOT, Setup};

/// What each job runs: the memory that CUDA reports free, the answer to a request past it, and its CPUs.
const WORK: &str = "#!/bin/sh\necho $(gpu-client room alloc:9000 2>/dev/null) $SLURM_CPUS_ON_NODE";

fn start(name: &str, text: &str) -> Cluster {
    Setup::equal(1, 2, 24000)
        .node("n1", "RealMemory=64000 Gres=gpu:2,gpu_mem:48000")
        .driver(equal_cards(2, 24576))
        .with("SelectTypeParameters=CR_Core_Memory")
        .with("DefMemPerCPU=1000")
        .file("use-gpu", WORK)
        .file(name, text)
        .start()
}

/// As root, as the checkout that holds the tools may be closed to other users.
#[track_caller]
fn run(cluster: &Cluster, script: &str) -> String {
    let tools = env::var("WORKFLOW_TOOLS_DIR").expect("use `make test-workflows`");
    cluster
        .admin(&format!(
            "export HOME=$PWD PATH={tools}/bin:{ROOT}:$PATH; {script}"
        ))
        .ok()
}

#[test]
fn snakemake() {
    let cluster = start("Snakefile", include_str!("Snakefile"));
    // Its steps are started without SLURM_CONF.
    cluster
        .admin(&format!("mount --bind {ROOT} /etc/slurm"))
        .ok();
    // This cluster has no sacct. The two times only make the test shorter.
    let options = "--slurm-status-command squeue --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1";
    let printed = run(
        &cluster,
        &format!(
            "snakemake -s {ROOT}/Snakefile --executor slurm --jobs 3 {options} >&2 && grep . *.txt ||
               ! tail -n 30 .snakemake/slurm_logs/*/* >&2"
        ),
    );
    assert_eq!(
        printed,
        "cpus.txt:8192 oom 3\ngpu.txt:8192 oom 1\ntasks.txt:8192 oom 1"
    );
}

#[test]
fn submitit() {
    let cluster = start("submit.py", include_str!("with_submitit.py"));
    assert_eq!(
        run(
            &cluster,
            &format!("python {ROOT}/submit.py | grep -v 'Bypassing sacct'")
        ),
        "8192 oom 2\n8192 oom 3"
    );
}

#[test]
fn dask_jobqueue() {
    let cluster = start("compute.py", include_str!("with_dask.py"));
    assert_eq!(
        run(&cluster, &format!("python {ROOT}/compute.py")),
        "8192 oom 2"
    );
}

//! From plain `gres/gpu`, with jobs running and waiting, by the steps of docs/migrating.md.

use test_cluster::adoption::{self, A100_MIB, GRES, GRES_CONF, GRES_TYPES, OldJobs, T4_MIB};
use test_cluster::{Compose, Hosts};

use crate::gpu_limits::{
    NO_COUNTERPART, is_accepted, is_refused, run_what_limits_prints, sacctmgr,
};

const FOLDER: &str = "/etc/slurm";

fn merge_what_it_prints(cluster: &Compose, command: &str) {
    let printed = cluster.on("n1", command).ok();
    println!("$ {command}\n{printed}");
    cluster.on("n1", &adoption::merging(&printed, FOLDER)).ok();
}

/// The cluster's own config, without `gpu_mem` and with two types of card.
fn plain_gpus() -> String {
    format!(
        "set -e; cd {FOLDER}; echo '{GRES_CONF}' >gres.conf
         sed -i -e '/Plugins=gpu_mem/d; s/^GresTypes=.*/GresTypes={GRES_TYPES}/; s/ Gres=.*/ Gres={GRES}/' \
           -e 's|^AccountingStorageTRES=.*|AccountingStorageTRES=gres/gpu,gres/gpu:a100|' \
           -e 's|TRESBillingWeights=.*|TRESBillingWeights=gres/gpu=30,gres/gpu:a100=90|' slurm.conf"
    )
}

#[test]
fn no_job_is_lost_and_limits_and_billing_carry_over() {
    let cluster = Compose::attach();
    cluster.on("n1", &plain_gpus()).ok();
    cluster.copy_config_from("n1");
    cluster.restart_slurm();
    for node in ["n1", "n2"] {
        cluster.on(node, "rm -r /run/slurm-gpu-mem").ok();
    }
    sacctmgr(
        &cluster,
        "modify user researcher set MaxTRES=gres/gpu:a100=2",
    );
    let jobs = OldJobs::submit(&cluster);
    let advice = cluster.on("n1", "sgpumem check").ok();
    assert!(advice.contains("1. Run `sgpumem config`"), "{advice}");

    // These nodes have no driver.
    merge_what_it_prints(
        &cluster,
        &format!("sgpumem config --size a100={A100_MIB},t4={T4_MIB}"),
    );
    merge_what_it_prints(&cluster, "sgpumem limits");
    cluster.copy_config_from("n1");
    let checked = cluster.on("n2", "sgpumem check").stdout;
    for fault in checked.lines().filter(|line| line.starts_with("fault")) {
        assert!(
            fault.contains("runs an older config") || fault.contains(NO_COUNTERPART),
            "{checked}"
        );
    }
    cluster.restart_slurm();

    // The limit is on one type, and leaves shares of the other alone.
    is_refused(&cluster, "--gres=gpu_mem:a100:1G");
    is_refused(&cluster, "--gres=gpu_mem:1G");
    is_accepted(&cluster, "--gres=gpu_mem:t4:1G");
    let commands = run_what_limits_prints(&cluster);
    assert!(
        commands.contains(&format!("MaxTRESPerJob=gres/gpu_mem:a100={}", 2 * A100_MIB)),
        "{commands}"
    );
    is_accepted(&cluster, "--gres=gpu_mem:1G");
    cluster.on("n1", "sgpumem check").ok();
    jobs.verify();

    // Half a card bills half of what the card does, whether or not the request names its type.
    let halves = [("20G", 60), ("a100:20G", 60), ("t4:7680", 15)]
        .map(|(size, billing)| (cluster.submit(&format!("--gres=gpu_mem:{size}")), billing));
    for (job, billing) in halves {
        let shown = cluster.wait_for(&format!("squeue -h -j {} -O tres-alloc:200", job.runs().id));
        assert!(shown.contains(&format!("billing={billing},")), "{shown}");
        job.finish();
    }

    sacctmgr(
        &cluster,
        "modify user researcher set MaxTRES=gres/gpu:a100=-1,gres/gpu_mem:a100=-1",
    );
    cluster
        .on("n1", &format!("cp /cluster/{{slurm,gres}}.conf {FOLDER}"))
        .ok();
    cluster.copy_config_from("n1");
    cluster.restart_slurm();
}

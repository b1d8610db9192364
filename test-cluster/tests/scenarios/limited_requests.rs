//! A site's accounting limits, which shares do not get past.

use test_cluster::driver::equal_cards;
use test_cluster::{Cluster, Hosts, Setup, eventually, skipped};

/// Waits until the controller has heard of a change, which shows in its answer to a share.
#[track_caller]
fn after(cluster: &Cluster, change: &str, options: &str, refusal: Option<&str>) {
    cluster.admin(&format!("sacctmgr -iQ {change}")).ok();
    eventually(
        &format!("`{change}` has {options} meet {refusal:?}"),
        || {
            let ran = cluster.user(&format!(
                "sbatch --test-only {options} --gres=gpu_mem:1G --wrap=true"
            ));
            refusal
                .map_or(ran.success, |words| {
                    !ran.success && ran.stderr.contains(words)
                })
                .then_some(())
        },
    );
}

#[test]
fn a_limit_on_gpus_needs_a_counterpart_which_also_bounds_a_retry() {
    let cluster = Setup::equal(1, 2, 8000)
        .driver(equal_cards(2, 8192))
        .spank()
        .accounting()
        .with("AuthInfo=cred_expire=5")
        .line("PartitionName=capped Nodes=ALL QOS=of_partition")
        .line("PartitionName=meant Nodes=ALL")
        .site("PartitionName=meant IgnoreGpuLimits=yes")
        .prepare();
    if !cluster.can_have_database() {
        return skipped("it needs slurmdbd and MariaDB");
    }
    cluster.start_database();
    cluster
        .admin(
            "set -e; sacctmgr -iQ add qos of_partition,high; sacctmgr -iQ add account faculty
             sacctmgr -iQ add account lab,other parent=faculty
             sacctmgr -iQ add user bin account=lab,other DefaultAccount=lab qos=normal,high",
        )
        .ok();
    cluster.start_controller();
    cluster.start_nodes();
    let waiting = cluster.submit("--hold --gres=gpu_mem:1G");

    for (target, limit, options, owner) in [
        ("qos normal", "MaxTRESPerUser", "", "QOS \"normal\""),
        (
            "qos of_partition",
            "MaxTRESPerNode",
            "-p all,capped",
            "QOS \"of_partition\"",
        ),
        ("account faculty", "GrpTRESMins", "", "account \"faculty\""),
        (
            "user bin where account=other",
            "MaxTRESPerJob",
            "-A other",
            "user \"bin\"",
        ),
        ("qos high", "GrpTRES", "-q high", "QOS \"high\""),
    ] {
        let words = format!("{limit}=gres/gpu=7 of {owner} has no counterpart on gres/gpu_mem");
        let set = |tres| format!("modify {target} set {limit}={tres}");
        after(&cluster, &set("gres/gpu=7"), options, Some(&words));
        cluster
            .user("sbatch --test-only -p meant --gres=gpu_mem:1G --wrap=true")
            .ok();
        cluster
            .user("sbatch --test-only --gres=gpu:1 --wrap=true")
            .ok();
        if target == "qos high" {
            cluster
                .user(&format!("scontrol update job={} QOS=high", waiting.id))
                .refused("");
            assert_eq!(waiting.field("%q"), "normal");
        }
        after(&cluster, &set("gres/gpu_mem=56000"), options, None);
    }

    // The limits follow a change of the default account.
    let uncovered = "modify user bin where account=other set GrpTRES=gres/gpu=1";
    after(&cluster, uncovered, "-A other", Some("GrpTRES=gres/gpu=1"));
    after(
        &cluster,
        "modify user bin set DefaultAccount=other",
        "",
        Some("GrpTRES=gres/gpu=1"),
    );
    after(&cluster, "modify user bin set DefaultAccount=lab", "", None);

    cluster
        .admin("sacctmgr -iQ modify qos normal set MaxTRESPerUser=gres/gpu_mem=1500")
        .ok();
    cluster.wait_for("scontrol -o show assoc_mgr flags=qos qos=normal | grep gpu_mem=1500");
    let [within, past] = [1200, 1600].map(|mib| {
        let script = format!("! gpu-client alloc:{mib} | grep -q oom; exit");
        cluster.submit_script("--gres=gpu_mem:1000 --gpu-mem-retry=8000", &script)
    });
    within.says("requeued with gpu_mem:1500M");
    past.says("your limits allow only 1500 MiB");
    within.reaches("COMPLETED");
}

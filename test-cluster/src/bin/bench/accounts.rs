//! A site with 10,000 associations: submissions under its limits, and `sgpumem limits`.

use test_cluster::{Cluster, Hosts, Setup};

use crate::commands::compare_commands;
use crate::report;
use crate::scheduling::{CARD_MIB, NAMES, compare_submissions, seconds, without_slurmds};

/// 100 accounts of 100 users, each of whom has `settings`. The one who submits is the last of them.
fn with_accounts(setup: Setup, settings: &str) -> Cluster {
    let cluster = setup.accounting().prepare();
    cluster.start_database();
    // It adds the TRES to the database.
    cluster.start_controller();
    cluster
        .admin(&format!(
            "set -e; for lab in {{1..100}}; do
               sacctmgr -iQ add account lab$lab
               sacctmgr -iQ add user $(seq -s, -f user$lab-%g 100) account=lab$lab {settings}
             done
             sacctmgr -iQ add user bin account=lab100"
        ))
        .ok();
    cluster
        .wait_for("scontrol -o show assoc_mgr flags=assoc | grep -c UserName=. | awk '$1 > 10000'");
    cluster
}

/// The job has limits on GPUs and on their counterpart, from an account and from a QOS.
pub fn submission() -> bool {
    let clusters = NAMES.map(|name| {
        let cluster = with_accounts(without_slurmds(name, 1_000), "");
        let limit = format!("gres/gpu=8000,gres/{name}={}", 8000 * CARD_MIB);
        cluster
            .admin(&format!(
                "set -e; sacctmgr -iQ modify qos normal set MaxTRESPerUser={limit}
                 sacctmgr -iQ modify account lab100 set GrpTRES={limit}"
            ))
            .ok();
        cluster
            .wait_for("scontrol show assoc_mgr flags=assoc accounts=lab100 | grep 'gres/gpu=8000'");
        cluster
    });
    compare_submissions(&clusters, 100, "with 10,000 associations")
}

/// Every user has a limit on GPUs of their own.
pub fn limits() -> bool {
    let cluster = with_accounts(without_slurmds("gpu_mem", 1_000), "GrpTRES=gres/gpu=4");
    cluster
        .admin("sacctmgr -iQ modify user bin set AdminLevel=Admin")
        .ok();
    let holds = compare_commands(
        &cluster,
        "limits of 10,000 associations",
        ["sgpumem limits", "sacctmgr -P show association"],
    );
    let count = "sgpumem limits --only sacctmgr | wc -l";
    let commands = cluster.admin(count).ok();
    let ours = seconds(&cluster, "sgpumem limits --only sacctmgr | sh -e");
    assert_eq!(cluster.admin(count).ok(), "0");
    let stock = seconds(
        &cluster,
        "for lab in {1..100}; do sacctmgr -i modify user where account=lab$lab set GrpTRES=gres/gpu=5; done",
    );
    let what = format!(
        "running its {commands} commands, {ours:.1} s against {stock:.1} s with one for each account"
    );
    holds & report(&what, ours / stock, ..=1.5)
}

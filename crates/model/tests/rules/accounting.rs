//! What `sgpumem limits` proposes, and what `check` finds in limits and billing.

use std::path::Path;

use gpu_mem_model::config::accounting::database::Database;
use gpu_mem_model::config::accounting::{Plan, Sharing, limit_findings, plan, unbilled_shares};
use gpu_mem_model::config::nodes::NodeIndex;
use gpu_mem_model::gpu_mem_conf::GpuMemConf;

use crate::mending::edit_text;
use crate::node::files;
use crate::refused;

const NODES: &str = "NodeName=a[1-2] Gres=gpu:A100:2,gpu_mem:A100:8000
NodeName=t1 Features=old Gres=gpu:t4:4,gpu_mem:t4:4000
NodeName=v1 Gres=gpu:v100:1
NodeSet=olds Feature=old";
const PARTITIONS: &str = "PartitionName=all Nodes=ALL\nPartitionName=small Nodes=olds QOS=small\nPartitionName=whole Nodes=v1";

/// The plan, and the causes and fixes that `check` would print.
fn judge(
    slurm_conf: &str,
    own_conf: &str,
    associations: &[String],
    qos: &[String],
) -> (Plan, String) {
    let files = files(slurm_conf, "");
    let rules = GpuMemConf::parse(Path::new("gpu_mem.conf"), own_conf)
        .unwrap()
        .rules;
    let sharing = Sharing::new(&files, &NodeIndex::new(&files).unwrap(), &[], &rules);
    let database = Database::parse("c", &associations.join("\n"), &qos.join("\n")).unwrap();
    let limits = limit_findings(&sharing, &database)
        .into_iter()
        .map(|finding| finding.error);
    let findings = limits
        .chain(unbilled_shares(&sharing))
        .map(|error| error.to_string());
    (plan(&sharing, &database), findings.collect())
}

fn with_limits(associations: &[String], qos: &[String]) -> (Plan, String) {
    judge(&format!("{NODES}\n{PARTITIONS}"), "", associations, qos)
}

/// `ids` is `ID|ParentID`, and `owner` is `Partition|User|Account`.
fn association(ids: &str, owner: &str, group: &str, per_job: &str) -> String {
    format!("{ids}|normal|{group}|||{per_job}||||{owner}")
}

fn qos(name: &str, per_user: &str) -> String {
    format!("|||||||{per_user}||||{name}")
}

/// Each command from its `set` on.
fn settings(plan: &Plan) -> Vec<String> {
    let setting = |command: &String| command.split_once(" set ").unwrap().1.replace('\'', "");
    plan.commands.iter().map(setting).collect()
}

#[test]
fn a_limit_gets_the_memory_of_as_many_cards() {
    for (limit, counterpart) in [
        ("cpu=4,gres/gpu=2", Some("gres/gpu_mem=8000")),
        ("gres/gpu=0", Some("gres/gpu_mem=0")),
        ("gres/gpu:t4=3", Some("gres/gpu_mem:t4=3000")),
        (
            "gres/gpu:a100=1,gres/gpu=2",
            Some("gres/gpu_mem=8000,gres/gpu_mem:a100=4000"),
        ),
        ("gres/gpu=2,gres/gpu_mem:t4=1", Some("gres/gpu_mem=8000")),
        ("gres/gpu:t4=3,gres/gpu_mem=1", None),
        ("gres/gpu:v100=1", None),
        ("gres/gpumem=1,gres/gpuutil=1,gres/gpu=NONE", None),
    ] {
        let (plan, found) = with_limits(&[], &[qos("q", limit)]);
        let expected = counterpart.map(|counts| format!("MaxTRESPerUser={counts}"));
        assert_eq!(settings(&plan), Vec::from_iter(expected), "{limit}");
        assert_eq!(found.contains("no counterpart"), counterpart.is_some());
    }
}

#[test]
fn new_tres_are_added_to_those_that_the_site_tracks() {
    let slurm_conf = format!("accountingstoragetres=license/x,GRES/gpu_mem\n{NODES}\n{PARTITIONS}");
    let (plan, _) = judge(&slurm_conf, "", &[], &[qos("q", "gres/gpu:t4=1")]);
    assert_eq!(
        edit_text(&plan.slurm_conf[0]),
        "slurm.conf:1 AccountingStorageTRES=license/x,GRES/gpu_mem,gres/gpu_mem:t4"
    );
    assert_eq!(judge(&slurm_conf, "", &[], &[]).0.slurm_conf, []);
}

#[test]
fn only_max_limits_inherit_a_counterpart() {
    let both = "gres/gpu=4,gres/gpu_mem=9";
    let (plan, _) = with_limits(
        &[
            association("1|0", "||top", both, both),
            association("2|1", "||a|b c", "", ""),
            association("3|2", "|u|a|b c", "gres/gpu=1", "gres/gpu=1"),
        ],
        &[],
    );
    assert_eq!(
        plan.commands,
        [
            "sacctmgr -i modify user where name=u 'account=a|b c' 'partition=\"\"' cluster=c set GrpTRES=gres/gpu_mem=4000"
        ]
    );
}

#[test]
fn a_limit_of_one_partition_goes_by_its_cards_and_its_rules() {
    let associations = [
        association("1|0", "small|u|a", "gres/gpu=1", ""),
        association("2|0", "whole|u|a", "gres/gpu=1", ""),
        association("3|0", "|u|a", "gres/gpu=1", ""),
    ];
    let limited = |own_conf| {
        let slurm_conf = format!("{NODES}\n{PARTITIONS}");
        settings(
            &judge(
                &slurm_conf,
                own_conf,
                &associations,
                &[qos("small", "gres/gpu=2")],
            )
            .0,
        )
    };
    let everywhere = "GrpTRES=gres/gpu_mem=4000";
    assert_eq!(
        limited(""),
        [
            "MaxTRESPerUser=gres/gpu_mem=2000",
            everywhere,
            "GrpTRES=gres/gpu_mem=1000"
        ]
    );
    assert_eq!(
        limited("PartitionName=small IgnoreGpuLimits=yes"),
        [everywhere]
    );
    assert_eq!(limited("IgnoreGpuLimits=yes"), [""; 0]);
}

#[test]
fn a_type_that_slurm_would_not_count_is_limited_with_all() {
    let slurm_conf = "NodeName=n Gres=gpu:t4:2,gpu_mem:2000\nPartitionName=p Nodes=n";
    let (plan, _) = judge(slurm_conf, "", &[], &[qos("q", "gres/gpu:t4=1,gres/gpu=2")]);
    assert_eq!(settings(&plan), ["MaxTRESPerUser=gres/gpu_mem=1000"]);
    assert!(plan.notes[0].contains("gpu_mem:t4:MIB"));
    let (plan, _) = judge(
        slurm_conf,
        "",
        &[],
        &[qos("q", "gres/gpu:t4=1,gres/gpu_mem:t4=1000")],
    );
    assert_eq!(settings(&plan), ["MaxTRESPerUser=gres/gpu_mem=1000"]);
}

#[test]
fn a_suffix_is_told_from_a_large_limit() {
    let (plan, found) = with_limits(&[], &[qos("q", &format!("gres/gpu_mem={}", 40u64 << 30))]);
    assert_eq!(settings(&plan), ["MaxTRESPerUser=gres/gpu_mem=40960"]);
    assert!(found.contains(&plan.commands[0]));
    let minutes = format!("||gres/gpu_mem={}|||||||||mins", 81920u64 * 64_000);
    assert_eq!(
        with_limits(&[], &[qos("q", "gres/gpu_mem=2097152"), minutes]).1,
        ""
    );
}

#[test]
fn thousands_of_limits_make_one_short_finding() {
    let user = |id| association(&format!("{id}|0"), &format!("|u{id}|a"), "gres/gpu=1", "");
    let (plan, found) = with_limits(&Vec::from_iter((1..=10_000).map(user)), &[]);
    assert_eq!(plan.commands.len(), 20);
    assert!(
        found.contains("and 9997 more") && found.len() < 500,
        "{found}"
    );
}

#[test]
fn only_owners_with_the_same_change_and_place_share_a_command() {
    let owners = [
        ("|u|a", 1),
        ("|w|a", 2),
        ("|v|a", 1),
        ("|u|b", 1),
        ("all|u|a", 1),
        ("||a", 1),
        ("||b", 1),
    ];
    let rows =
        owners.map(|(owner, gpus)| association("1|0", owner, &format!("gres/gpu={gpus}"), ""));
    let (plan, _) = with_limits(&rows, &[]);
    let short = |command: &String| {
        let ending = " cluster=c set GrpTRES=gres/gpu_mem=";
        command
            .replace("sacctmgr -i modify ", "")
            .replace(ending, ": ")
            .replace('\'', "")
    };
    assert_eq!(
        Vec::from_iter(plan.commands.iter().map(short)),
        [
            "account where name=a,b: 4000",
            "user where name=u,v account=a partition=\"\": 4000",
            "user where name=w account=a partition=\"\": 8000",
            "user where name=u account=a partition=all: 4000",
            "user where name=u account=b partition=\"\": 4000",
        ]
    );
}

#[test]
fn a_row_of_another_shape_is_an_error() {
    refused(Database::parse("c", "1|2|x", ""), "13 columns");
}

#[test]
fn a_share_bills_its_part_of_its_card() {
    for (flags, nodes, weights, expected) in [
        (
            "X",
            "t1",
            "CPU=1,GRES/gpu=125",
            Some("CPU=1,GRES/gpu=125,gres/gpu_mem=0.125"),
        ),
        (
            "X",
            "ALL",
            "gres/gpu=500",
            Some("gres/gpu=500,gres/gpu_mem=0.125,gres/gpu_mem:t4=0.375"),
        ),
        (
            "MAX_TRES",
            "ALL",
            "gres/gpu=500",
            Some("gres/gpu=500,gres/gpu_mem=0.125,gres/gpu_mem:t4=0.5"),
        ),
        (
            "X",
            "ALL",
            "gres/gpu:a100=1000",
            Some("gres/gpu:a100=1000,gres/gpu_mem:a100=0.25"),
        ),
        (
            "X",
            "t1",
            "gres/gpu=125,gres/gpu_mem=2G",
            Some("gres/gpu=125,gres/gpu_mem=0.125"),
        ),
        (
            "X",
            "ALL",
            "gres/gpu=500,gres/gpu_mem:t4=1",
            Some("gres/gpu=500,gres/gpu_mem:t4=1,gres/gpu_mem:a100=0.125"),
        ),
        ("X", "ALL", "gres/gpu=500,gres/gpu_mem=0", None),
        ("X", "ALL", "cpu=1,gres/gpu:v100=9", None),
        ("X", "v1", "gres/gpu=500", None),
    ] {
        let slurm_conf = format!(
            "PriorityFlags={flags}\n{NODES}\nPartitionName=DEFAULT TRESBillingWeights=\"{weights}\"\nPartitionName=p Nodes={nodes}"
        );
        let (plan, found) = judge(&slurm_conf, "", &[], &[]);
        let line = plan
            .slurm_conf
            .iter()
            .map(edit_text)
            .find(|edit| edit.contains("PartitionName"));
        let expected_line = expected.map(|weights| {
            format!("slurm.conf:7 PartitionName=p Nodes={nodes} TRESBillingWeights=\"{weights}\"")
        });
        assert_eq!(line, expected_line);
        assert_eq!(found.contains("bill nothing"), expected.is_some());
    }
}

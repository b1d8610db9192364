//! What becomes of a request, in a command and in the controller.

use std::cell::Cell;

use gpu_mem_model::placement::cluster::{Cluster, Node, NodeFault, StoredJob};
use gpu_mem_model::placement::node_gres::CardSize;
use gpu_mem_model::policy::{Counted, Limit, SiteLimit};
use gpu_mem_model::request::whole_nodes::split_comment;
use gpu_mem_model::request::{
    Decision, EnclosingJob, Host, PerGpu, RawRequest, Scope, Share, Size, Stage, Update, decide,
    largest_allowed_mib,
};
use gpu_mem_model::version::SlurmVersion;
use gpu_mem_model::{Kind, Result};
use proptest::prelude::*;

use crate::{refused, seeded};

const OLD: SlurmVersion = SlurmVersion(22, 5, 8);
const NEW: SlurmVersion = SlurmVersion(24, 11, 5);

const SBATCH: Stage = Stage::Command { is_srun: false };
const SRUN: Stage = Stage::Command { is_srun: true };
const BATCH_JOB: Stage = Stage::Submission { is_batch: true };
const ALLOCATION: Stage = Stage::Submission { is_batch: false };
const UPDATE: Stage = Stage::Update(Update {
    resizes_launching_share: false,
    kept_share: None,
    stored_lists: &[],
    has_options_for_each_gpu: false,
});

#[derive(Debug, Clone, Default)]
struct FakeNode {
    name: &'static str,
    gres: &'static str,
    is_elsewhere: bool,
    registered_mib: Vec<u64>,
    kept_whole: usize,
    fault: Option<NodeFault>,
}

#[derive(Default)]
struct FakeCluster {
    nodes: Vec<FakeNode>,
    /// The request of job 7.
    job: Option<&'static str>,
    has_exclusive_partition: bool,
    lacks_hooks: bool,
    limits: Vec<SiteLimit>,
    questions: Cell<u32>,
}

impl Node for &FakeNode {
    fn name(&self) -> &str {
        self.name
    }

    fn gres(&self) -> &str {
        self.gres
    }

    fn is_in_reach(&self) -> bool {
        !self.is_elsewhere
    }

    fn registered_cards(&self) -> Option<Vec<CardSize<'_>>> {
        let cards = self.registered_mib.iter().map(|&mib| CardSize {
            gpu_type: None,
            mib,
            count: 1,
        });
        (!self.registered_mib.is_empty()).then(|| cards.collect())
    }

    fn kept_whole(&self) -> usize {
        self.kept_whole
    }

    fn fault(&self) -> Option<NodeFault> {
        self.fault
    }
}

impl Cluster for FakeCluster {
    fn nodes(&self) -> Result<impl Iterator<Item = impl Node>> {
        self.questions.set(self.questions.get() + 1);
        Ok(self.nodes.iter())
    }

    fn job(&self, id: u32) -> Option<StoredJob> {
        self.questions.set(self.questions.get() + 1);
        self.job.filter(|_| id == 7).map(|list| StoredJob {
            lists: vec![(Scope::Node, list.to_owned())],
            nodes: 2,
            ..StoredJob::default()
        })
    }

    fn gives_only_whole_nodes(&self) -> bool {
        self.has_exclusive_partition
    }

    fn check_can_choose_cards(&self) -> Result {
        match self.lacks_hooks {
            true => Err(gpu_mem_model::error!(Installation, "no hooks", "add them")),
            false => Ok(()),
        }
    }

    fn limits(&self) -> Vec<SiteLimit> {
        self.limits.clone()
    }
}

fn cluster(nodes: &[(&'static str, &'static str)]) -> FakeCluster {
    let node = |&(name, gres)| FakeNode {
        name,
        gres,
        ..FakeNode::default()
    };
    FakeCluster {
        nodes: nodes.iter().map(node).collect(),
        ..FakeCluster::default()
    }
}

/// Small and large cards, a node that shares none, and one with no GPU.
fn mixed() -> FakeCluster {
    cluster(&[
        ("small", "gpu:t4:2,gpu_mem:1000"),
        ("large", "gpu:a100:4,gpu_mem:a100:8000"),
        ("whole", "gpu:v100:1"),
        ("cpu", ""),
    ])
}

/// Decides on `--gres=GRES`, with whatever else `adjust` sets.
fn ask_with(
    stage: Stage,
    gres: &str,
    cluster: &FakeCluster,
    slurm: SlurmVersion,
    adjust: impl FnOnce(&mut RawRequest),
) -> Result<Decision> {
    ask_in_lists(stage, [gres, "", ""], cluster, slurm, adjust)
}

/// The same for the lists for each node, each task and the job.
fn ask_in_lists(
    stage: Stage,
    lists: [&str; 3],
    cluster: &FakeCluster,
    slurm: SlurmVersion,
    adjust: impl FnOnce(&mut RawRequest),
) -> Result<Decision> {
    let scopes = [Scope::Node, Scope::Task, Scope::Job].into_iter();
    let lists: Vec<_> = scopes.zip(lists.map(String::from)).collect();
    let mut request = RawRequest {
        stage,
        lists: &lists,
        size: Size::default(),
        tres_bind: "",
        has_gpu_bind: false,
        wants_whole_nodes: false,
        per_gpu: PerGpu::default(),
        host: Host::default(),
    };
    adjust(&mut request);
    decide(&request, cluster, slurm)
}

fn ask(stage: Stage, gres: &str, cluster: &FakeCluster) -> Result<Decision> {
    ask_with(stage, gres, cluster, NEW, |_| ())
}

/// The list for each node, and the excluded nodes.
fn outcome(decision: Result<Decision>) -> String {
    let decision = decision.unwrap();
    format!(
        "{} but {}",
        decision.lists.concat(),
        decision.excluded_nodes.join(",")
    )
}

fn step(share_mib: Option<&str>) -> Stage<'_> {
    Stage::Step(EnclosingJob {
        id: 7,
        mib_on_node: share_mib,
        mib_per_gpu: None,
        has_gpus: share_mib.is_some(),
    })
}

#[test]
fn the_common_requests_cost_a_command_no_round_trip() {
    let cluster = mixed();
    for (stage, gres, expected) in [
        (SRUN, "gpu:1,gpu_mem:1G", "gres/gpu_mem:1024"),
        (SBATCH, "gpu_mem:t4:300", "gres/gpu_mem:t4:300"),
        (step(Some("900")), "gpu_mem:t4:300", "gres/gpu_mem:300"),
        (step(Some("900")), "", ""),
        (SRUN, "gpu:2", ""),
    ] {
        assert_eq!(ask(stage, gres, &cluster).unwrap().lists.concat(), expected);
    }
    assert_eq!(cluster.questions.get(), 0);
}

#[test]
fn a_share_that_can_never_run_is_told_why() {
    let mut cluster = mixed();
    ask(BATCH_JOB, "gpu:4,gpu_mem:2000", &cluster).unwrap();
    for stage in [BATCH_JOB, UPDATE] {
        assert_eq!(
            ask(stage, "gpu_mem:2001", &cluster).unwrap_err().kind,
            Kind::NeverFits
        );
        refused(
            ask(stage, "gpu_mem:2001", &cluster),
            "the largest has 2000 MiB",
        );
        refused(
            ask(stage, "gpu_mem:t4:501", &cluster),
            "the largest has 500 MiB",
        );
        refused(
            ask(stage, "gpu_mem:v100:100", &cluster),
            "the types are a100, t4",
        );
        refused(ask(stage, "gpu:5,gpu_mem:100", &cluster), "the most is 4");
        refused(
            ask(stage, "gpu:t4:3,gpu_mem:100", &cluster),
            "the most is 2",
        );
    }
    cluster.nodes[1].kept_whole = 1;
    ask(BATCH_JOB, "gpu:3,gpu_mem:100", &cluster).unwrap();
    refused(
        ask(BATCH_JOB, "gpu:4,gpu_mem:100", &cluster),
        "keeps for whole-GPU jobs",
    );
    cluster.nodes[1].is_elsewhere = true;
    refused(
        ask(BATCH_JOB, "gpu_mem:501", &cluster),
        "the largest has 500 MiB",
    );
    cluster.nodes[0].is_elsewhere = true;
    refused(
        ask(BATCH_JOB, "gpu_mem:100", &cluster),
        "no node in the cluster offers gpu_mem",
    );
}

#[test]
fn cards_of_unknown_size_get_the_benefit_of_the_doubt_until_they_register() {
    let mut cluster = cluster(&[("n1", "gpu:2,gpu_mem:2000")]);
    assert_eq!(
        outcome(ask(BATCH_JOB, "gpu_mem:1600", &cluster)),
        "gres/gpu_mem:1600 but "
    );
    cluster.nodes[0].registered_mib = vec![500, 1500];
    refused(
        ask(BATCH_JOB, "gpu_mem:1600", &cluster),
        "the largest has 1500 MiB",
    );
}

#[test]
fn a_faulty_node_is_named_where_it_would_have_done_and_excluded_only_without_hooks() {
    let mut cluster = mixed();
    cluster.nodes[1].fault = Some(NodeFault::BareCount);
    assert_eq!(
        outcome(ask(BATCH_JOB, "gpu_mem:500", &cluster)),
        "gres/gpu_mem:500 but "
    );
    cluster.lacks_hooks = true;
    assert_eq!(
        outcome(ask(BATCH_JOB, "gpu_mem:500", &cluster)),
        "gres/gpu_mem:500 but large"
    );
    for words in [
        "node large registered without gres_gpu_mem.so",
        "or turned off by Flags=CountOnly",
    ] {
        refused(ask(BATCH_JOB, "gpu_mem:600", &cluster), words);
    }
}

#[test]
fn a_type_under_an_untyped_count_becomes_a_choice_of_nodes() {
    for stage in [SRUN, BATCH_JOB] {
        assert_eq!(
            outcome(ask(stage, "gpu_mem:t4:300", &mixed())),
            "gres/gpu_mem:300 but large"
        );
        assert_eq!(
            outcome(ask(stage, "gpu_mem:a100:300", &mixed())),
            "gres/gpu_mem:a100:300 but "
        );
    }
    refused(
        ask(UPDATE, "gpu_mem:t4:300", &mixed()),
        "submit the job again",
    );
}

#[test]
fn a_share_on_whole_nodes_becomes_their_gpus_wherever_it_is_decided() {
    let exclusive = |stage, gres| {
        ask_with(stage, gres, &mixed(), NEW, |request| {
            request.wants_whole_nodes = true
        })
    };
    for stage in [SBATCH, BATCH_JOB] {
        assert_eq!(
            outcome(exclusive(stage, "gpu_mem:500")),
            "gres/gpu:0002 but whole"
        );
    }
    let of_srun = exclusive(SRUN, "gpu_mem:500").unwrap();
    assert_eq!(of_srun.lists.concat(), "");
    assert_eq!(
        of_srun.comment_prefix.unwrap(),
        "gpu_mem_whole_nodes=gres/gpu:0002;"
    );
    for stage in [SBATCH, SRUN, BATCH_JOB] {
        assert_eq!(
            outcome(exclusive(stage, "gpu_mem:501")),
            "gres/gpu:4 but small,whole"
        );
        refused(exclusive(stage, "gpu_mem:2001"), "the largest has 2000 MiB");
    }
    refused(exclusive(ALLOCATION, "gpu_mem:500"), "ask for --gres=gpu:1");
    let by_partition = FakeCluster {
        has_exclusive_partition: true,
        ..mixed()
    };
    assert_eq!(
        outcome(ask(BATCH_JOB, "gpu_mem:501", &by_partition)),
        "gres/gpu:4 but small,whole"
    );
}

#[test]
fn a_step_gets_what_its_job_holds() {
    let job = |request| FakeCluster {
        job: Some(request),
        ..mixed()
    };
    let (with_share, with_gpus) = (job("gres/gpu_mem:900"), job("gres/gpu:2"));
    assert_eq!(
        outcome(ask(step(None), "gpu_mem:300", &with_gpus)),
        "gres/gpu:1 but "
    );
    assert_eq!(
        outcome(ask(step(None), "gpu_mem:300", &with_share)),
        "gres/gpu_mem:300 but "
    );
    assert_eq!(
        outcome(ask(step(Some("900")), "nic:1,gpu:1", &with_share)),
        "nic:1,gres/gpu_mem:900 but "
    );
    refused(
        ask(step(Some("900")), "gpu:2", &with_share),
        "has a share of 1 on each node",
    );
    assert_eq!(
        outcome(ask(step(None), "gpu:2,gpu_mem:300", &with_gpus)),
        "gres/gpu:2 but "
    );
    // The variable is left over from another job.
    assert_eq!(
        ask(step(Some("900")), "gpu:1", &with_gpus),
        Ok(Decision::default())
    );
}

#[test]
fn a_binding_that_would_hide_the_card_is_dropped_by_a_command_and_refused_by_the_controller() {
    let bound = |stage, slurm| {
        ask_with(stage, "gpu_mem:300", &mixed(), slurm, |request| {
            request.tres_bind = "gres/gpu:closest+gres/gpu_mem:map:0+gres/nic:verbose";
            request.has_gpu_bind = true;
        })
    };
    let kept = |slurm| {
        bound(SRUN, slurm).map(|decision| (decision.tres_bind.unwrap(), decision.drops_gpu_bind))
    };
    assert_eq!(
        kept(NEW),
        Ok(("gres/gpu:closest+gres/nic:verbose".to_owned(), false))
    );
    assert_eq!(kept(OLD), Ok(("gres/nic:verbose".to_owned(), true)));
    refused(
        bound(BATCH_JOB, NEW),
        "the binding \"gres/gpu_mem:map:0\" would hide",
    );
}

type Entries<'a> = &'a [(Option<&'a str>, u64)];

fn limit(name: &'static str, is_of_qos: bool, gpus: Entries, gpu_mem: Entries) -> SiteLimit {
    let owned = |all: Entries| {
        all.iter()
            .map(|&(own, count)| (own.map(String::from), count))
            .collect()
    };
    SiteLimit {
        owner: "somebody".to_owned(),
        name,
        counted: if name == "MaxTRESPerNode" {
            Counted::OnNode
        } else {
            Counted::Jobs
        },
        is_of_qos,
        leaves_shares_alone: false,
        limit: Limit {
            gpus: owned(gpus),
            gpu_mem: owned(gpu_mem),
        },
    }
}

#[test]
fn a_limit_on_gpus_refuses_the_shares_that_would_get_past_it() {
    let (all, a100, t4) = (None, Some("a100"), Some("t4"));
    let cases: [(Entries, Entries, &str, bool); 9] = [
        (&[(all, 1)], &[], "gpu_mem:300", false),
        (&[(all, 0)], &[(a100, 2000)], "gpu_mem:300", false),
        (&[(all, 1)], &[(all, 2000)], "gpu_mem:300", true),
        (&[(a100, 1)], &[], "gpu_mem:300", false),
        (&[(a100, 1)], &[], "gpu_mem:t4:300", true),
        (&[(a100, 1)], &[(a100, 2000)], "gpu_mem:300", true),
        // Those nodes offer no shares.
        (&[(Some("v100"), 1)], &[], "gpu_mem:300", true),
        // Their count has no type, so Slurm never counts a share as of type t4.
        (&[(t4, 1)], &[(t4, 500)], "gpu_mem:300", false),
        (&[(t4, 1)], &[(all, 500)], "gpu_mem:300", true),
    ];
    for (gpus, gpu_mem, gres, runs) in cases {
        let mut cluster = mixed();
        cluster.limits = vec![limit("GrpTRES", true, gpus, gpu_mem)];
        match ask(BATCH_JOB, gres, &cluster) {
            Ok(_) => assert!(runs, "{gpus:?} {gpu_mem:?} {gres}"),
            Err(error) => assert!(
                !runs && error.cause.contains("has no counterpart"),
                "{error}"
            ),
        }
        ask(BATCH_JOB, "gpu:1", &cluster).unwrap();
        cluster.limits[0].leaves_shares_alone = true;
        ask(BATCH_JOB, gres, &cluster).unwrap();
    }
}

#[test]
fn a_retry_may_have_what_the_cards_and_the_limits_allow() {
    let two_cards = Share::from_stored("gpu_mem:0300,gpu_mem:600", Scope::Node).unwrap();
    let of = |name, is_of_qos, mib| limit(name, is_of_qos, &[], &[(None, mib)]);
    for (nodes, limits, expected) in [
        (1, vec![], 2000),
        (2, vec![], 500),
        (1, vec![of("GrpTRES", false, 3001)], 1500),
        (2, vec![of("GrpTRES", false, 1600)], 400),
        (2, vec![of("MaxTRESPerNode", false, 900)], 450),
        (
            1,
            vec![of("GrpTRES", false, 1000), of("GrpTRES", true, 3000)],
            1500,
        ),
        (
            1,
            vec![of("GrpTRES", false, 1000), of("MaxTRESPerUser", true, 3000)],
            500,
        ),
    ] {
        let size = Size {
            nodes: Some(nodes),
            ..Size::default()
        };
        let cluster = FakeCluster { limits, ..mixed() };
        assert_eq!(largest_allowed_mib(&two_cards, size, &cluster), expected);
    }
}

#[test]
fn what_slurm_would_get_wrong_is_kept_from_it() {
    let on = |slurm, stage, lists| ask_in_lists(stage, lists, &mixed(), slurm, |_| ());
    let (per_task, kept) = (["", "gres/gpu_mem=300", ""], Share::on_one_card(300));
    refused(
        on(OLD, BATCH_JOB, per_task),
        "loses count of shares for each task",
    );
    assert_eq!(
        on(NEW, BATCH_JOB, per_task).unwrap().lists,
        ["", "gres/gpu_mem:300", ""]
    );
    refused(
        on(
            NEW,
            Stage::Update(Update {
                kept_share: Some(&kept),
                ..Update::default()
            }),
            per_task,
        ),
        "one share for each node and another for each task",
    );
    for stage in [SRUN, BATCH_JOB, UPDATE] {
        refused(
            on(OLD, stage, ["gpu:2,gpu_mem:300", "", ""]),
            "needs Slurm 23.11 or later, and this is 22.05.8",
        );
    }
    let resize = Stage::Update(Update {
        resizes_launching_share: true,
        ..Update::default()
    });
    refused(on(NEW, resize, [""; 3]), "has only just started");
}

#[test]
fn gpus_for_the_whole_job_are_divided_over_its_nodes() {
    let divided = |lists, [nodes, tasks, tasks_per_node]: [Option<u64>; 3]| {
        let size = Size {
            nodes,
            most_nodes: nodes,
            tasks,
            tasks_per_node,
        };
        let decision = ask_in_lists(SBATCH, lists, &mixed(), NEW, |request| request.size = size)?;
        Ok((
            decision.lists.join("|").replace("gres/gpu_mem:", ""),
            decision.node_count,
        ))
    };
    let four = ["gpu_mem:300", "", "gpu:4"];
    for (lists, size, expected, nodes) in [
        (four, [None; 3], "0300,1200||", Some(1)),
        (four, [Some(2), None, None], "0300,600||", Some(2)),
        (four, [None, Some(8), Some(2)], "300||", Some(4)),
        (
            ["gpu:2,gpu_mem:300", "", "gpu:4"],
            [None; 3],
            "0300,600||",
            Some(2),
        ),
        (
            ["gpu_mem:300", "gpu:1", "gpu:4"],
            [None, Some(4), None],
            "|0300,300|",
            None,
        ),
        (["gpu_mem:300", "", "gpu:1"], [None; 3], "300||", None),
    ] {
        assert_eq!(
            divided(lists, size),
            Ok((expected.to_owned(), nodes)),
            "{lists:?} {size:?}"
        );
    }
    refused(
        divided(four, [Some(3), None, None]),
        "does not divide so over 3 node(s)",
    );
    refused(
        divided(["gpu:3,gpu_mem:300", "", "gpu:4"], [None; 3]),
        "does not divide",
    );
}

#[test]
fn a_step_in_a_job_of_several_cards_takes_whole_multiples_of_its_size() {
    let cluster = FakeCluster {
        job: Some("gres/gpu_mem:a100:0600,gres/gpu_mem:a100:1800"),
        ..mixed()
    };
    let in_job = |lists| {
        let decision = ask_in_lists(step(None), lists, &cluster, NEW, |_| ())?;
        let lists = decision.lists.join("|").replace("gres/gpu_mem:", "");
        Ok((lists, decision.step_limit_mib, decision.tres_bind))
    };
    let bound = Some("gres/gpu_mem:per_task:600".to_owned());
    for (lists, expected, limit, binding) in [
        (["gpu:2", "", ""], "0600,1200||", None, None),
        (
            ["gpu:2,gpu_mem:300", "", ""],
            "0600,1200||",
            Some(300),
            None,
        ),
        (["gpu_mem:200", "", ""], "600||", Some(200), None),
        (["", "", "gpu:2"], "600||", None, None),
        (["", "gpu:1", ""], "|0600,600|", None, bound.clone()),
        (
            ["", "cpu=2,gres/gpu_mem=100", ""],
            "|cpu=2,0600,600|",
            Some(100),
            bound,
        ),
    ] {
        assert_eq!(
            in_job(lists),
            Ok((expected.to_owned(), limit, binding)),
            "{lists:?}"
        );
    }
    refused(in_job(["gpu:4", "", ""]), "has a share of 3 on each node");
    refused(in_job(["gpu_mem:601", "", ""]), "600 MiB on each");
}

proptest! {
    #![proptest_config(seeded())]

    /// A request comes to the same whether or not a cli filter has seen it first.
    #[test]
    fn the_controller_agrees_with_the_command(
        gres in "(gpu(:t4|:a100)?:[1235],)?gpu_mem:(t4:|a100:|v100:)?(100|500|501|2000|2G|2001)",
        is_srun: bool,
        is_exclusive: bool,
    ) {
        let on = |stage, gres: &str| ask_with(stage, gres, &mixed(), NEW, |request| request.wants_whole_nodes = is_exclusive);
        let alone = on(BATCH_JOB, &gres).map(|decision| (decision.lists, decision.excluded_nodes));
        let in_turn = on(Stage::Command { is_srun }, &gres).and_then(|first| {
            let in_comment = first.comment_prefix.as_deref().and_then(split_comment);
            let mut first = first.clone();
            if let Some((list, _)) = in_comment {
                first.lists[0] = list.to_owned();
            }
            let second = on(BATCH_JOB, &first.lists[0])?;
            let lists = if second.lists.is_empty() { first.lists } else { second.lists };
            Ok((lists, [first.excluded_nodes, second.excluded_nodes].concat()))
        });
        prop_assert_eq!(in_turn, alone);
    }
}

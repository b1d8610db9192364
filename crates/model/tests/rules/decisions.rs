//! What becomes of a request, in a command and in the controller.

use std::cell::Cell;

use gpu_mem_model::placement::cluster::{Cluster, Node, NodeFault};
use gpu_mem_model::placement::node_gres::CardSize;
use gpu_mem_model::request::{
    Decision, EnclosingJob, FOR_WHOLE_GPUS, RawRequest, Scope, Stage, decide,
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
const UPDATE: Stage = Stage::Update {
    resizes_running_share: false,
    sets_excluded_nodes: false,
};

#[derive(Debug, Clone, Default)]
struct FakeNode {
    name: &'static str,
    gres: &'static str,
    is_elsewhere: bool,
    registered_mib: Vec<u64>,
    fault: Option<NodeFault>,
}

#[derive(Default)]
struct FakeCluster {
    nodes: Vec<FakeNode>,
    /// The request of job 7.
    job: Option<&'static str>,
    has_exclusive_partition: bool,
    has_controller_prolog: bool,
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
        });
        (!self.registered_mib.is_empty()).then(|| cards.collect())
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

    fn request_of_job(&self, id: u32) -> Option<String> {
        self.questions.set(self.questions.get() + 1);
        self.job.filter(|_| id == 7).map(String::from)
    }

    fn gives_only_whole_nodes(&self) -> bool {
        self.has_exclusive_partition
    }

    fn faulty_nodes(&self) -> Vec<String> {
        let faulty = self.nodes.iter().filter(|node| node.fault.is_some());
        faulty.map(|node| node.name.to_owned()).collect()
    }

    fn can_free_jobs_unseen(&self) -> bool {
        self.has_controller_prolog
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
    let lists = [(Scope::Node, gres.to_owned())];
    let mut request = RawRequest {
        stage,
        lists: &lists,
        tres_bind: "",
        has_gpu_bind: false,
        wants_whole_nodes: false,
        whole_gpu_option: None,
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
        share_mib,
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
    assert!(
        ask(BATCH_JOB, "gpu_mem:2000", &cluster)
            .unwrap()
            .keeps_from_stepmgr
    );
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
    }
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
fn a_faulty_node_is_excluded_and_named_where_it_would_have_done() {
    let mut cluster = mixed();
    cluster.nodes[1].fault = Some(NodeFault::BareCount);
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
    for stage in [SBATCH, SRUN, BATCH_JOB] {
        assert_eq!(
            outcome(exclusive(stage, "gpu_mem:500")),
            "gres/gpu:2 but whole"
        );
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
    assert_eq!(
        ask(step(Some("900")), "gpu:2", &with_share),
        Ok(Decision::default())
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

#[test]
fn options_for_whole_gpus_are_refused_only_beside_a_share() {
    let with_option = |gres| {
        ask_with(SRUN, gres, &mixed(), NEW, |request| {
            request.whole_gpu_option = Some(FOR_WHOLE_GPUS[1])
        })
    };
    refused(
        with_option("gpu_mem:300"),
        "--mem-per-gpu needs whole GPUs and cannot go with gpu_mem; use --mem",
    );
    assert_eq!(with_option("gpu:1"), Ok(Decision::default()));
}

#[test]
fn what_older_slurm_would_get_wrong_is_kept_from_it() {
    let cluster = FakeCluster {
        has_controller_prolog: true,
        ..mixed()
    };
    let on = |slurm, stage, gres| ask_with(stage, gres, &cluster, slurm, |_| ());
    let resize = Stage::Update {
        resizes_running_share: true,
        sets_excluded_nodes: false,
    };
    let kept_off = on(OLD, BATCH_JOB, "gpu:1").unwrap();
    assert_eq!(kept_off.excluded_nodes, ["small", "large"]);
    assert!(
        kept_off
            .notice
            .unwrap()
            .contains("ask for gpu_mem to run there")
    );
    refused(on(OLD, UPDATE, "gpu:1"), "submit it again");
    refused(on(OLD, resize, ""), "if a running share is resized");
    for (slurm, stage, gres) in [
        (OLD, BATCH_JOB, "gpu:0"),
        (NEW, BATCH_JOB, "gpu:1"),
        (NEW, UPDATE, "gpu:1"),
        (NEW, resize, ""),
    ] {
        assert_eq!(on(slurm, stage, gres), Ok(Decision::default()));
    }

    let lists = [
        (Scope::Node, String::new()),
        (Scope::Task, "gres/gpu_mem=300".to_owned()),
    ];
    let per_task = RawRequest {
        stage: BATCH_JOB,
        lists: &lists,
        tres_bind: "",
        has_gpu_bind: false,
        wants_whole_nodes: false,
        whole_gpu_option: None,
    };
    refused(
        decide(&per_task, &cluster, OLD),
        "loses count of shares for each task",
    );
    assert_eq!(
        decide(&per_task, &cluster, NEW).unwrap().lists,
        ["", "gres/gpu_mem:300"]
    );
}

proptest! {
    #![proptest_config(seeded())]

    /// A request comes to the same whether or not a cli filter has seen it first.
    #[test]
    fn the_controller_agrees_with_the_command(
        gres in "(gpu(:t4|:a100)?:1,)?gpu_mem:(t4:|a100:|v100:)?(100|500|501|2000|2G|2001)",
        is_srun: bool,
        is_exclusive: bool,
    ) {
        let on = |stage, gres: &str| ask_with(stage, gres, &mixed(), NEW, |request| request.wants_whole_nodes = is_exclusive);
        let alone = on(BATCH_JOB, &gres).map(|decision| (decision.lists, decision.excluded_nodes));
        let in_turn = on(Stage::Command { is_srun }, &gres).and_then(|first| {
            let second = on(BATCH_JOB, &first.lists[0])?;
            let lists = if second.lists.is_empty() { first.lists } else { second.lists };
            Ok((lists, [first.excluded_nodes, second.excluded_nodes].concat()))
        });
        prop_assert_eq!(in_turn, alone);
    }
}

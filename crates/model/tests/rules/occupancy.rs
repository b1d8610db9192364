//! Who holds what of each card. The GRES strings have the forms that `scontrol -d show` prints on
//! Slurm 22.05.8, 24.11.5 and 26.05.5. Those that name their versions are copied from its output.

use gpu_mem_model::report::occupancy::{self, CardUse, Holder, State};
use gpu_mem_model::report::snapshot::{Job, Node, Phase, Snapshot};
use proptest::prelude::*;

use crate::seeded;

fn node(name: &str, state: &str, gres: &str, gres_used: &str) -> Node {
    Node {
        name: name.into(),
        state: state.into(),
        gres: gres.into(),
        gres_used: gres_used.into(),
        ..Node::default()
    }
}

fn job(id: u32, nodes: &str, holdings: &[&str]) -> Job {
    Job {
        id,
        user: 1000 + id,
        name: format!("job{id}"),
        phase: Phase::Holding,
        nodes: nodes.into(),
        holdings: holdings.iter().map(|&list| list.into()).collect(),
        ..Job::default()
    }
}

fn public(nodes: Vec<Node>, jobs: Vec<Job>) -> Snapshot {
    Snapshot {
        nodes,
        jobs,
        ..Snapshot::default()
    }
}

fn private(nodes: Vec<Node>, jobs: Vec<Job>) -> Snapshot {
    Snapshot {
        jobs_are_private: true,
        ..public(nodes, jobs)
    }
}

/// A row for each card: `NODE INDEX TYPE STATE SIZE ALLOCATED FREE JOB[=MIB]...`.
fn rows(snapshot: &Snapshot) -> Vec<String> {
    let shown = |value: Option<u64>| value.map_or("?".into(), |value| value.to_string());
    let mut rows = Vec::new();
    for (node, cards) in occupancy::of_cluster(snapshot) {
        for card in cards {
            let mut words = vec![
                node.name.clone(),
                shown(card.index.map(|index| index as u64)),
                card.gpu_type.unwrap_or("-".into()),
                format!("{:?}", card.state),
            ];
            words.extend([card.size_mib, card.allocated_mib, card.free_mib].map(shown));
            words.extend(card.jobs.iter().map(|holder| match holder.mib {
                Some(mib) => format!("{}={mib}", holder.job),
                None => holder.job.to_string(),
            }));
            rows.push(words.join(" "));
        }
    }
    rows
}

const FOUR_EQUAL: &str = "gpu:4(S:0),gpu_mem:4000(S:0)";
const TWO_TYPES: &str = "gpu:t4:1(S:0),gpu:a100:3(S:0),gpu_mem:t4:500(S:0),gpu_mem:a100:6000(S:0)";

#[test]
fn shares_and_whole_gpus_read_the_same_on_every_slurm() {
    let shares_on_22_05 = [
        "gpu_mem:600(IDX:0)",
        "gpu_mem:700(IDX:1)",
        "gpu_mem:300(IDX:0)",
        "gpu_mem:300(IDX:2)",
    ];
    let shares_on_24_11_and_26_05 = [
        "gpu_mem:600(600/1000,0/1000,0/1000,0/1000)",
        "gpu_mem:700(0/1000,700/1000,0/1000,0/1000)",
        "gpu_mem:300(300/1000,0/1000,0/1000,0/1000)",
        "gpu_mem:300(0/1000,0/1000,300/1000,0/1000)",
    ];
    for shares in [shares_on_22_05, shares_on_24_11_and_26_05] {
        let nodes = ["n1", "n2"].map(|name| node(name, "MIXED", FOUR_EQUAL, ""));
        let jobs = vec![
            job(1, "n1", &shares[..1]),
            job(2, "n1", &shares[1..2]),
            job(3, "n[1-2]", &["gpu:2(IDX:2-3)", "gpu:2(IDX:0-1)"]),
            job(4, "n[1-2]", &shares[2..]),
        ];
        assert_eq!(
            rows(&public(nodes.into(), jobs)),
            [
                "n1 0 - Shared 1000 900 100 1=600 4=300",
                "n1 1 - Shared 1000 700 300 2=700",
                "n1 2 - Whole 1000 1000 0 3",
                "n1 3 - Whole 1000 1000 0 3",
                "n2 0 - Whole 1000 1000 0 3",
                "n2 1 - Whole 1000 1000 0 3",
                "n2 2 - Shared 1000 300 700 4=300",
                "n2 3 - Free 1000 0 1000",
            ],
            "{shares:?}"
        );
    }
}

#[test]
fn a_request_with_no_type_has_empty_entries_for_the_types_that_it_did_not_get() {
    let on_22_05 = [
        "gpu_mem:t4:200(IDX:0)",
        "gpu_mem:t4:0(IDX:),gpu_mem:a100:1500(IDX:1)",
    ];
    let on_24_11_and_26_05 = [
        "gpu_mem:t4:200(200/500,0/2000,0/2000,0/2000)",
        "gpu_mem:t4:0(0/500,0/2000,0/2000,0/2000),gpu_mem:a100:1500(0/500,1500/2000,0/2000,0/2000)",
    ];
    for [typed, untyped] in [on_22_05, on_24_11_and_26_05] {
        let jobs = vec![
            job(1, "n1", &[typed]),
            job(2, "n1", &[untyped]),
            job(3, "n1", &["gpu:t4:0(IDX:),gpu:a100:1(IDX:2)"]),
        ];
        assert_eq!(
            rows(&public(vec![node("n1", "MIXED", TWO_TYPES, "")], jobs)),
            [
                "n1 0 t4 Shared 500 200 300 1=200",
                "n1 1 a100 Shared 2000 1500 500 2=1500",
                "n1 2 a100 Whole 2000 2000 0 3",
                "n1 3 a100 Free 2000 0 2000",
            ],
            "{untyped}"
        );
    }
}

#[test]
fn unused_cards_of_several_types_show_a_type_or_a_position() {
    let with_share = |list| {
        let nodes = vec![node("n1", "MIXED", TWO_TYPES, "")];
        rows(&public(nodes, vec![job(1, "n1", &[list])]))
    };
    assert_eq!(
        with_share("gpu_mem:a100:1500(IDX:1)"),
        [
            "n1 ? t4 Free 500 0 500",
            "n1 1 a100 Shared 2000 1500 500 1=1500",
            "n1 ? a100 Free 2000 0 2000",
            "n1 ? a100 Free 2000 0 2000",
        ]
    );
    assert_eq!(
        with_share("gpu_mem:a100:1500(0/500,1500/2000,0/2000,0/2000)"),
        [
            "n1 0 - Free 500 0 500",
            "n1 1 a100 Shared 2000 1500 500 1=1500",
            "n1 2 - Free 2000 0 2000",
            "n1 3 - Free 2000 0 2000",
        ]
    );
}

#[test]
fn sizes_come_from_the_nodes_count() {
    let unused = |gres| rows(&public(vec![node("n1", "IDLE", gres, "")], vec![]));
    assert_eq!(
        unused("gpu:2(S:0),gpu_mem:48K(S:0)"),
        ["n1 0 - Free 24576 0 24576", "n1 1 - Free 24576 0 24576"]
    );
    assert_eq!(
        unused("gpu:a100:2(S:0),gpu_mem:2001(S:0)"),
        ["n1 0 a100 Free 1001 0 1001", "n1 1 a100 Free 1000 0 1000"]
    );
    assert_eq!(
        unused("gpu:t4:1,gpu:a100:1,gpu_mem:2500"),
        ["n1 ? t4 Free ? 0 ?", "n1 ? a100 Free ? 0 ?"]
    );
    assert_eq!(unused("gpu:1,gpu_mem:0"), ["n1 0 - Free ? 0 ?"]);
    assert_eq!(unused("gpu:2(S:0),shard:8(S:0)"), [""; 0]);
}

#[test]
fn unequal_cards_with_no_types_show_as_equal_until_slurm_prints_their_sizes() {
    let with_share = |list| {
        let nodes = vec![node("n1", "MIXED", "gpu:2,gpu_mem:2000", "")];
        rows(&public(nodes, vec![job(1, "n1", &[list])]))
    };
    assert_eq!(
        with_share("gpu_mem:1200(IDX:1)"),
        [
            "n1 0 - Free 1000 0 1000",
            "n1 1 - Shared 1000 1200 0 1=1200"
        ]
    );
    assert_eq!(
        with_share("gpu_mem:1200(0/500,1200/1500)"),
        [
            "n1 0 - Free 500 0 500",
            "n1 1 - Shared 1500 1200 300 1=1200"
        ]
    );
}

#[test]
fn only_the_gpus_and_shares_of_jobs_that_hold_them_count() {
    let ended = Job {
        phase: Phase::Ended,
        ..job(1, "n1", &["gpu_mem:600(IDX:0)"])
    };
    let other_gres = job(2, "n1", &["nic:1(IDX:0),bandwidth(CNT:5),shard:2(2/8)"]);
    // The node was fetched before the job that had its card ended.
    let nodes = vec![node("n1", "MIXED", "gpu:1,gpu_mem:1000", "gpu:1(IDX:0)")];
    assert_eq!(
        rows(&public(nodes, vec![ended, other_gres])),
        ["n1 0 - Free 1000 0 1000"]
    );
}

#[test]
fn with_private_jobs_only_whole_cards_and_idle_nodes_have_figures() {
    let on_22_05_and_24_11 = [
        "gpu:(null):2(IDX:2-3),gpu_mem:(null):2(IDX:0-1)",
        "gpu:(null):0(IDX:N/A),gpu_mem:(null):0(IDX:N/A)",
    ];
    let on_26_05 = [
        "gpu:2(IDX:2-3),gpu_mem:2(IDX:0-1)",
        "gpu:0(IDX:N/A),gpu_mem:0(IDX:N/A)",
    ];
    for [busy, unused] in [on_22_05_and_24_11, on_26_05] {
        let nodes = vec![
            node("n1", "MIXED", FOUR_EQUAL, busy),
            node("n2", "IDLE", "gpu:1(S:0),gpu_mem:1000(S:0)", unused),
        ];
        let own_jobs = vec![job(1, "n1", &["gpu_mem:600(IDX:0)"])];
        assert_eq!(
            rows(&private(nodes, own_jobs)),
            [
                "n1 0 - Shared 1000 ? ? 1=600",
                "n1 1 - Unknown 1000 ? ?",
                "n1 2 - Whole 1000 1000 0",
                "n1 3 - Whole 1000 1000 0",
                "n2 0 - Free 1000 0 1000",
            ],
            "{busy}"
        );
    }
}

#[test]
fn gres_used_gives_each_cards_place_type_size_and_use_whatever_is_hidden() {
    let used = "gpu:a:1(IDX:2),gpu:b:0(IDX:N/A),gpu_mem:a:0(0/500),gpu_mem:b:700(700/900),gpu_mem:a:0(0/400)";
    let nodes = vec![node("n1", "MIXED", "gpu:a:2,gpu:b:1,gpu_mem:1800", used)];
    assert_eq!(
        rows(&private(nodes, vec![job(1, "n1", &["gpu_mem:300(IDX:1)"])])),
        [
            "n1 0 a Free 500 0 500",
            "n1 1 b Shared 900 700 200 1=300",
            "n1 2 a Whole 400 400 0"
        ]
    );
}

#[test]
fn a_hidden_share_that_is_suspended_does_not_leave_its_card_free() {
    let used = "gpu:(null):0(IDX:N/A),gpu_mem:(null):1(IDX:0)";
    let nodes = vec![node("n1", "IDLE", "gpu:1(S:0),gpu_mem:1000(S:0)", used)];
    assert_eq!(rows(&private(nodes, vec![])), ["n1 0 - Unknown 1000 ? ?"]);
}

/// What is on one card.
#[derive(Debug, Clone)]
enum Load {
    /// The card belongs to the node's one whole-GPU job.
    Whole,
    /// A job for each number, which holds that many quarters of the card. The card may be free.
    Quarters(Vec<u64>),
}

/// A node as it really is, with cards of one model.
#[derive(Debug, Clone)]
struct RealNode {
    gpu_type: Option<&'static str>,
    count_has_type: bool,
    card_mib: u64,
    cards: Vec<Load>,
}

fn real_node() -> impl Strategy<Value = RealNode> {
    let quarters: Vec<Vec<u64>> = vec![vec![], vec![1], vec![4], vec![1, 2], vec![2, 1, 1]];
    let load = prop_oneof![
        1 => Just(Load::Whole),
        2 => prop::sample::select(quarters).prop_map(Load::Quarters),
    ];
    (
        prop::sample::select(vec![None, Some("a100"), Some("1g.10gb")]),
        any::<bool>(),
        prop_oneof![400..100_000u64, (1..100u64).prop_map(|gib| gib * 1024)],
        prop::collection::vec(load, 1..12),
    )
        .prop_map(|(gpu_type, count_has_type, card_mib, cards)| RealNode {
            gpu_type,
            count_has_type,
            card_mib,
            cards,
        })
}

/// Positions as Slurm prints them: `0-2,5`.
fn ranges(positions: &[usize]) -> String {
    let runs = positions.chunk_by(|low, high| low + 1 == *high);
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

impl RealNode {
    fn gpu_name(&self) -> String {
        self.gpu_type
            .map_or("gpu".into(), |name| format!("gpu:{name}"))
    }

    fn gpu_mem_name(&self) -> String {
        match self.gpu_type {
            Some(name) if self.count_has_type => format!("gpu_mem:{name}"),
            _ => "gpu_mem".into(),
        }
    }

    fn printed_gres(&self) -> String {
        let cards = self.cards.len() as u64;
        let total = match cards * self.card_mib {
            mib if mib % 1024 == 0 => format!("{}K", mib / 1024),
            mib => mib.to_string(),
        };
        let (gpu, gpu_mem) = (self.gpu_name(), self.gpu_mem_name());
        format!("{gpu}:{cards}(S:0,2),{gpu_mem}:{total}(S:0,2)")
    }

    fn printed_share(&self, position: usize, mib: u64, with_sizes: bool) -> String {
        let detail = if with_sizes {
            let mut pairs = vec![format!("0/{}", self.card_mib); self.cards.len()];
            pairs[position] = format!("{mib}/{}", self.card_mib);
            pairs.join(",")
        } else {
            format!("IDX:{position}")
        };
        format!("{}:{mib}({detail})", self.gpu_mem_name())
    }

    /// Adds the node and its jobs as Slurm would print them, and returns what its cards hold.
    fn add_to(&self, snapshot: &mut Snapshot, with_sizes: bool) -> Vec<CardUse> {
        let name = format!("n{}", snapshot.nodes.len());
        let gres = self.printed_gres();
        snapshot.nodes.push(node(&name, "MIXED", &gres, ""));
        let mut start_job = |list: String, mib| {
            let job = job(snapshot.jobs.len() as u32, &name, &[&list]);
            snapshot.jobs.push(job.clone());
            Holder {
                job: job.id,
                uid: job.user,
                name: job.name,
                mib,
            }
        };

        let whole: Vec<_> = (0..self.cards.len())
            .filter(|&position| matches!(self.cards[position], Load::Whole))
            .collect();
        let list = format!(
            "{}:{}(IDX:{})",
            self.gpu_name(),
            whole.len(),
            ranges(&whole)
        );
        let whole_gpu_job = start_job(list, None);

        let mut cards = Vec::new();
        for (position, load) in self.cards.iter().enumerate() {
            let (mut state, mut free_mib, mut jobs) = (State::Free, self.card_mib, Vec::new());
            match load {
                Load::Whole => {
                    (state, free_mib) = (State::Whole, 0);
                    jobs.push(whole_gpu_job.clone());
                }
                Load::Quarters(shares) => {
                    for mib in shares.iter().map(|quarters| self.card_mib / 4 * quarters) {
                        state = State::Shared;
                        free_mib -= mib;
                        let list = self.printed_share(position, mib, with_sizes);
                        jobs.push(start_job(list, Some(mib)));
                    }
                }
            }
            cards.push(CardUse {
                index: Some(position),
                gpu_type: self.gpu_type.map(String::from),
                state,
                size_mib: Some(self.card_mib),
                allocated_mib: Some(self.card_mib - free_mib),
                free_mib: Some(free_mib),
                takes_no_shares: false,
                jobs,
            });
        }
        cards
    }
}

const ANY_GRES: &str = r"((gpu|gpu_mem|t4|no_consume|IDX:|\(null\)|[:,()/-]|[0-9]{1,3}|[0-9]{19,20}|[KG]|\PC){0,8}|,gpu(_mem)?:[0-9]{1,20}\((IDX:[0-9]|[0-9]{19}/[0-9]{1,19})\)){0,3}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn what_slurm_prints_gives_back_who_holds_what(
        nodes in prop::collection::vec(real_node(), 1..4),
        slurm_prints_sizes: bool,
    ) {
        let mut snapshot = Snapshot::default();
        let expected: Vec<_> = nodes
            .iter()
            .map(|node| node.add_to(&mut snapshot, slurm_prints_sizes))
            .collect();
        let found: Vec<_> = occupancy::of_cluster(&snapshot)
            .into_iter()
            .map(|(_, cards)| cards)
            .collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn garbled_text_about_one_node_changes_no_other(
        gres in ANY_GRES,
        held in ANY_GRES,
        jobs_are_private: bool,
    ) {
        let nodes = vec![
            node("n1", "MIXED", &format!("gpu:2,gpu_mem:900,{gres}"), &held),
            node("n2", "IDLE", "gpu:1,gpu_mem:1000", ""),
        ];
        let jobs = vec![job(1, "n1", &[&held]), job(2, "n1", &[&held])];
        let rows = rows(&Snapshot { nodes, jobs, jobs_are_private, ..Snapshot::default() });
        prop_assert_eq!(rows.last().unwrap(), "n2 0 - Free 1000 0 1000");
    }
}

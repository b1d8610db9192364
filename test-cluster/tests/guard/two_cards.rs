//! A job with a share of each of two cards: 2 GiB of NVML's card 0, and 1 GiB of its card 1.

use gpu_mem_ledger::terms::{CardTerms, Terms};
use gpu_mem_state::ledger::LedgerFile;
use serde_json::json;
use test_cluster::{Client, Ran, Workbench, driver};

use crate::KINDS;

const SHARES_MIB: [u64; 2] = [2048, 1024];

struct Job {
    bench: Workbench,
    terms: Terms,
}

fn uuid(index: usize) -> String {
    format!("GPU-{index:02}000000-0000-0000-0000-000000000000")
}

impl Job {
    /// The node has a third card, which is not the job's. A context takes 300 MiB.
    fn new() -> Self {
        let machine = driver::equal_cards(3, 24576);
        Self::on(machine, [uuid(0), uuid(1)])
    }

    fn on(machine: serde_json::Value, uuids: [String; 2]) -> Self {
        let bench = Workbench::new(driver::with(machine, "context_mib", json!(300)));
        let card = |(position, uuid): (usize, String)| CardTerms {
            uuid: Some(uuid),
            job_mib: SHARES_MIB[position],
            step_mib: SHARES_MIB[position],
            ledger: Some(bench.ledger(&format!("card{position}"), SHARES_MIB[position])),
        };
        let cards = uuids.into_iter().enumerate().map(card).collect();
        let terms = Terms { step: 0, cards };
        Self { bench, terms }
    }

    /// `gpu-client` works on the first card that is `visible`.
    fn client(&self, visible: &str) -> Client {
        let mut command = self.bench.guarded("gpu-client", &self.terms);
        command
            .env("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
            .env("CUDA_VISIBLE_DEVICES", visible);
        Client::start(command.arg("-"))
    }

    fn sh(&self, script: &str) -> Ran {
        let mut shell = self.bench.guarded("bash", &self.terms);
        shell.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID").arg("-c");
        Ran::run(shell, script)
    }
}

#[test]
fn each_card_has_its_own_limit_and_reports_it_as_its_size() {
    let job = Job::new();
    let (mut first, mut second) = (job.client("0,1"), job.client("1,0"));
    assert_eq!(first.ask("alloc:1750 alloc:1700"), "oom ok");
    assert_eq!(second.ask("alloc:726 alloc:700"), "oom ok");
    assert_eq!(first.ask("sizes:0"), "48/2048 2048 48/2048 48/2048");
    assert_eq!(second.ask("sizes:1"), "24/1024 1024 24/1024 24/1024");
    // NVML shows the job's other card as its share too, and the third card as it is.
    assert_eq!(first.ask("sizes:1"), "48/2048 2048 24/1024 24/1024");
    assert_eq!(first.ask("sizes:2"), "48/2048 2048 24576/24576 24576/24576");
    // Each card's limit covers all of the job's processes.
    assert_eq!(job.client("1").ask("tiny"), "oom");
    drop(second);
    assert_eq!(job.client("1").ask("room"), "724");
}

#[test]
fn every_kind_of_memory_is_charged_to_its_own_card() {
    for kind in KINDS {
        let words = format!("{kind}:512 {kind}:256 alloc:214 alloc:212 free free {kind}:704");
        let job = Job::new();
        let mut client = job.client("1,0");
        assert_eq!(client.ask(&words), "ok oom oom ok ok ok ok", "{kind}");
        assert_eq!(job.client("0,1").ask("room"), "1748", "{kind}");
    }
}

#[test]
fn a_call_is_charged_to_the_card_that_it_names_whichever_is_current() {
    let job = Job::new();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/guard/programs/two_cards.c"
    );
    let build = format!("cc -o two_cards {source} $LD_LIBRARY_PATH/libcuda.so.1");
    job.bench.sh(&build).ok();
    let printed = job.sh("CUDA_VISIBLE_DEVICES=0,1 ./two_cards").ok();
    assert_eq!(
        printed.lines().collect::<Vec<_>>(),
        [
            "sizes: 2048 1024",
            "contexts: 0 1748 724",
            "allocate with 1 current: 0 1748 124",
            "free it: 0 1748 724",
            "too much physical memory on 1: 2 1748 724",
            "map memory of both: 0 1148 124",
            "unmap both at once: 0 1748 724",
            "too much from the memory pool of 1: 2 1748 724",
            "less from it: 0 1748 84",
            "free that and wait: 0 1748 724",
            "too large a node on 1: 2 1748 724",
            "launch a smaller one: 0 1748 224",
            "destroy and trim: 0 1748 724",
            "another context on 1: 0 1748 424",
            "allocate in it: 0 1748 224",
            "one context too many on 1: 2 1748 224",
            "destroy the first: 0 1748 724",
        ]
    );
}

#[test]
fn a_refusal_names_its_card_and_is_noted_in_that_cards_ledger() {
    let job = Job::new();
    let ran = job.sh("CUDA_VISIBLE_DEVICES=1 gpu-client alloc:100 alloc:900");
    let said = format!("share of {} is 1024 MiB, of which it uses 400", uuid(1));
    assert!(ran.stderr.contains(&said), "{ran:?}");
    let peak_and_needed = ["card0", "card1"].map(|name| {
        let ledger = LedgerFile::open(&job.bench.path(name)).unwrap().unwrap();
        let figures = ledger.read().figures();
        (figures.peak, figures.needed)
    });
    assert_eq!(peak_and_needed, [(0, 0), (400, 1300)]);
}

#[test]
fn a_step_gets_nothing_of_a_card_that_it_does_not_hold() {
    let mut job = Job::new();
    job.terms.cards[0].step_mib = 0;
    job.terms.cards[1].step_mib = 500;
    assert_eq!(job.client("0").ask("tiny"), "oom");
    assert_eq!(job.client("1").ask("room"), "200");
}

/// NVML does not list the process on the first card, so its context is assumed to take 512 MiB.
#[test]
fn a_card_that_is_not_the_jobs_counts_against_its_first() {
    assert_eq!(
        Job::new().client("2").ask("alloc:1538 alloc:1536"),
        "oom ok"
    );
}

#[test]
fn run_lowers_the_limit_of_each_card() {
    let job = Job::new();
    let room = |card| {
        let run = "sgpumem run --limit 1500 gpu-client room";
        job.sh(&format!("CUDA_VISIBLE_DEVICES={card} {run}")).ok()
    };
    assert_eq!([0, 1].map(room), ["1200", "724"]);
}

#[test]
fn two_slices_of_one_card_have_a_limit_each() {
    let machine = driver::machine([driver::sliced_card(0, 2, "3g.20gb", 19968)]);
    let slices = [1, 2].map(|slice| format!("MIG-000{slice}0000-0000-0000-0000-000000000000"));
    let job = Job::on(machine, slices.clone());
    assert_eq!(
        slices.map(|slice| job.client(&slice).ask("room")),
        ["1748", "724"]
    );
}

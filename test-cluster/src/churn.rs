//! A seeded stream of mixed jobs, judged by what the jobs themselves recorded.

use std::collections::{BTreeMap, BTreeSet};

use crate::Hosts;

/// Notes the job's start, and then each quarter second that it lives. Every note is written while the
/// job holds its cards, so two jobs whose notes overlap in time did hold their cards together.
const JOB_SCRIPT: &str = r#"#!/bin/bash
has="${CUDA_VISIBLE_DEVICES:-none} ${SLURM_GPU_MEM_PER_GPU:-whole}"
note() { echo "$1 $SLURM_JOB_ID $SLURMD_NODENAME $has $asked ${EPOCHREALTIME/./}000" >>churn.log; }
asked="$2 $3"
note start
for ((tick = 0; tick < $1; tick++)); do sleep 0.25; note alive; done"#;

/// What a job asks for, on a node of four cards.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Request {
    pub cards: usize,
    /// On each. `None` for whole GPUs.
    pub mib: Option<u64>,
}

impl Request {
    /// One in five takes whole GPUs. Half of the shares are of two to four cards, if `can_be_several`.
    pub fn random(random: &mut fastrand::Rng, card_mib: u64, can_be_several: bool) -> Self {
        let cards = [1, 1, 1, 2, 3, 4][random.usize(..6)];
        match random.u8(0..5) {
            0 => Self {
                cards: 1 + cards / 4,
                mib: None,
            },
            _ => Self {
                cards: if can_be_several { cards } else { 1 },
                mib: Some(random.u64(100..=card_mib * if cards == 1 { 7 } else { 4 } / 10)),
            },
        }
    }

    pub fn option(self) -> String {
        let share = self
            .mib
            .map_or(String::new(), |mib| format!(",gpu_mem:{mib}"));
        format!("--gres=gpu:{}{share}", self.cards)
    }
}

/// By the cluster's own Slurm, which need not be this machine's.
pub fn has_several_cards(hosts: &impl Hosts) -> bool {
    let version = hosts.admin("sinfo -V | cut -d ' ' -f 2").ok();
    version.as_str() >= "23.11"
}

/// Submits `jobs` jobs for nodes of four cards of `card_mib`. One in fifteen goes to the partition `urgent`, and
/// their time limits differ, so that backfill has work to do.
pub fn submit(hosts: &impl Hosts, seed: u64, jobs: usize, card_mib: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut script = format!("set -e; cat >churn-{seed}.sh <<'END'\n{JOB_SCRIPT}\nEND\n");
    let can_be_several = has_several_cards(hosts);
    for _ in 0..jobs {
        let request = Request::random(&mut random, card_mib, can_be_several);
        let (option, cards) = (request.option(), request.cards);
        let mib = request
            .mib
            .map_or("whole".to_owned(), |mib| mib.to_string());
        let partition = if random.u8(..15) == 0 {
            "urgent"
        } else {
            "all"
        };
        let (ticks, minutes) = (random.u8(1..=4), random.u8(1..=10));
        // `sbatch` is tried again, as some scenarios stop the controller meanwhile.
        script += &format!(
            "until sbatch -Q -p {partition} -t {minutes} -o /dev/null {option} churn-{seed}.sh {ticks} {cards} {mib}; \
             do sleep 0.2; done\n"
        );
    }
    hosts.user(&script).ok();
}

/// One job's time on one card.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stay {
    pub job: String,
    pub node: String,
    pub card: String,
    /// `None` for a whole GPU.
    pub mib: Option<u64>,
    /// In nanoseconds since 1970.
    pub from: u128,
    /// When it was last known to be alive.
    pub until: u128,
}

/// Waits until the queue is empty, and reads the jobs' notes. A job has a stay for each card and each run.
pub fn stays(hosts: &impl Hosts) -> Vec<Stay> {
    hosts.wait_for_empty_queue();
    let mut stays: Vec<Stay> = Vec::new();
    for line in hosts.admin("cat churn.log").ok().lines() {
        let [event, job, node, cards, mib, asked_cards, asked_mib, time] =
            line.split(' ').collect::<Vec<_>>()[..]
        else {
            panic!("bad record: {line}");
        };
        let time = time.parse().unwrap();
        let cards: BTreeSet<_> = cards
            .split(',')
            .filter(|card| card.parse::<u32>().is_ok())
            .collect();
        assert!(
            cards.len().to_string() == asked_cards && mib == asked_mib,
            "a job did not get what it asked for: {line}"
        );
        for card in cards {
            if event == "start" {
                stays.push(Stay {
                    job: job.to_owned(),
                    node: node.to_owned(),
                    card: card.to_owned(),
                    mib: mib.parse().ok(),
                    from: time,
                    until: time,
                });
            } else {
                let stay = stays
                    .iter_mut()
                    .rfind(|stay| stay.job == job && stay.node == node && stay.card == card);
                stay.expect("a start comes first").until = time;
            }
        }
    }
    stays
}

#[derive(Debug, Default)]
pub struct Peaks {
    /// The most MiB held at once on each node and card, a whole GPU counting as all of it.
    pub mib: BTreeMap<(String, String), u64>,
    /// The most jobs that any card had at once.
    pub jobs_on_one_card: usize,
}

/// A card's use rises only when a job starts, so only those moments are looked at.
pub fn peaks(stays: &[Stay], card_mib: u64) -> Peaks {
    let mut peaks = Peaks::default();
    for stay in stays {
        let together: Vec<_> = (stays.iter())
            .filter(|other| (&other.node, &other.card) == (&stay.node, &stay.card))
            .filter(|other| (other.from..=other.until).contains(&stay.from))
            .map(|other| other.mib.unwrap_or(card_mib))
            .collect();
        let peak = peaks
            .mib
            .entry((stay.node.clone(), stay.card.clone()))
            .or_default();
        *peak = together.iter().sum::<u64>().max(*peak);
        peaks.jobs_on_one_card = peaks.jobs_on_one_card.max(together.len());
    }
    peaks
}

/// Asserts that every card was used and none was overbooked. Then fills every card, with shares and
/// with whole-GPU jobs, to show that Slurm has lost count of nothing.
#[track_caller]
pub fn verify(hosts: &impl Hosts, stays: &[Stay], cards: usize, card_mib: u64) {
    let peaks = peaks(stays, card_mib);
    assert!(
        peaks.mib.values().all(|&mib| mib <= card_mib),
        "overbooked: {peaks:?}"
    );
    assert!(
        peaks.mib.len() == cards && peaks.jobs_on_one_card > 1,
        "too little sharing: {peaks:?}"
    );
    for gres in [format!("gpu_mem:{card_mib}"), "gpu:1".to_owned()] {
        let fillers: Vec<_> = (0..cards)
            .map(|_| hosts.submit(&format!("--gres={gres}")))
            .collect();
        for job in &fillers {
            job.runs();
        }
        fillers.iter().for_each(|job| job.finish());
    }
}

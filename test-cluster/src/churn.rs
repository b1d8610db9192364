//! A seeded stream of mixed jobs, judged by what the jobs themselves recorded.

use std::collections::BTreeMap;

use crate::Hosts;

/// Notes the job's start, and then each quarter second that it lives. Every note is written while the
/// job holds its card, so two jobs whose notes overlap in time did hold their cards together.
const JOB_SCRIPT: &str = r#"#!/bin/bash
note() { echo "$1 $SLURM_JOB_ID $SLURMD_NODENAME ${CUDA_VISIBLE_DEVICES:-none} ${SLURM_GPU_MEM_ON_NODE:-whole} $(date +%s%N)" >>churn.log; }
note start
for ((tick = 0; tick < $1; tick++)); do sleep 0.25; note alive; done"#;

/// Submits `jobs` jobs for cards of `card_mib`: one in five takes a whole GPU, the rest a share.
pub fn submit(hosts: &impl Hosts, seed: u64, jobs: usize, card_mib: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut script = format!("set -e; cat >churn-{seed}.sh <<'END'\n{JOB_SCRIPT}\nEND\n");
    for _ in 0..jobs {
        let gres = match random.u8(0..5) {
            0 => "gpu:1".to_owned(),
            _ => format!("gpu_mem:{}", random.u64(100..=card_mib * 7 / 10)),
        };
        let ticks = random.u8(1..=6);
        // `sbatch` is tried again, as some scenarios stop the controller meanwhile.
        script += &format!(
            "until sbatch -Q -t 1 -o /dev/null --gres={gres} churn-{seed}.sh {ticks}; do sleep 0.2; done\n"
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

/// Waits until the queue is empty, and reads the jobs' notes. A requeued job has a stay for each run.
pub fn stays(hosts: &impl Hosts) -> Vec<Stay> {
    hosts.wait_for_empty_queue();
    let mut stays: Vec<Stay> = Vec::new();
    for line in hosts.admin("cat churn.log").ok().lines() {
        let [event, job, node, card, mib, time] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("bad record: {line}");
        };
        let time = time.parse().unwrap();
        if event == "start" {
            assert!(
                card.parse::<u32>().is_ok(),
                "a job had no single card: {line}"
            );
            let (job, node, card) = (job.to_owned(), node.to_owned(), card.to_owned());
            stays.push(Stay {
                job,
                node,
                card,
                mib: mib.parse().ok(),
                from: time,
                until: time,
            });
        } else {
            let stay = stays
                .iter_mut()
                .rfind(|stay| stay.job == job && stay.node == node);
            stay.expect("a start comes first").until = time;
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

//! Prometheus metrics, for node_exporter's textfile collector.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::time::UNIX_EPOCH;

use gpu_mem_state::grant::Grant;
use gpu_mem_state::heartbeat::Heartbeat;
use gpu_mem_state::records::Loaded;

use crate::holdings::{Listed, holdings, processes_of};
use crate::names::JobNames;
use crate::whole_gpus::MeasuredJob;

/// What the metrics are made from.
pub struct NodeState<'a> {
    pub loaded: &'a Loaded,
    pub grants: &'a [Grant],
    pub measured: &'a [MeasuredJob],
    pub names: &'a dyn Fn(u32) -> JobNames,
    /// `None` if NVML was not asked, or no card answered.
    pub listed: Option<&'a [Listed]>,
    pub counters: Counters,
    pub heartbeat: &'a Heartbeat,
}

/// Since the watchdog started.
#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub jobs_stopped: u64,
    pub processes_ended: u64,
    pub driver_failures: u64,
    pub caps_confirmed: u64,
    pub cap_faults: u64,
}

/// A metric's samples, each with its labels.
type Samples = Vec<(String, u64)>;

/// As a label's value. One line that node_exporter cannot parse makes it drop the whole file.
fn escaped(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('"', r#"\""#)
        .replace('\n', r"\n")
}

impl NodeState<'_> {
    /// The labels, UUID and pool in MiB of each card that NVML has named.
    fn cards(&self) -> impl Iterator<Item = (String, &str, u64)> {
        let cards = self.loaded.table.cards.iter().zip(&self.loaded.pools);
        cards.enumerate().filter_map(|(index, (card, &pool_mib))| {
            let uuid = card.uuid.as_deref()?;
            Some((format!("gpu=\"{index}\",uuid=\"{uuid}\""), uuid, pool_mib))
        })
    }

    fn allocated_on(&self, uuid: &str) -> u64 {
        let shares = self.grants.iter().flat_map(|grant| &grant.cards);
        let on_card = shares.filter(|share| share.uuid.as_deref() == Some(uuid));
        on_card.map(|share| share.bytes()).sum()
    }

    fn used_on(&self, uuid: &str) -> Option<u64> {
        let on_card = self.listed?.iter().filter(|one| one.process.uuid == uuid);
        Some(on_card.map(|one| one.process.bytes).sum())
    }

    fn write_cards(&self, text: &mut String) {
        let [mut size, mut allocated, mut used]: [Samples; 3] = Default::default();
        for (labels, uuid, pool_mib) in self.cards() {
            size.push((labels.clone(), pool_mib << 20));
            allocated.push((labels.clone(), self.allocated_on(uuid)));
            used.extend(self.used_on(uuid).map(|bytes| (labels, bytes)));
        }
        write_metric(text, "card_size_bytes", "The card's pool.", size);
        let help = "The shares of jobs that have a step on the card.";
        write_metric(text, "card_allocated_bytes", help, allocated);
        let help = "What all processes hold on the card.";
        write_metric(text, "card_used_bytes", help, used);
    }

    fn job_labels(&self, grant: &Grant, card: Option<&str>) -> String {
        let (job, uid) = (grant.job, grant.user);
        let card = card.map_or(String::new(), |labels| format!("{labels},"));
        let JobNames { user, account } = (self.names)(job);
        let [user, account] = [user, account].map(|name| escaped(&name.unwrap_or_default()));
        format!(r#"job_id="{job}",uid="{uid}",{card}user="{user}",account="{account}""#)
    }

    /// `None` for a card that the node's table does not name.
    fn job_card_labels(&self, grant: &Grant, uuid: Option<&str>) -> Option<String> {
        let (card, ..) = self.cards().find(|card| Some(card.1) == uuid)?;
        Some(self.job_labels(grant, Some(&card)))
    }

    fn write_whole_gpus(&self, text: &mut String) {
        let [mut size, mut used]: [Samples; 2] = Default::default();
        for job in self.measured {
            for (card, bytes) in job.grant.cards.iter().zip(&job.used) {
                if let Some(labels) = self.job_card_labels(&job.grant, card.uuid.as_deref()) {
                    size.push((labels.clone(), card.bytes()));
                    used.extend(bytes.map(|bytes| (labels, bytes)));
                }
            }
        }
        let help = "The pool of a card that a measured job has whole.";
        write_metric(text, "whole_gpu_size_bytes", help, size);
        let help = "What that job's processes hold on the card.";
        write_metric(text, "whole_gpu_used_bytes", help, used);
    }

    fn write_jobs(&self, text: &mut String) {
        let listed = self.listed.unwrap_or_default();
        let [mut share, mut used, mut card_share, mut card_used]: [Samples; 4] = Default::default();
        for grant in self.grants {
            let job = self.job_labels(grant, None);
            share.push((job.clone(), grant.total_mib() << 20));
            let bytes = processes_of(grant.job, listed).map(|process| process.bytes);
            used.push((job, bytes.sum()));
            for held in holdings(grant, listed) {
                if let Some(labels) = self.job_card_labels(grant, held.uuid) {
                    card_share.push((labels.clone(), held.share));
                    card_used.push((labels, held.used));
                }
            }
        }
        // A use of 0 would look like an idle job.
        if self.listed.is_none() {
            used.clear();
            card_used.clear();
        }
        write_metric(
            text,
            "job_share_bytes",
            "The job's share on this node.",
            share,
        );
        write_metric(
            text,
            "job_used_bytes",
            "What the job's processes hold.",
            used,
        );
        let help = "The job's share of the card.";
        write_metric(text, "job_card_share_bytes", help, card_share);
        let help = "What the job's processes hold on the card.";
        write_metric(text, "job_card_used_bytes", help, card_used);
    }

    fn write_watchdog(&self, text: &mut String) {
        let mut write =
            |name, help, value| write_metric(text, name, help, vec![(String::new(), value)]);
        let (counters, heartbeat) = (self.counters, self.heartbeat);
        let help = "Jobs cancelled for passing their share.";
        write("jobs_stopped_total", help, counters.jobs_stopped);
        let help = "Processes ended in place of their job.";
        write("processes_ended_total", help, counters.processes_ended);
        let help = "Rounds in which the GPU driver failed or hung.";
        write("driver_failures_total", help, counters.driver_failures);
        let help = "Kernel caps that were seen to count their job's memory.";
        write("caps_confirmed_total", help, counters.caps_confirmed);
        let help = "Kernel caps that were not set, or were accepted and not applied.";
        write("cap_faults_total", help, counters.cap_faults);
        let help = "1 if the watchdog's last round saw all that it needed to.";
        write("watchdog_healthy", help, heartbeat.trouble.is_none().into());
        let time = heartbeat.at.duration_since(UNIX_EPOCH).unwrap_or_default();
        let help = "The time of the watchdog's last whole round.";
        write("watchdog_heartbeat_timestamp_seconds", help, time.as_secs());
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        self.write_cards(&mut text);
        self.write_jobs(&mut text);
        self.write_whole_gpus(&mut text);
        self.write_watchdog(&mut text);
        text
    }
}

/// By Prometheus's convention, a name that ends in `_total` is a counter.
fn write_metric(text: &mut String, name: &str, help: &str, samples: Samples) {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    let name = format!("slurm_gpu_mem_{name}");
    let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
    for (labels, value) in samples {
        let _ = match labels.as_str() {
            "" => writeln!(text, "{name} {value}"),
            _ => writeln!(text, "{name}{{{labels}}} {value}"),
        };
    }
}

/// The collector must never see half a file. Its folder may be another user's, so the draft is made
/// anew, and a link that was left in its place is not followed.
pub fn publish(file: &str, text: &str) -> io::Result<()> {
    let draft = format!("{file}.new");
    let _ = fs::remove_file(&draft);
    File::create_new(&draft)?.write_all(text.as_bytes())?;
    fs::rename(draft, file)
}

#[cfg(test)]
mod tests {
    use gpu_mem_model::node::cards::Card;

    use super::*;
    use crate::examples::{grant, in_job};

    /// Each sample without the prefix and the quotes, and with its value in MiB.
    fn samples(listed: Option<&[Listed]>) -> Vec<String> {
        let mut loaded = Loaded::default();
        for uuid in ["A", "B"] {
            loaded.pools.push(8000);
            loaded.table.cards.push(Card {
                uuid: Some(uuid.to_owned()),
                ..Card::default()
            });
        }
        let state = NodeState {
            loaded: &loaded,
            grants: &[
                grant(7, &[("A", 2000), ("B", 1000)]),
                grant(8, &[("B", 500)]),
            ],
            measured: &[MeasuredJob {
                grant: grant(9, &[("A", 8000), ("B", 8000)]),
                used: vec![Some(700 << 20), None],
            }],
            names: &|job| JobNames {
                user: Some("bin".into()),
                account: Some(if job == 8 { "a\"}\\\nb" } else { "lab" }.into()),
            },
            listed,
            counters: Counters::default(),
            heartbeat: &Heartbeat {
                at: UNIX_EPOCH,
                trouble: None,
            },
        };
        let sample = |line: &str| {
            let (name, bytes) = line.strip_prefix("slurm_gpu_mem_")?.split_once(' ')?;
            let mib = bytes.parse::<u64>().unwrap() >> 20;
            Some(format!("{} {mib}", name.replace('"', "")))
        };
        state.to_text().lines().filter_map(sample).collect()
    }

    #[test]
    fn a_job_on_two_cards_counts_on_each_and_in_total() {
        let samples = samples(Some(&[
            in_job(7, "A", 300),
            in_job(7, "B", 40),
            in_job(8, "B", 5),
        ]));
        for expected in [
            "card_size_bytes{gpu=1,uuid=B} 8000",
            "card_allocated_bytes{gpu=0,uuid=A} 2000",
            "card_allocated_bytes{gpu=1,uuid=B} 1500",
            "card_used_bytes{gpu=1,uuid=B} 45",
            "job_share_bytes{job_id=7,uid=2,user=bin,account=lab} 3000",
            "job_used_bytes{job_id=7,uid=2,user=bin,account=lab} 340",
            "job_card_share_bytes{job_id=7,uid=2,gpu=1,uuid=B,user=bin,account=lab} 1000",
            "job_card_used_bytes{job_id=7,uid=2,gpu=0,uuid=A,user=bin,account=lab} 300",
            "job_card_used_bytes{job_id=7,uid=2,gpu=1,uuid=B,user=bin,account=lab} 40",
            r"job_share_bytes{job_id=8,uid=2,user=bin,account=a\}\\\nb} 500",
            "whole_gpu_size_bytes{job_id=9,uid=2,gpu=1,uuid=B,user=bin,account=lab} 8000",
            "whole_gpu_used_bytes{job_id=9,uid=2,gpu=0,uuid=A,user=bin,account=lab} 700",
        ] {
            assert!(
                samples.contains(&expected.to_owned()),
                "{expected}: {samples:#?}"
            );
        }
    }

    #[test]
    fn use_is_left_out_where_nvml_gave_no_answer() {
        let count = |listed, name| {
            let samples = samples(listed);
            samples.iter().filter(|one| one.starts_with(name)).count()
        };
        for name in ["card_used", "job_used", "job_card_used"] {
            assert!(
                count(Some(&[]), name) > 0 && count(None, name) == 0,
                "{name}"
            );
        }
        assert_eq!(count(Some(&[]), "whole_gpu_used"), 1);
    }
}

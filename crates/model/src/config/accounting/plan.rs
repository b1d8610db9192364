//! What `sgpumem limits` proposes: the lines for slurm.conf, and the commands for `sacctmgr`.

use std::collections::BTreeSet;

use super::billing::{self, Rebilling};
use super::cards::{self, CardKind};
use super::counterparts::{self, Counts};
use super::database::{Database, Owner, Record, is_inherited};
use super::tres;
use crate::GPU_MEM;
use crate::config::edit::{self, Edit};
use crate::config::editor::Editor;
use crate::config::nodes::{NodeIndex, SlurmFiles};
use crate::config::partitions::Partition;
use crate::placement::rules::Rules;
use crate::syntax::{has_item, items};

const TRACKED: &str = "AccountingStorageTRES";

/// A partition that takes shares.
pub(super) struct SharingPartition<'a> {
    pub partition: Partition<'a>,
    pub cards: BTreeSet<CardKind>,
    ignores_gpu_limits: bool,
}

/// Where a site's shares can run.
pub struct Sharing<'a> {
    files: &'a SlurmFiles,
    pub(super) partitions: Vec<SharingPartition<'a>>,
}

/// The counts that one limit of one owner should have.
pub(super) struct Correction {
    pub limit: &'static str,
    pub missing: Counts,
    pub without_suffix: Counts,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub slurm_conf: Vec<Edit>,
    /// For a shell, once slurmctld has started with those edits.
    pub commands: Vec<String>,
    pub notes: Vec<String>,
}

/// Such as `GrpTRES=gres/gpu_mem=8192`.
pub(super) fn setting<'a>(
    limit: &str,
    counts: impl IntoIterator<Item = (&'a Option<String>, &'a u64)>,
) -> String {
    let entry = |(gpu_type, count): (&Option<String>, _)| {
        format!("{}={count}", tres::name(GPU_MEM, gpu_type.as_deref()))
    };
    format!(
        "{limit}={}",
        Vec::from_iter(counts.into_iter().map(entry)).join(",")
    )
}

impl<'a> Sharing<'a> {
    /// `dynamic_nodes` has the partitions and the `Gres=` of each node that is in no file.
    pub fn new(
        files: &'a SlurmFiles,
        index: &NodeIndex<'a>,
        dynamic_nodes: &[(String, String)],
        rules: &Rules,
    ) -> Self {
        let mut partitions = Vec::new();
        for partition in Partition::all(&files.slurm, index) {
            let name = partition.name();
            let dynamic = dynamic_nodes
                .iter()
                .filter(|(list, _)| items(list).any(|own| own == name));
            let dynamic = dynamic.map(|(_, gres)| gres.as_str());
            let cards = cards::kinds(partition.gres_values.iter().copied().chain(dynamic));
            if !cards.is_empty() {
                partitions.push(SharingPartition {
                    ignores_gpu_limits: rules.of_partition(Some(name)).ignores_gpu_limits(),
                    partition,
                    cards,
                });
            }
        }
        Self { files, partitions }
    }

    pub fn is_nowhere(&self) -> bool {
        self.partitions.is_empty()
    }

    /// The partitions in which an owner's limits meet shares.
    pub(super) fn reach(&self, owner: &Owner, database: &Database) -> Vec<&SharingPartition<'a>> {
        let those = |is_wanted: &dyn Fn(&Partition) -> bool| -> Vec<_> {
            let all = self.partitions.iter();
            all.filter(|sharing| is_wanted(&sharing.partition))
                .collect()
        };
        match owner {
            Owner::User {
                partition: Some(name),
                ..
            } => those(&|partition| partition.name().eq_ignore_ascii_case(name)),
            Owner::Qos(name) if !database.granted_qos.contains(name) => {
                let own = those(&|partition| {
                    partition
                        .get("QOS")
                        .is_some_and(|qos| qos.eq_ignore_ascii_case(name))
                });
                // Unless QOS are enforced, a job may name any.
                if own.is_empty() {
                    those(&|_| true)
                } else {
                    own
                }
            }
            _ => those(&|_| true),
        }
    }

    pub(super) fn corrections(&self, record: &Record, database: &Database) -> Vec<Correction> {
        if record.limits.is_empty() {
            return Vec::new();
        }
        let (mut all_cards, mut limited_cards) = (BTreeSet::new(), BTreeSet::new());
        for sharing in self.reach(&record.owner, database) {
            all_cards.extend(sharing.cards.iter().cloned());
            if !sharing.ignores_gpu_limits {
                limited_cards.extend(sharing.cards.iter().cloned());
            }
        }
        let corrections = record.limits.iter().map(|(name, own)| Correction {
            limit: name,
            missing: counterparts::missing(
                &database.with_inherited(record, name, own),
                &limited_cards,
            ),
            without_suffix: counterparts::without_suffix(name, own, &all_cards),
        });
        corrections
            .filter(|correction| {
                !correction.missing.is_empty() || !correction.without_suffix.is_empty()
            })
            .collect()
    }

    pub(super) fn rebillings(&self) -> impl Iterator<Item = (&Partition<'a>, Rebilling)> {
        let takes_largest = self.files.slurm.lists("PriorityFlags", "MAX_TRES");
        self.partitions.iter().filter_map(move |sharing| {
            let weights = sharing.partition.get("TRESBillingWeights")?;
            Some((
                &sharing.partition,
                billing::rebill(weights, &sharing.cards, takes_largest)?,
            ))
        })
    }
}

pub fn plan(sharing: &Sharing, database: &Database) -> Plan {
    let (slurm_conf, mut editor) = (&sharing.files.slurm, Editor::default());
    let mut needed = BTreeSet::from([tres::name(GPU_MEM, None)]);
    let (mut changes, mut uncounted_types) = (Vec::new(), BTreeSet::new());
    let cards = || sharing.partitions.iter().flat_map(|sharing| &sharing.cards);
    let untyped: BTreeSet<_> = cards()
        .filter(|card| !card.has_typed_count)
        .filter_map(|card| card.gpu_type.as_ref())
        .collect();

    let mut passes_down = false;
    for record in &database.records {
        let mut settings = Vec::new();
        for correction in sharing.corrections(record, database) {
            let counts = || correction.missing.iter().chain(&correction.without_suffix);
            needed.extend(counts().map(|(gpu_type, _)| tres::name(GPU_MEM, gpu_type.as_deref())));
            passes_down |=
                matches!(record.owner, Owner::Account(_)) && is_inherited(correction.limit);
            settings.push(setting(correction.limit, counts()));
        }
        if !settings.is_empty() {
            changes.push((&record.owner, settings));
            let limited = record.limits.iter().flat_map(|(_, limit)| &limit.gpus);
            let limited = limited.filter_map(|(gpu_type, _)| gpu_type.clone());
            uncounted_types.extend(limited.filter(|name| untyped.contains(name)));
        }
    }
    let mut commands = database.commands(&changes);
    // slurmdbd 24.11 tells a running controller of an account's new limit for its children, but not for theirs.
    if passes_down {
        commands.push("scontrol reconfigure".to_owned());
    }
    for (partition, rebilling) in sharing.rebillings() {
        editor
            .line(partition.line)
            .set("TRESBillingWeights", Some(&rebilling.weights));
        needed.extend(rebilling.added);
        uncounted_types.extend(rebilling.uncounted_types);
    }
    let tracked = slurm_conf.value(TRACKED).unwrap_or_default();
    needed.retain(|name| !has_item(tracked, name));
    if !needed.is_empty() {
        let all: Vec<_> = items(tracked)
            .chain(needed.iter().map(String::as_str))
            .collect();
        editor.set_setting(slurm_conf, TRACKED, &all.join(","));
    }
    Plan {
        slurm_conf: edit::differences(slurm_conf, &editor.finish(sharing.files).slurm),
        commands,
        notes: uncounted_types
            .iter()
            .map(|name| type_is_not_counted(name))
            .collect(),
    }
}

fn type_is_not_counted(name: &str) -> String {
    format!(
        "Slurm cannot limit or bill shares of {name} on their own while a node's gpu_mem count has no type, so what follows \
         is for all types together. To tell them apart, first write gpu_mem:{name}:MIB in the Gres= of those nodes."
    )
}

//! The variables that tell a job which card it has, and how much of it.

use crate::cards::CardTable;

pub const SHARE_VARIABLE: &str = "SLURM_GPU_MEM_ON_NODE";
const CUDA_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

pub type Variables = Vec<(&'static str, String)>;

/// Whose environment is being set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Job,
    Step,
    PrologOrEpilog,
}

impl Target {
    /// Where Slurm's `gres/gpu` lists the allocated positions.
    pub fn positions_variable(self) -> &'static str {
        match self {
            Self::Job | Self::PrologOrEpilog => "SLURM_JOB_GPUS",
            Self::Step => "SLURM_STEP_GPUS",
        }
    }
}

/// The cards that a job, step or task is to use.
#[derive(Debug, Clone, Copy)]
pub struct Selection<'a> {
    /// Positions in the card table, rising.
    pub allocated: &'a [usize],
    /// The part that a task is bound to, in the numbering that `confined` implies.
    pub bound: Option<&'a [usize]>,
    /// Whether cgroups hide every other card, so that libraries count ours from 0.
    pub confined: bool,
}

/// A selected card's position in the table, and its index as Slurm gives it to libraries.
#[derive(Clone, Copy)]
struct Selected {
    position: usize,
    index: usize,
}

impl Selection<'_> {
    fn cards(&self) -> Vec<Selected> {
        let numbered = self.allocated.iter().enumerate();
        numbered
            .map(|(local, &position)| Selected {
                position,
                index: if self.confined { local } else { position },
            })
            .filter(|card| self.bound.is_none_or(|bound| bound.contains(&card.index)))
            .collect()
    }
}

fn join<T: ToString>(values: impl IntoIterator<Item = T>) -> String {
    let values: Vec<_> = values.into_iter().map(|value| value.to_string()).collect();
    values.join(",")
}

/// CUDA's variables alone: all that a whole-GPU job needs beyond what `gres/gpu` has set.
pub fn for_cuda(table: &CardTable, selection: Selection) -> Variables {
    let names: Option<Vec<String>> = (selection.cards().iter())
        .map(|selected| {
            let card = table.cards.get(selected.position)?;
            Some(match table.uuid_of(card) {
                Some(uuid) => uuid.to_owned(),
                None if selection.confined => selected.index.to_string(),
                None => card.number.to_string(),
            })
        })
        .collect();
    match names.filter(|names| !names.is_empty()) {
        // With the variable unset a job would see every card; a name that is none shows it none.
        None => vec![(CUDA_DEVICES, "NoDevFiles".to_owned())],
        Some(_) if !table.vendors.nvidia => Vec::new(),
        Some(names) => vec![
            (CUDA_DEVICES, names.join(",")),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
        ],
    }
}

/// Everything that a holder of a share sees.
pub fn for_share(table: &CardTable, target: Target, selection: Selection, mib: u64) -> Variables {
    let cards = selection.cards();
    let mut variables = for_cuda(table, selection);
    variables.push((SHARE_VARIABLE, mib.to_string()));
    variables.push((
        target.positions_variable(),
        join(cards.iter().map(|card| card.position)),
    ));
    if target != Target::PrologOrEpilog {
        variables.push(("SLURM_GPUS_ON_NODE", selection.allocated.len().to_string()));
    }
    let others = join(cards.iter().map(|selected| {
        let card = table.cards.get(selected.position);
        let uuid = card.and_then(|card| table.uuid_of(card));
        uuid.map_or_else(|| selected.index.to_string(), String::from)
    }));
    for (wanted, name) in [
        (table.vendors.amd, "ROCR_VISIBLE_DEVICES"),
        (table.vendors.intel, "ZE_AFFINITY_MASK"),
        (table.vendors.opencl, "GPU_DEVICE_ORDINAL"),
    ] {
        if wanted {
            variables.push((name, others.clone()));
        }
    }
    variables
}

/// Reads the value of [`Target::positions_variable`].
pub fn parse_positions(list: &str) -> Option<Vec<usize>> {
    list.split(',')
        .map(|position| position.parse().ok())
        .collect()
}

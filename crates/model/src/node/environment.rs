//! The variables that tell a job which card it has, and how much of it.

use crate::node::cards::CardTable;

pub const SHARE_VARIABLE: &str = match gpu_mem_ledger::SHARE_VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};
const CUDA_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
const GPU_COUNT: &str = "SLURM_GPUS_ON_NODE";

pub type Variables = Vec<(&'static str, String)>;

/// Whose environment is being set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Job,
    Step,
    PrologOrEpilog,
}

impl Target {
    /// Where `gres/gpu` lists the allocated positions.
    pub fn positions_variable(self) -> &'static str {
        match self {
            Self::Job | Self::PrologOrEpilog => "SLURM_JOB_GPUS",
            Self::Step => "SLURM_STEP_GPUS",
        }
    }
}

/// The cards that a job, step or task is to use.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    /// Positions in the card table, rising.
    pub positions: Vec<usize>,
    /// With cgroups, the cards that can be opened, which libraries count from 0.
    pub visible: Option<Vec<usize>>,
    /// The number of cards that the whole step has on the node.
    pub on_node: usize,
}

impl Selection {
    pub fn new(positions: Vec<usize>, confined: bool) -> Self {
        Self {
            visible: confined.then(|| positions.clone()),
            on_node: positions.len(),
            positions,
        }
    }

    /// The part of a step's cards that a task is bound to. Slurm gives `bound` as positions, or
    /// as ranks among the step's cards. `openable` is what the task's cgroup allows.
    pub fn for_task(
        &self,
        bound: &[usize],
        as_ranks: bool,
        openable: impl Fn(usize) -> bool,
    ) -> Self {
        let visible: Option<Vec<_>> = (self.visible.as_ref()).map(|cards| {
            cards
                .iter()
                .copied()
                .filter(|&card| openable(card))
                .collect()
        });
        let ranked = self.positions.iter().copied().enumerate();
        let chosen = ranked
            .filter(|(rank, position)| bound.contains(if as_ranks { rank } else { position }));
        let chosen: Vec<_> = chosen.map(|(_, position)| position).collect();
        // Where Slurm confines each task, it only says how many cards the task has.
        let positions = visible
            .clone()
            .filter(|cards| cards.len() == chosen.len())
            .unwrap_or(chosen);
        Self {
            positions,
            visible,
            on_node: self.on_node,
        }
    }

    /// What a library calls each card, given what it would be called were all of them visible.
    fn names(&self, table: &CardTable, number: impl Fn(usize) -> usize) -> Option<String> {
        let names = self.positions.iter().map(|&position| {
            Some(
                match (table.uuid_of(table.cards.get(position)?), &self.visible) {
                    (Some(uuid), _) => uuid.to_owned(),
                    (None, None) => number(position).to_string(),
                    (None, Some(visible)) => visible
                        .iter()
                        .filter(|&&other| number(other) < number(position))
                        .count()
                        .to_string(),
                },
            )
        });
        Some(names.collect::<Option<Vec<_>>>()?.join(",")).filter(|names| !names.is_empty())
    }
}

/// CUDA's variables alone: all that a whole-GPU job needs beyond what Slurm's `gres/gpu` has set.
pub fn for_cuda(table: &CardTable, selection: &Selection) -> Variables {
    let number = |position: usize| {
        table
            .cards
            .get(position)
            .map_or(usize::MAX, |card| card.number as usize)
    };
    match selection.names(table, number) {
        // With the variable unset a job would see every card; a name that is none shows it none.
        None => vec![(CUDA_DEVICES, "NoDevFiles".to_owned())],
        Some(_) if !table.vendors.nvidia => Vec::new(),
        Some(names) => vec![
            (CUDA_DEVICES, names),
            ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".to_owned()),
        ],
    }
}

fn other_vendors(table: &CardTable) -> impl Iterator<Item = &'static str> + use<> {
    let vendors = table.vendors;
    [
        (vendors.amd, "ROCR_VISIBLE_DEVICES"),
        (vendors.intel, "ZE_AFFINITY_MASK"),
        (vendors.opencl, "GPU_DEVICE_ORDINAL"),
    ]
    .into_iter()
    .filter_map(|(wanted, name)| wanted.then_some(name))
}

/// Everything that a holder of cards, or of a share of one, is told about them.
pub fn for_cards(table: &CardTable, target: Target, selection: &Selection) -> Variables {
    let mut variables = for_cuda(table, selection);
    let positions: Vec<_> = selection.positions.iter().map(usize::to_string).collect();
    variables.push((target.positions_variable(), positions.join(",")));
    if target != Target::PrologOrEpilog {
        variables.push((GPU_COUNT, selection.on_node.to_string()));
    }
    if let Some(names) = selection.names(table, |position| position) {
        variables.extend(other_vendors(table).map(|name| (name, names.clone())));
    }
    variables
}

/// What must not reach a job or step that has no GPU.
pub fn cleared_without_cards(
    table: &CardTable,
    target: Target,
) -> impl Iterator<Item = &'static str> + use<> {
    let cuda = table.vendors.nvidia.then_some(CUDA_DEVICES);
    [GPU_COUNT, target.positions_variable()]
        .into_iter()
        .chain(cuda)
        .chain(other_vendors(table))
}

/// Reads the value of [`Target::positions_variable`].
pub fn parse_positions(list: &str) -> Option<Vec<usize>> {
    list.split(',')
        .map(|position| position.parse().ok())
        .collect()
}

//! Which cards a job, step or task is to use, and what its libraries must call them.

use std::ffi::CStr;

use super::cards::{CardTable, Maker};

pub const SHARE_VARIABLE: &str = as_text(gpu_mem_ledger::SHARE_VARIABLE);
pub const PER_GPU_VARIABLE: &str = as_text(gpu_mem_ledger::PER_GPU_VARIABLE);

const fn as_text(name: &CStr) -> &str {
    match name.to_str() {
        Ok(name) => name,
        Err(_) => unreachable!(),
    }
}

/// In which srun tells slurmstepd a step's own, lower limit on each card. The parts of a heterogeneous
/// step have one environment, hence the job's id.
pub fn step_limit_variable(job: u32) -> String {
    format!("SLURM_GPU_MEM_STEP_LIMIT_{job}")
}

/// What tells a job or step the size of its share.
pub fn share_variables(mib_on_node: u64, cards: usize) -> Variables {
    let on_each = mib_on_node / cards.max(1) as u64;
    vec![
        (SHARE_VARIABLE, mib_on_node.to_string()),
        (PER_GPU_VARIABLE, on_each.to_string()),
    ]
}

/// With its variable unset a library would show a job every card. This name, which is none, shows it none.
pub const NO_CARD: &str = "NoDevFiles";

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

    /// As one maker's library sees it, which does not count the cards of others.
    pub fn of_maker(&self, maker: Maker, table: &CardTable) -> Self {
        let maker_of = |at: usize| table.cards.get(at).map(|card| card.maker);
        let own = |positions: &Vec<usize>| {
            let positions = positions.iter().copied();
            Vec::from_iter(positions.filter(|&at| maker_of(at).unwrap_or_default() == maker))
        };
        Self {
            positions: own(&self.positions),
            visible: self.visible.as_ref().map(own),
            on_node: self.on_node,
        }
    }

    /// What a library calls each card, given what it would be called were all of them visible.
    pub fn names(&self, table: &CardTable, number: impl Fn(usize) -> usize) -> Option<String> {
        let mut names = Vec::new();
        for &position in &self.positions {
            let uuid = table.uuid_of(table.cards.get(position)?);
            names.push(match (uuid, &self.visible) {
                (Some(uuid), _) => uuid.to_owned(),
                (None, None) => number(position).to_string(),
                (None, Some(visible)) => {
                    let is_earlier = |other: &&usize| number(**other) < number(position);
                    visible.iter().filter(is_earlier).count().to_string()
                }
            });
        }
        (!names.is_empty()).then(|| names.join(","))
    }
}

/// Reads the value of [`Target::positions_variable`].
pub fn parse_positions(list: &str) -> Option<Vec<usize>> {
    list.split(',')
        .map(|position| position.parse().ok())
        .collect()
}

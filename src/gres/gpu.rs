//! Our `gres_gpu.so`, which a site may use in place of Slurm's.

use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::config::{Detection, NodeConfig};
use gpu_mem_model::node::environment::{Selection, Target, Variables};
use gpu_mem_model::{GPU, Result};
use gpu_mem_vendor::naming;

use super::cards;
use crate::slurm::config_load::ConfigLoad;
use crate::slurm::devices;
use crate::slurm::env::Environment;
use crate::slurm::hooks::gres::{GresPlugin, Held, Task};
use crate::slurm::records::Records;

pub struct Gpu;

impl GresPlugin for Gpu {
    const NAME: &str = GPU;
    const IS_SHARED: bool = false;

    fn load(records: &mut Records, load: &ConfigLoad) -> Result<Option<CardTable>> {
        let gpus = records.gpus();
        let Some(node) = load.own_node().filter(|_| !gpus.is_empty()) else {
            return Ok(None);
        };
        // It has no counts: `gpu_mem` is its own plugin's turn, which comes next.
        let config = NodeConfig {
            gres: node.gres.to_owned(),
            topology: node.topology,
            gpus,
            detection: load.detect(),
            ..NodeConfig::default()
        };
        let resolved = cards::resolve_own_node(&config, load)?;
        // Written anew, a record has its name in lower case, as the next plugins expect.
        let is_miscased = config.gpus.iter().any(|gpu| gpu.is_miscased);
        if is_miscased || !matches!(config.detection, Detection::Off) {
            records.set_gpus(&resolved.gpus);
        }
        Ok(resolved.table)
    }

    fn set_env(
        env: &mut Environment,
        target: Target,
        held: &Held,
        table: Option<&CardTable>,
    ) -> Option<Selection> {
        let no_cards = CardTable::default();
        let table = table.unwrap_or(&no_cards);
        if held.cards.is_empty() {
            for name in naming::cleared_without_cards(table, target) {
                env.unset(name);
            }
            return None;
        }
        let selection = cards::select(held.cards.clone(), target);
        env.set_all(&naming::for_cards(table, target, &selection));
        Some(selection)
    }

    fn set_task_env(env: &mut Environment, task: &Task, table: &CardTable) {
        let Some(bound) = &task.bound else { return };
        let selection = cards::select_for_task(task.step, bound, task.is_renumbered(), table);
        let variables = naming::for_cards(table, Target::Step, &selection);
        if task.is_verbose {
            report_binding(&task.held.cards, bound, &variables);
        }
        env.set_all(&variables);
    }
}

/// `--gpu-bind=verbose`, in the form that users of Slurm's own plugin know.
fn report_binding(cards: &[usize], bound: &[usize], variables: &Variables) {
    let mask = |bits: &[usize]| {
        let bits = bits.iter().filter_map(|&bit| 1u128.checked_shl(bit as u32));
        bits.fold(0, |mask, bit| mask | bit)
    };
    let value = |name| {
        let found = variables.iter().find(|(key, _)| *key == name);
        found.map_or("", |(_, value)| value)
    };
    eprintln!(
        "gpu-bind: usable_gres={:#X}; bit_alloc={:#X}; local_inx={}; global_list={}; local_list={}",
        mask(bound),
        mask(cards),
        if devices::are_constrained() {
            cards.len()
        } else {
            0
        },
        value(Target::Step.positions_variable()),
        value("CUDA_VISIBLE_DEVICES"),
    );
}

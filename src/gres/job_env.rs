//! The GPU variables of a job, step, task or prolog, for either plugin.

use std::sync::{Mutex, PoisonError};

use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::environment::{self, SHARE_VARIABLE, Selection, Target, Variables};

use super::{devices, enforce, table};
use crate::slurm::env::Environment;
use crate::slurm::{stub, sys};

/// The step's cards, for its tasks. By then Slurm may have renumbered the bitmap that it passes.
static STEP: Mutex<Option<Selection>> = Mutex::new(None);

fn remembered() -> std::sync::MutexGuard<'static, Option<Selection>> {
    STEP.lock().unwrap_or_else(PoisonError::into_inner)
}

fn counts_from_zero() -> bool {
    // SAFETY: it only reads the config.
    unsafe { sys::gres_use_local_device_index() }
}

fn apply(env: &mut Environment, variables: Variables) {
    variables
        .iter()
        .for_each(|(name, value)| env.set(name, value));
}

/// `cards` and `count` are what is held of this plugin's own GRES on this node.
pub fn set(env: &mut Environment, target: Target, cards: Vec<usize>, count: u64) {
    let in_stepd = target != Target::PrologOrEpilog;
    let confined = in_stepd && counts_from_zero();
    let selection = table::with(|table| {
        let empty = CardTable::default();
        let own = Selection::new(cards, confined);
        match (stub::serves_gpu_mem(), count) {
            (true, 0) => {
                // The job may have been submitted from inside one that has a share.
                env.unset(SHARE_VARIABLE);
                let whole = Selection::new(whole_gpus(env, target)?, confined);
                apply(env, environment::for_cuda(table?, &whole));
                if in_stepd && !whole.positions.is_empty() {
                    enforce::note_whole_gpus(table?);
                }
                return Some(whole);
            }
            (true, mib) => {
                if table.is_none() || own.positions.is_empty() {
                    log::error!(
                        "a job holds gpu_mem but no known GPU, and will see none; see slurmd's log"
                    );
                }
                env.set(SHARE_VARIABLE, &mib.to_string());
            }
            (false, _) if own.positions.is_empty() => {
                environment::cleared_without_cards(table.unwrap_or(&empty), target)
                    .for_each(|name| env.unset(name));
                return None;
            }
            (false, _) => {}
        }
        apply(
            env,
            environment::for_cards(table.unwrap_or(&empty), target, &own),
        );
        Some(own)
    });
    if in_stepd {
        *remembered() = selection;
    }
}

/// Slurm's `gres/gpu` names cards by position. Beside our true numbers, that could point a
/// whole-GPU job at a shared card. It has just set or cleared this variable.
fn whole_gpus(env: &Environment, target: Target) -> Option<Vec<usize>> {
    environment::parse_positions(&env.get(target.positions_variable())?)
}

/// `bound` is the part of `cards` that the task is bound to, if the binding is for our GRES.
pub fn set_for_task(
    env: &mut Environment,
    cards: &[usize],
    count: u64,
    bound: Option<&[usize]>,
    verbose: bool,
) {
    let Some(step) = remembered().clone() else {
        return;
    };
    table::with(|table| {
        let table = table?;
        let openable = |card| table.cards.get(card).is_some_and(devices::can_open);
        let variables = match (stub::serves_gpu_mem(), count) {
            (true, 0) => {
                // Confined with allow-task-sharing, `gres/gpu` has counted from 0 itself.
                if step.visible.is_some() && !counts_from_zero() {
                    return None;
                }
                environment::for_cuda(
                    table,
                    &step.for_task(&whole_gpus(env, Target::Step)?, false, openable),
                )
            }
            // A share is on one card, whatever the binding. `gres/gpu` has cleared its variables.
            (true, _) => environment::for_cards(table, Target::Step, &step),
            (false, _) => {
                let task = step.for_task(
                    bound?,
                    counts_from_zero() || cards != step.positions,
                    openable,
                );
                let variables = environment::for_cards(table, Target::Step, &task);
                if verbose {
                    report_binding(cards, bound?, &variables);
                }
                variables
            }
        };
        apply(env, variables);
        Some(())
    });
}

/// `--gpu-bind=verbose`, in the form that users of Slurm's own plugin know.
fn report_binding(cards: &[usize], bound: &[usize], variables: &Variables) {
    let mask = |bits: &[usize]| {
        bits.iter().fold(0u128, |mask, &bit| {
            mask | 1u128.checked_shl(bit as u32).unwrap_or(0)
        })
    };
    let value = |name| {
        variables
            .iter()
            .find(|(key, _)| *key == name)
            .map_or("", |(_, value)| value)
    };
    eprintln!(
        "gpu-bind: usable_gres={:#X}; bit_alloc={:#X}; local_inx={}; global_list={}; local_list={}",
        mask(bound),
        mask(cards),
        if counts_from_zero() { cards.len() } else { 0 },
        value(Target::Step.positions_variable()),
        value("CUDA_VISIBLE_DEVICES"),
    );
}

//! `gres_gpu_mem.so`. Slurm calls its hooks after those of `gres/gpu`, for every job.

use std::path::Path;

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::config::{NodeConfig, Site};
use gpu_mem_model::node::cores::Topology;
use gpu_mem_model::node::environment::{
    self, PER_GPU_VARIABLE, SHARE_VARIABLE, Selection, Target, share_variables,
};
use gpu_mem_model::node::{Resolved, resolve};
use gpu_mem_model::request::binding;
use gpu_mem_model::{GPU_MEM, Result, refuse};
use gpu_mem_state::records::{Loaded, NodeFolder};
use gpu_mem_vendor::naming;

use super::{cards, enforce};
use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::config_load::{ConfigLoad, OwnNode};
use crate::slurm::env::Environment;
use crate::slurm::hooks::gres::{GresPlugin, Held, Task};
use crate::slurm::records::Records;
use crate::slurm::step::Step;
use crate::slurm::{devices, process};

/// Where `make install` puts the guard.
const INSTALLED_GUARD: &str = match option_env!("GPU_MEM_GUARD_PATH") {
    Some(path) => path,
    None => "/usr/local/lib/slurm-gpu-mem/libgpu_mem_guard.so",
};

pub struct GpuMem;

impl GresPlugin for GpuMem {
    const NAME: &str = GPU_MEM;
    const IS_SHARED: bool = true;

    fn load(records: &mut Records, load: &ConfigLoad) -> Result<Option<CardTable>> {
        let config = NodeConfig {
            gpus: records.gpus(),
            counts: records.counts(),
            ..NodeConfig::default()
        };
        if config.counts.is_empty() {
            return Ok(None);
        }
        load.conf.settings().check()?;
        let are_typed = config.counts.iter().any(|count| count.gpu_type.is_some());
        let resolved = match load.own_node() {
            Some(node) => load_own_node(config, &node, load)?,
            None => load_cloud_node(config, load)?,
        };
        records.set_pools(&resolved.gpus, &resolved.pools, are_typed);
        records.set_gpus(&resolved.gpus);
        Ok(resolved.table)
    }

    fn set_env(
        env: &mut Environment,
        target: Target,
        held: &Held,
        table: Option<&CardTable>,
    ) -> Option<Selection> {
        if !is_share(env, target, held) {
            // The job may have been submitted from inside one that has a share.
            env.unset(SHARE_VARIABLE);
            env.unset(PER_GPU_VARIABLE);
            let selection = cards::select(whole_gpus(env, target)?, target);
            env.set_all(&naming::true_names(table?, &selection));
            return Some(selection);
        }
        let selection = cards::select(held.cards.clone(), target);
        env.set_all(&share_variables(held.count, held.cards.len()));
        env.set_all(&naming::for_cards(
            table.unwrap_or(&CardTable::default()),
            target,
            &selection,
        ));
        Some(selection)
    }

    fn begin_step(
        env: &mut Environment,
        target: Target,
        step: &Step,
        held: &Held,
        table: Option<&CardTable>,
    ) {
        let has_whole_gpus = held.cards.is_empty() && whole_gpus(env, target).is_some();
        if let Some(table) = table.filter(|_| has_whole_gpus) {
            enforce::note_whole_gpus(step.node, table);
        }
        enforce::begin(env, table, step, held);
    }

    fn set_task_env(env: &mut Environment, task: &Task, table: &CardTable) {
        if !task.held.cards.is_empty() {
            // `gres/gpu` has cleared its variables.
            let selection = bound_cards(env, task, table);
            return env.set_all(&naming::for_cards(table, Target::Step, &selection));
        }
        // Confined with allow-task-sharing, `gres/gpu` has counted from 0 itself.
        if task.step.visible.is_some() && !devices::are_constrained() {
            return;
        }
        if let Some(bound) = whole_gpus(env, Target::Step) {
            let selection = cards::select_for_task(task.step, &bound, false, table);
            env.set_all(&naming::true_names(table, &selection));
        }
    }
}

/// A count with no card, beside whole GPUs, is from before the site used these plugins.
fn is_share(env: &Environment, target: Target, held: &Held) -> bool {
    held.count > 0 && (!held.cards.is_empty() || whole_gpus(env, target).is_none())
}

/// The cards of a step's share that one task is to use.
fn bound_cards(env: &Environment, task: &Task, table: &CardTable) -> Selection {
    let step = task.step;
    if step.positions.len() == 1 {
        return step.clone();
    }
    let runs_on = process::runs_on();
    let is_near = |&position: &usize| {
        let ranges = table
            .cards
            .get(position)
            .map_or(&[][..], |card| &card.near_cpus);
        ranges.iter().cloned().flatten().any(&runs_on)
    };
    let by_gpu_bind = || {
        let (tres_bind, local_task) = (env.get("SLURM_TRES_BIND")?, env.get("SLURM_LOCALID")?);
        let near: Vec<_> = step.positions.iter().map(is_near).collect();
        binding::ranks_for_task(&tres_bind, local_task.parse().ok()?, &near)
    };
    // Slurm's own binding comes first, as it may have confined the task to those cards.
    let by_slurm = task
        .bound
        .as_ref()
        .filter(|bound| bound.len() < step.positions.len());
    match (by_slurm, by_gpu_bind()) {
        (Some(bound), _) => cards::select_for_task(step, bound, task.is_renumbered(), table),
        (None, Some(ranks)) => cards::select_for_task(step, &ranks, true, table),
        (None, None) => step.clone(),
    }
}

/// The positions of a job's whole GPUs, which `gres/gpu` has just set or cleared. Slurm's own also
/// names the cards by position, which beside our true numbers could point the job at a shared one.
fn whole_gpus(env: &Environment, target: Target) -> Option<Vec<usize>> {
    environment::parse_positions(&env.get(target.positions_variable())?)
}

fn load_own_node(config: NodeConfig, node: &OwnNode, load: &ConfigLoad) -> Result<Resolved> {
    let config = NodeConfig {
        gres: node.gres.to_owned(),
        topology: node.topology,
        ..config
    };
    let mut resolved = cards::resolve_own_node(&config, load)?;
    let pools = &resolved.pools;
    log::info!("{} GPU(s) with pools of {pools:?} MiB", pools.len());
    for warning in &resolved.warnings {
        log::info!("warning: {warning}");
    }
    if let Some(table) = &mut resolved.table {
        NodeFolder::new(node.name).check_can_load(table)?;
        find_guard(&mut table.conf);
        if !load.is_dry_run() {
            let loaded = Loaded {
                table: table.clone(),
                pools: pools.clone(),
            };
            if let Err(error) = NodeFolder::new(node.name).note_loaded(&loaded) {
                log::error!("cannot write under /run, without which no share can start: {error}");
            }
        }
    }
    Ok(resolved)
}

fn find_guard(conf: &mut GpuMemConf) {
    let path = conf
        .guard_path
        .get_or_insert_with(|| INSTALLED_GUARD.to_owned());
    if conf.guard && !Path::new(path).exists() {
        log::error!(
            "{path} is missing, so only the watchdog holds jobs to their shares; install it"
        );
        conf.guard = false;
    }
}

/// The controller has neither a cloud node's files nor its driver.
fn load_cloud_node(config: NodeConfig, load: &ConfigLoad) -> Result<Resolved> {
    let cores = match load.cores_of_cloud_node() {
        Some(cores @ 1..) => cores,
        _ if config.gpus.iter().all(|gpu| gpu.cores.is_some()) => load.cpus(),
        _ => refuse!(
            NodeLines,
            "cannot count the node's cores",
            "add Cores= to each gpu line in gres.conf"
        ),
    };
    let site = Site {
        slurm: SLURM_VERSION,
        conf: GpuMemConf::default(),
        constrains_devices: false,
    };
    let config = NodeConfig {
        topology: Topology {
            sockets: 1,
            cores_per_socket: cores,
        },
        sockets_are_unknown: true,
        is_cloud: true,
        ..config
    };
    resolve(&site, &config, None)
}

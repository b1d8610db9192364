//! What both GRES plugins do with a node's cards.

use gpu_mem_model::Result;
use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::config::{Detection, NodeConfig, Site};
use gpu_mem_model::node::environment::{Selection, Target};
use gpu_mem_model::node::{Resolved, resolve};
use gpu_mem_node::settings;
use gpu_mem_node::survey::survey;

use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::config_load::ConfigLoad;
use crate::slurm::devices;

/// In slurmd: looks at the hardware, and resolves the config against it.
pub fn resolve_own_node(config: &NodeConfig, load: &ConfigLoad) -> Result<Resolved> {
    let site = Site {
        slurm: SLURM_VERSION,
        conf: settings::read(&load.conf.path())?,
        constrains_devices: devices::are_constrained(),
    };
    let detected = match &config.detection {
        Detection::Found(gpus) => &gpus[..],
        _ => &[],
    };
    let gpus = config.gpus.iter().chain(detected);
    let files: Vec<_> = gpus.flat_map(|gpu| gpu.files.clone()).collect();
    let needs_driver = matches!(config.detection, Detection::ByDriver);
    let mut hardware = survey(&files, needs_driver, |makers| {
        gpu_mem_vendor::discover(makers, site.conf.driver_timeout)
    })?;
    let socket_size = config.topology.cores_per_socket.max(1);
    for device in hardware
        .inventory
        .iter_mut()
        .flat_map(|inventory| &mut inventory.0)
    {
        let cores = load.cores_of(&device.cpus).into_iter();
        device.sockets = cores.map(|core| core as u32 / socket_size).collect();
    }
    resolve(&site, config, Some(&hardware))
}

/// A prolog or an epilog runs outside the job's cgroup, and sees every card.
pub fn select(positions: Vec<usize>, target: Target) -> Selection {
    Selection::new(
        positions,
        target != Target::PrologOrEpilog && devices::are_constrained(),
    )
}

/// The part of a step's cards that a task is bound to; see [`Selection::for_task`].
pub fn select_for_task(
    step: &Selection,
    bound: &[usize],
    as_ranks: bool,
    table: &CardTable,
) -> Selection {
    step.for_task(bound, as_ranks, |card| {
        table.cards.get(card).is_some_and(devices::can_open)
    })
}

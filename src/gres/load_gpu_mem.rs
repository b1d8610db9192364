//! `gres/gpu_mem`'s config load: one `gpu` record and one shared `gpu_mem` record for each GPU.

use std::path::Path;

use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::plan::{Configured, Plan};
use gpu_mem_model::node::pools::Count;
use gpu_mem_model::{GPU, GPU_MEM, Refusal, config::slurm_conf, refuse};
use gpu_mem_state::records::{Loaded, NodeFolder};

use super::gpus::{self, Hardware};
use crate::slurm::controller::Tables;
use crate::slurm::records::{Record, Records};
use crate::slurm::{conf, stub, sys};

/// Returns the card table, in a slurmd that offers `gpu_mem`.
pub fn load(
    records: &mut Records,
    node: &sys::node_config_load_t,
) -> Result<Option<CardTable>, Refusal> {
    let totals = records.named(GPU_MEM);
    if totals.is_empty() {
        return Ok(None);
    }
    let own = node.in_slurmd.then(conf::own_node).flatten();
    let mut faults = conf::with_settings(|settings| settings.faults());
    faults.extend(
        own.iter()
            .flat_map(|own| slurm_conf::node_faults(&own.gres)),
    );
    slurm_conf::refuse_if_any(&faults)?;

    let mut gpus = gpus::one_record_each(records.named(GPU));
    gpus::require_files(&gpus)?;
    let counts: Vec<_> = (totals.iter())
        .map(|record| Count {
            gpu_type: record.gres_type.as_deref(),
            mib: record.count,
        })
        .collect();
    let (table, pools) = match &own {
        Some(own) => {
            let (table, pools) = plan_this_node(&gpus, &counts)?;
            log::info!("{} GPU(s) with pools of {pools:?} MiB", pools.len());
            // Only reports depend on it, and `slurmd -G` may be run by anyone.
            let _ = NodeFolder::new(&own.name).note_loaded(&Loaded {
                table: table.clone(),
                pools: pools.clone(),
            });
            (Some(table), pools)
        }
        // The controller has neither a cloud node's files nor its driver.
        None => {
            let typed = |gpu: &Record| Configured {
                gpu_type: gpu.gres_type.clone(),
                ..Configured::default()
            };
            (
                None,
                Plan::new(&gpus.iter().map(typed).collect::<Vec<_>>(), None)?.pools(&counts)?,
            )
        }
    };

    // With no cores on its records, the controller drops a node's per-card counters when
    // it registers again, and then overbooks.
    let cores = own
        .map(|own| own.sockets * own.cores_per_socket)
        .or_else(|| cores_of_cloud_node(node.cpu_cnt));
    for gpu in gpus.iter_mut().filter(|gpu| gpu.cores.is_none()) {
        let Some(cores @ 1..) = cores else {
            refuse!("cannot count the node's cores; add Cores= to each gpu line in gres.conf");
        };
        gpu.cores = Some(format!("0-{}", cores - 1));
    }
    let typed = totals.iter().any(|total| total.gres_type.is_some());
    let has_type = if typed { sys::GRES_CONF_HAS_TYPE } else { 0 };
    let shares = gpus.iter().zip(pools).map(|(gpu, mib)| Record {
        name: GPU_MEM.to_owned(),
        count: mib,
        gres_type: gpu.gres_type.clone().filter(|_| typed),
        flags: has_type | sys::GRES_CONF_HAS_FILE | sys::GRES_CONF_SHARED,
        // For links the controller would allocate a table of MiB by MiB.
        links: None,
        ..gpu.clone()
    });
    records.replace(GPU_MEM, &shares.collect::<Vec<_>>());
    records.replace(GPU, &gpus);
    Ok(table)
}

fn plan_this_node(gpus: &[Record], counts: &[Count]) -> Result<(CardTable, Vec<u64>), Refusal> {
    let hardware = Hardware::inspect(gpus, None)?;
    let plan = hardware.plan()?;
    let pools = plan.pools(counts)?;
    let mut table = hardware.table(&plan)?;
    table.check_distinct()?;
    let guard = table
        .conf
        .guard_path
        .get_or_insert_with(stub::installed_guard);
    if table.conf.guard && !Path::new(guard).exists() {
        log::error!(
            "{guard} is missing, so only the watchdog holds jobs to their shares; install it"
        );
        table.conf.guard = false;
    }
    Ok((table, pools))
}

/// The controller does not say which cloud node it is loading. It goes through them in
/// order, so this is the first with that many CPUs whose cards it does not know yet.
fn cores_of_cloud_node(cpus: u32) -> Option<u32> {
    // SAFETY: slurmctld loads cloud nodes while it builds its node table.
    let tables = unsafe { Tables::locked() };
    let alike = || {
        tables
            .gpu_mem_nodes()
            .filter(|node| node.cpus_and_cores().0 == cpus)
    };
    let node = alike()
        .find(|node| node.pools().is_empty())
        .or_else(|| alike().next())?;
    Some(node.cpus_and_cores().1)
}

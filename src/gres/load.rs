//! Config load: one `gpu` record and one shared `gpu_mem` record for each GPU.

use std::ffi::c_int;

use gpu_mem_model::cards::{Card, CardTable, Vendors, number_in_name};
use gpu_mem_model::pools::{self, Count};
use gpu_mem_model::{GPU, GPU_MEM, Refusal, refuse, setup};

use super::{devices, table};
use crate::slurm::controller::Tables;
use crate::slurm::records::{Prepared, Record, Records};
use crate::slurm::{ERROR, SUCCESS, conf, list, sys, version};

pub fn load(mut records: Records, node: &sys::node_config_load_t) -> c_int {
    table::store(None);
    if records.named(GPU_MEM).is_empty() {
        return SUCCESS;
    }
    match divide_cards(&records, node) {
        Ok(divided) => {
            records.replace(&[GPU, GPU_MEM], divided);
            SUCCESS
        }
        Err(refusal) => {
            log::error!("{refusal}");
            // Slurm sometimes ignores the error. With no count, the node cannot register.
            records.replace(&[GPU_MEM], Prepared::new(&[]));
            ERROR
        }
    }
}

fn divide_cards(records: &Records, node: &sys::node_config_load_t) -> Result<Prepared, Refusal> {
    let mut faults = conf::with_settings(|settings| settings.faults());
    let cores = if node.in_slurmd {
        let own = conf::own_node();
        faults.extend(own.iter().flat_map(|own| setup::node_faults(&own.gres)));
        own.map(|own| own.cores)
    } else {
        cores_of_cloud_node(node.cpu_cnt)
    };
    setup::refuse_if_any(&faults)?;

    let mut gpus = one_record_for_each_gpu(records.named(GPU))?;
    let totals = records.named(GPU_MEM);
    let counts: Vec<_> = (totals.iter())
        .map(|record| Count {
            gpu_type: record.gres_type.as_deref(),
            mib: record.count,
        })
        .collect();
    let gpu_types: Vec<_> = gpus.iter().map(|gpu| gpu.gres_type.as_deref()).collect();
    let pools = pools::split(&counts, &gpu_types)?;

    // With no cores on its records, the controller drops a node's per-card counters when
    // it registers again, and then overbooks.
    for gpu in gpus.iter_mut().filter(|gpu| gpu.cores.is_none()) {
        let Some(cores @ 1..) = cores else {
            refuse!("cannot count the node's cores; add Cores= to each gpu line in gres.conf");
        };
        gpu.cores = Some(format!("0-{}", cores - 1));
    }
    if node.in_slurmd {
        table::store(Some(card_table(&gpus)?));
        log::info!("{} GPU(s) with pools of {pools:?} MiB", pools.len());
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
    Ok(Prepared::new(
        &gpus.iter().cloned().chain(shares).collect::<Vec<_>>(),
    ))
}

fn one_record_for_each_gpu(records: Vec<Record>) -> Result<Vec<Record>, Refusal> {
    let mut gpus = Vec::new();
    for record in records {
        let Some(files) = &record.file else {
            refuse!(
                "{} GPU(s) in the node's Gres= have no device file; in gres.conf give every GPU \
                 one, as in \"Name=gpu File=/dev/nvidia[0-1]\", with the Type that slurm.conf has",
                record.count
            );
        };
        if record.flags & sys::GRES_CONF_HAS_MULT != 0 {
            gpus.push(record);
            continue;
        }
        gpus.extend(list::expand(files).into_iter().map(|file| Record {
            count: 1,
            file: Some(file),
            ..record.clone()
        }));
    }
    Ok(gpus)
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

fn card_table(gpus: &[Record]) -> Result<CardTable, Refusal> {
    let flags = gpus.iter().fold(0, |flags, gpu| flags | gpu.flags);
    let mut cards = Vec::new();
    for (position, gpu) in (0..).zip(gpus) {
        let paths = list::expand(gpu.file.as_deref().unwrap_or_default());
        cards.push(Card {
            number: paths
                .first()
                .and_then(|path| number_in_name(path))
                .unwrap_or(position),
            files: paths
                .into_iter()
                .map(devices::inspect)
                .collect::<Result<_, _>>()?,
            uuid: gpu.unique_id.clone(),
        });
    }
    let table = CardTable {
        cards,
        use_uuids: version::uses_unique_id(flags),
        vendors: Vendors {
            nvidia: flags & sys::GRES_CONF_ENV_NVML != 0,
            amd: flags & sys::GRES_CONF_ENV_RSMI != 0,
            intel: flags & sys::GRES_CONF_ENV_ONEAPI != 0,
            opencl: flags & sys::GRES_CONF_ENV_OPENCL != 0,
        },
    };
    table.check_distinct()?;
    Ok(table)
}

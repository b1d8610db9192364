//! A node's `gpu` records, and the hardware behind them. Both GRES plugins start from here.

use gpu_mem_model::config::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::cards::{CardTable, Vendors};
use gpu_mem_model::node::inventory::{Inventory, is_nvidia_card};
use gpu_mem_model::node::plan::{Configured, Plan};
use gpu_mem_model::{MOST_GPUS, Refusal, refuse};
use gpu_mem_node::{devices, settings};

use crate::slurm::records::Record;
use crate::slurm::{conf, list, sys, version};

pub fn one_record_each(records: Vec<Record>) -> Vec<Record> {
    let split = |record: Record| {
        let files = match &record.file {
            None => vec![None; record.count.min(MOST_GPUS) as usize],
            Some(files) if record.flags & sys::GRES_CONF_HAS_MULT != 0 || record.count == 1 => {
                vec![Some(files.clone())]
            }
            Some(files) => list::expand(files).into_iter().map(Some).collect(),
        };
        files.into_iter().map(move |file| Record {
            count: 1,
            file,
            ..record.clone()
        })
    };
    records.into_iter().flat_map(split).collect()
}

pub fn require_files(gpus: &[Record]) -> Result<(), Refusal> {
    let missing = gpus.iter().filter(|gpu| gpu.file.is_none()).count();
    if missing > 0 {
        refuse!(
            "{missing} GPU(s) in the node's Gres= have no device file; in gres.conf give every GPU \
             one, as in \"Name=gpu File=/dev/nvidia[0-1]\", with the Type that slurm.conf has"
        );
    }
    Ok(())
}

pub fn site() -> Result<GpuMemConf, Refusal> {
    settings::read(&conf::slurm_conf_path())
}

/// What slurmd finds when it looks at the GPUs' files and asks the driver.
pub struct Hardware {
    gpus: Vec<Configured>,
    inventory: Option<Inventory>,
    vendors: Vendors,
    conf: GpuMemConf,
}

impl Hardware {
    /// `known` is the driver's answer, if it has been asked already.
    pub fn inspect(records: &[Record], known: Option<Inventory>) -> Result<Self, Refusal> {
        let conf = site()?;
        let mut gpus = Vec::new();
        for record in records {
            let paths = list::expand(record.file.as_deref().unwrap_or_default());
            gpus.push(Configured {
                unique_id: record
                    .unique_id
                    .clone()
                    .filter(|_| version::uses_unique_id(record.flags)),
                ..devices::inspect(paths, record.gres_type.clone())?
            });
        }
        let nvidia = gpus
            .iter()
            .flat_map(|gpu| &gpu.real_paths)
            .any(|path| is_nvidia_card(path));
        let inventory = match known {
            None if nvidia => gpu_mem_vendor::discover(conf.driver_timeout)?,
            known => known,
        };
        let flags = records.iter().fold(0, |flags, record| flags | record.flags);
        let vendors = Vendors {
            nvidia: flags & sys::GRES_CONF_ENV_NVML != 0,
            amd: flags & sys::GRES_CONF_ENV_RSMI != 0,
            intel: flags & sys::GRES_CONF_ENV_ONEAPI != 0,
            opencl: flags & sys::GRES_CONF_ENV_OPENCL != 0,
        };
        let use_uuids = conf.use_uuids
            || version::UUID_FLAG.is_some_and(|flag| flags & flag != 0) && inventory.is_some();
        Ok(Self {
            gpus,
            inventory,
            vendors,
            conf: GpuMemConf { use_uuids, ..conf },
        })
    }

    pub fn plan(&self) -> Result<Plan<'_>, Refusal> {
        Plan::new(&self.gpus, self.inventory.as_ref())
    }

    pub fn table(&self, plan: &Plan) -> Result<CardTable, Refusal> {
        plan.table(self.vendors, self.conf.clone())
    }
}

//! From a node's configured GPUs, and the driver's word on them, to its card table and pools.

use crate::config::gpu_mem_conf::GpuMemConf;
use crate::node::cards::{Card, CardTable, DeviceFile, Vendors, number_in_name};
use crate::node::inventory::{Device, Inventory};
use crate::node::pools::{self, Count};
use crate::{Refusal, refuse};

/// One GPU of the merged config.
#[derive(Debug, Clone, Default)]
pub struct Configured {
    pub gpu_type: Option<String>,
    pub files: Vec<DeviceFile>,
    /// The same files, with symbolic links followed.
    pub real_paths: Vec<String>,
    /// What Slurm's own detection would name it, if not by number.
    pub unique_id: Option<String>,
}

pub struct Plan<'a> {
    gpus: &'a [Configured],
    inventory: Option<&'a Inventory>,
    devices: Vec<Option<&'a Device>>,
}

impl<'a> Plan<'a> {
    pub fn new(gpus: &'a [Configured], inventory: Option<&'a Inventory>) -> Result<Self, Refusal> {
        let identify = |gpu: &Configured| match inventory {
            Some(inventory) => inventory.identify(&gpu.real_paths, gpu.gpu_type.as_deref()),
            None => Ok(None),
        };
        let devices = gpus.iter().map(identify).collect::<Result<_, _>>()?;
        Ok(Self {
            gpus,
            inventory,
            devices,
        })
    }

    pub fn table(&self, vendors: Vendors, conf: GpuMemConf) -> Result<CardTable, Refusal> {
        let cards: Vec<_> = ((0..).zip(self.gpus).zip(&self.devices))
            .map(|((position, gpu), device)| Card {
                number: (device.map(|device| device.index))
                    .or_else(|| number_in_name(gpu.real_paths.first()?))
                    .unwrap_or(position),
                uuid: device
                    .map(|device| device.uuid.clone())
                    .or(gpu.unique_id.clone()),
                files: gpu.files.clone(),
            })
            .collect();
        if conf.use_uuids && cards.iter().any(|card| card.uuid.is_none()) {
            refuse!(
                "gpu_mem.conf has DeviceNames=uuid, but NVML does not know every GPU; remove that line"
            );
        }
        // CUDA's numbers skip a card that is cut into slices.
        let use_uuids = conf.use_uuids
            || self.inventory.is_some_and(Inventory::has_slices)
            || self
                .gpus
                .iter()
                .zip(&self.devices)
                .any(|(gpu, device)| gpu.unique_id.is_some() && device.is_none());
        Ok(CardTable {
            cards,
            vendors,
            use_uuids,
            conf,
        })
    }

    pub fn pools(&self, counts: &[Count]) -> Result<Vec<u64>, Refusal> {
        for device in self.devices.iter().flatten() {
            device.require_own_memory()?;
        }
        if let Some(device) = self
            .devices
            .iter()
            .flatten()
            .find(|device| !device.shareable)
        {
            refuse!(
                "{} is in an exclusive or prohibited compute mode, so jobs cannot share it; \
                 run `nvidia-smi -i {} -c DEFAULT`",
                device.files[0],
                device.index
            );
        }
        let types: Vec<_> = self
            .gpus
            .iter()
            .map(|gpu| gpu.gpu_type.as_deref())
            .collect();
        let known: Option<Vec<&Device>> = self.devices.iter().copied().collect();
        pools::split(counts, &types, known.as_deref())
    }
}

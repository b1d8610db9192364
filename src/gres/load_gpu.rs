//! Our `gres/gpu`'s config load: fills in the configured GPUs from those that are detected.

use gpu_mem_model::node::cards::CardTable;
use gpu_mem_model::node::inventory::{self, Described, Device, Inventory};
use gpu_mem_model::{GPU, Refusal, refuse};

use super::gpus::{self, Hardware};
use crate::slurm::records::{Record, Records};
use crate::slurm::{conf, detect, list, sys, version};

/// Returns the card table, in a slurmd that has GPUs.
pub fn load(
    records: &mut Records,
    node: &sys::node_config_load_t,
) -> Result<Option<CardTable>, Refusal> {
    let mut gpus = gpus::one_record_each(records.named(GPU));
    if !node.in_slurmd || gpus.is_empty() {
        return Ok(None);
    }
    let mut inventory = None;
    if detect::by_nvml() {
        let Some(found) = gpu_mem_vendor::discover(gpus::site()?.driver_timeout)? else {
            refuse!(
                "gres.conf has AutoDetect=nvml, but there is no NVIDIA driver; install it, or list the GPUs with File="
            );
        };
        gpus = from_nvml(&gpus, &found, node)?;
        records.replace(GPU, &gpus);
        inventory = Some(found);
    } else if let Some(found) = detect::by_slurm(node) {
        gpus = merge(&gpus, &found).0;
        records.replace(GPU, &gpus);
    }
    // Slurm drops the rest after this hook, and the node's count then falls short.
    gpus.retain(|gpu| gpu.file.is_some());

    let hardware = Hardware::inspect(&gpus, inventory)?;
    let mut table = hardware.table(&hardware.plan()?)?;
    // Slurm's own takes any files. Where their numbers are of no use, positions are all there is.
    if table.check_distinct().is_err() {
        (0..)
            .zip(&mut table.cards)
            .for_each(|(position, card)| card.number = position);
    }
    Ok(Some(table))
}

fn described(record: &Record) -> Described<'_> {
    Described {
        gpu_type: record.gres_type.as_deref(),
        files: record.file.as_deref(),
    }
}

/// The configured GPUs in the order of detection, each completed by its match, and which
/// detected GPU each is. Those with no match come last, as they were.
fn merge(configured: &[Record], detected: &[Record]) -> (Vec<Record>, Vec<Option<usize>>) {
    let spelt_out = |record: &Record| Record {
        file: record
            .file
            .as_deref()
            .map(|files| list::expand(files).join(",")),
        ..record.clone()
    };
    let configured: Vec<_> = configured.iter().map(spelt_out).collect();
    let matches = inventory::assign(
        &configured.iter().map(described).collect::<Vec<_>>(),
        &detected.iter().map(described).collect::<Vec<_>>(),
    );
    let mut pairs: Vec<_> = configured.into_iter().zip(matches).collect();
    pairs.sort_by_key(|(_, found)| found.unwrap_or(usize::MAX));
    let complete = |(gpu, found): (Record, Option<usize>)| {
        let Some(detected) = found.map(|found| &detected[found]) else {
            return (gpu, None);
        };
        // Flags that gres.conf does not set are those of the detected vendor.
        let flags = match gpu.flags & sys::GRES_CONF_ENV_DEF {
            0 => gpu.flags | detected.flags & !sys::GRES_CONF_ENV_SET,
            _ => gpu.flags & !sys::GRES_CONF_ENV_SET | detected.flags,
        };
        let flags = flags & !sys::GRES_CONF_HAS_TYPE | gpu.flags & sys::GRES_CONF_HAS_TYPE;
        let record = Record {
            flags,
            gres_type: gpu.gres_type,
            cores: gpu.cores.or(detected.cores.clone()),
            cpus: gpu.cpus.or(detected.cpus.clone()),
            links: gpu.links.or(detected.links.clone()),
            ..detected.clone()
        };
        (record, found)
    };
    pairs.into_iter().map(complete).unzip()
}

fn from_nvml(
    configured: &[Record],
    found: &Inventory,
    node: &sys::node_config_load_t,
) -> Result<Vec<Record>, Refusal> {
    let detected: Vec<_> = found
        .0
        .iter()
        .map(|device| record_of(device, found, node))
        .collect();
    let (mut gpus, matches) = merge(configured, &detected);
    if let Some(gpu) = gpus.iter().find(|gpu| gpu.file.is_none()) {
        let wanted = configured
            .iter()
            .filter(|other| other.gres_type == gpu.gres_type)
            .count();
        let gpu_type = gpu
            .gres_type
            .as_ref()
            .map_or(String::new(), |name| format!("{name}:"));
        return Err(found.mismatch(&format!(
            "slurm.conf gives this node gpu:{gpu_type}{wanted}"
        )));
    }
    let devices: Vec<_> = matches.iter().flatten().map(|&at| &found.0[at]).collect();
    let all_matched = devices.len() == gpus.len();
    for ((gpu, device), &at) in gpus.iter_mut().zip(&devices).zip(matches.iter().flatten()) {
        let file = &device.files[0];
        let near = gpu
            .cpus
            .as_ref()
            .is_none_or(|cpus| cpus.iter().any(|cpu| device.cpus.contains(cpu)));
        if let (false, Some(cores)) = (near || device.cpus.is_empty(), &detected[at].cores) {
            refuse!(
                "gres.conf puts {file} near other cores than NVML does; write Cores={cores}, or leave Cores out"
            );
        }
        let links = inventory::links_value(device, &devices).filter(|_| all_matched);
        match (&gpu.links, links) {
            (Some(written), Some(links)) if *written != links => {
                refuse!(
                    "gres.conf gives {file} other links than NVML does; write Links={links}, or leave Links out"
                )
            }
            (None, links) => gpu.links = links,
            _ => {}
        }
    }
    Ok(gpus)
}

fn record_of(device: &Device, found: &Inventory, node: &sys::node_config_load_t) -> Record {
    let (sockets, cores_per_socket) =
        conf::own_node().map_or((1, 1), |own| (own.sockets, own.cores_per_socket));
    let near = detect::cores_of(&device.cpus, node)
        .into_iter()
        .map(|core| core / cores_per_socket.max(1));
    let mut flags = sys::GRES_CONF_HAS_FILE | sys::GRES_CONF_ENV_NVML;
    if device.profile.is_some() {
        flags |= sys::GRES_CONF_HAS_MULT;
    }
    // `shard` and `mps` name cards from these records, and beside slices only UUIDs work.
    if found.has_slices() {
        flags |= version::UUID_FLAG.unwrap_or(0);
    }
    Record {
        name: GPU.to_owned(),
        flags,
        count: 1,
        cpu_count: node.cpu_cnt,
        cores: Some(inventory::cores_value(near, sockets, cores_per_socket)),
        cpus: Some(device.cpus.clone()).filter(|cpus| !cpus.is_empty()),
        file: Some(device.files.join(",")),
        links: None,
        gres_type: Some(device.full_type()),
        unique_id: found.has_slices().then(|| device.uuid.clone()),
    }
}

//! From a node's config and its hardware to its cards and pools, or to what is wrong. slurmd,
//! `sgpumem check` and `sgpumem config` all go through here, so they cannot disagree.

use std::collections::{BTreeMap, BTreeSet};

use super::cards::{Card, CardTable};
use super::config::{Count, Detection, Gpu, NodeConfig, Site};
use super::cores::Judgement;
use super::detection;
use super::hardware::Hardware;
use super::inventory::{Device, Inventory};
use super::pools::{self, Sizes};
use crate::gres::entries;
use crate::placement::node_gres::offered;
use crate::{Change, Error, GPU, GPU_MEM, OTHER_SHARED_GRES, Result, error, refuse};

#[derive(Debug, Clone, Default)]
pub struct Resolved {
    /// What Slurm is to register, in the order of its bitmaps.
    pub gpus: Vec<Gpu>,
    /// The MiB of each of those. Empty if the node offers no `gpu_mem`.
    pub pools: Vec<u64>,
    /// `None` if the hardware was not seen.
    pub table: Option<CardTable>,
    /// What runs safely, and is probably not what was meant.
    pub warnings: Vec<Error>,
}

/// With no `hardware`, as on another host, it applies the rules that need none.
pub fn resolve(site: &Site, config: &NodeConfig, hardware: Option<&Hardware>) -> Result<Resolved> {
    let is_shared = !config.counts.is_empty();
    if is_shared {
        check_can_share(config)?;
    }
    let mut gpus = match (&config.detection, hardware) {
        (Detection::ByDriver, Some(hardware)) if !config.gpus.is_empty() => {
            detection::by_driver(&config.gpus, hardware, config.topology)?
        }
        (Detection::Found(detected), _) => detection::merge(&config.gpus, detected),
        _ => config.gpus.clone(),
    };
    let awaits_detection = match config.detection {
        Detection::ByDriver => hardware.is_none(),
        Detection::Unknown => gpus.iter().any(|gpu| gpu.files.is_empty()),
        Detection::Off | Detection::Found(_) => false,
    };
    if !awaits_detection {
        require_files(&gpus)?;
    }
    check_files_differ(&gpus)?;
    check_links(&gpus)?;
    let mut warnings = Vec::new();
    for gpu in &mut gpus {
        gpu.gpu_type = as_in_slurm_conf(&gpu.gpu_type, GPU, config);
        warnings.extend(settle_cores(gpu, site, config)?);
    }

    let hardware = hardware.filter(|_| !awaits_detection);
    let mut devices = Vec::new();
    for gpu in &gpus {
        let device = hardware.map_or(Ok(None), |hardware| hardware.identify(gpu));
        devices.push(device.map_err(|error| error.at(&gpu.place))?);
    }
    let mut pools = Vec::new();
    if is_shared {
        let split = split_counts(config, &gpus, &devices, hardware.is_some())?;
        warnings.extend(split.warnings);
        pools = split.pools;
    }
    let mut table = None;
    if let Some(hardware) = hardware {
        let cards = table.insert(card_table(site, &gpus, &devices, hardware)?);
        match check_names_differ(cards) {
            Err(error) if is_shared => return Err(error),
            // Slurm's own gres/gpu takes any files, and names them by position.
            Err(_) => {
                for (position, card) in (0..).zip(&mut cards.cards) {
                    card.number = position;
                }
            }
            Ok(()) => {}
        }
        if let Some(inventory) = hardware.inventory.as_ref() {
            if is_shared && devices.iter().any(Option::is_some) {
                check_jobs_are_told(site, cards, inventory)
                    .map_err(|error| error.at(&gpus[0].place))?;
            }
            warnings.extend(unused_devices(inventory, gpus.len()));
        }
    }
    Ok(Resolved {
        gpus,
        pools,
        table,
        warnings,
    })
}

/// Refuses what would let Slurm put a whole-GPU job on a shared card.
fn check_can_share(config: &NodeConfig) -> Result {
    for entry in entries(&config.gres).filter(|entry| entry.count() > 0) {
        let name = entry.name;
        if OTHER_SHARED_GRES.contains(&name) {
            let others = entries(&config.gres).filter(|other| other.name != name);
            let others: Vec<_> = others.map(|other| other.text).collect();
            refuse!(
                NodeLines,
                "Slurm keeps whole-GPU jobs off only one of {name} and gpu_mem on a node",
                "remove {name} from the node's Gres= in slurm.conf, and its lines from gres.conf",
                Change::SetKey("Gres", others.join(","))
            );
        }
        if entry.is_no_consume() && [GPU, GPU_MEM].contains(&name) {
            let counted = config
                .gres
                .replace(entry.text, &entry.text.replace(":no_consume", ""));
            refuse!(
                NodeLines,
                "with no_consume Slurm does not count the use of {name}, and overbooks",
                "remove :no_consume from the node's Gres= in slurm.conf",
                Change::SetKey("Gres", counted)
            );
        }
    }
    if let Some(gpu) = config.gpus.iter().find(|gpu| gpu.flags.count_only) {
        let error = error!(
            NodeLines,
            "gpu has Flags=CountOnly, so a whole-GPU job is not told its card, and may use a shared one",
            "remove CountOnly from the gpu lines in gres.conf",
            Change::RemoveItem("Flags", "CountOnly")
        );
        return Err(error.at(&gpu.place));
    }
    Ok(())
}

/// Slurm drops a GPU that has none, and the node then falls short of its count.
fn require_files(gpus: &[Gpu]) -> Result {
    let Some(first) = gpus.iter().find(|gpu| gpu.files.is_empty()) else {
        return Ok(());
    };
    let alike = || gpus.iter().filter(|gpu| gpu.gpu_type == first.gpu_type);
    let (promised, missing) = (
        alike().count(),
        alike().filter(|gpu| gpu.files.is_empty()).count(),
    );
    let (listed, last) = (promised - missing, promised - 1);
    let of_type = first
        .gpu_type
        .as_ref()
        .map_or(String::new(), |name| format!(" Type={name}"));
    let error = error!(
        NodeLines,
        "slurm.conf gives the node {promised} GPU(s){of_type}, and gres.conf lists device files for {listed}, \
         so {missing} GPU(s) have no device file",
        "write Name=gpu{of_type} File=/dev/nvidia[0-{last}], or what `sgpumem config` prints",
        Change::DescribeCards
    );
    Err(error.at(alike().find_map(|gpu| gpu.place.as_ref())))
}

fn check_files_differ(gpus: &[Gpu]) -> Result {
    let mut seen = BTreeSet::new();
    match gpus
        .iter()
        .find(|gpu| !gpu.files.is_empty() && !seen.insert(&gpu.files))
    {
        Some(gpu) => {
            let files = gpu.files.join(",");
            let error = error!(
                NodeLines,
                "{files} is listed twice",
                "list each GPU once",
                Change::DescribeCards
            );
            Err(error.at(&gpu.place))
        }
        None => Ok(()),
    }
}

/// The controller rejects a node on which a `Links` value is longer than its list of GPUs.
fn check_links(gpus: &[Gpu]) -> Result {
    let count = gpus.len();
    for gpu in gpus {
        let links = gpu
            .links
            .as_ref()
            .map_or(0, |links| links.split(',').count());
        if links > count {
            let error = error!(
                NodeLines,
                "a GPU's Links= has {links} numbers, and the node has {count} GPU(s)",
                "give it one number for each GPU, or leave Links out",
                Change::RemoveKey("Links".to_owned())
            );
            return Err(error.at(&gpu.place));
        }
    }
    Ok(())
}

/// slurmd matches the two files' types in any letter case, and the controller only exactly.
fn as_in_slurm_conf(gres_type: &Option<String>, name: &str, config: &NodeConfig) -> Option<String> {
    let written = gres_type.as_deref()?;
    let types = || offered(&config.gres, name).filter_map(|entry| entry.gres_type());
    let exact = types().find(|other| *other == written);
    let found = exact.or_else(|| types().find(|other| other.eq_ignore_ascii_case(written)));
    Some(found.unwrap_or(written).to_owned())
}

/// Leaves a shared GPU with cores that the controller will take. Without them it drops a node's
/// counters for each card when the node registers again, and then overbooks. `Ok` may hold a warning.
fn settle_cores(gpu: &mut Gpu, site: &Site, config: &NodeConfig) -> Result<Option<Error>> {
    let is_shared = !config.counts.is_empty();
    let judgement = gpu
        .cores
        .as_ref()
        .map(|cores| config.topology.judge(cores, site.slurm));
    let warning = match judgement {
        None | Some(Judgement::Sound) => None,
        Some(Judgement::Ignored(mut warning)) => {
            if is_shared {
                gpu.cores = None;
            }
            warning.cause += ". Slurm ignores it, and from 24.11 rejects the node";
            Some(warning)
        }
        Some(_) if config.sockets_are_unknown => None,
        Some(Judgement::Obeyed(warning)) => Some(warning),
        Some(Judgement::Rejected(error)) => return Err(error.at(&gpu.place)),
    };
    if is_shared && gpu.cores.is_none() {
        gpu.cores = Some(config.topology.all_cores());
    }
    Ok(warning.map(|warning| warning.at(&gpu.place)))
}

fn split_counts(
    config: &NodeConfig,
    gpus: &[Gpu],
    devices: &[Option<&Device>],
    is_seen: bool,
) -> Result<pools::Split> {
    for device in devices.iter().flatten() {
        device.require_own_memory()?;
        device.require_shareable()?;
    }
    let all_known: Option<Vec<&Device>> = devices.iter().copied().collect();
    let sizes = match &all_known {
        Some(devices) => Sizes::Known(devices),
        None if is_seen || config.is_cloud => Sizes::Unknown,
        None => Sizes::KnownOnlyThere,
    };
    let respelt = |count: &Count| Count {
        gpu_type: as_in_slurm_conf(&count.gpu_type, GPU_MEM, config),
        ..count.clone()
    };
    let counts: Vec<_> = config.counts.iter().map(respelt).collect();
    let types: Vec<_> = gpus.iter().map(|gpu| gpu.gpu_type.as_deref()).collect();
    pools::split(&counts, &types, sizes)
}

fn card_table(
    site: &Site,
    gpus: &[Gpu],
    devices: &[Option<&Device>],
    hardware: &Hardware,
) -> Result<CardTable> {
    let mut table = CardTable {
        conf: site.conf.clone(),
        // CUDA's numbers skip a card that is cut into slices.
        use_uuids: hardware
            .inventory
            .as_ref()
            .is_some_and(Inventory::has_slices),
        ..CardTable::default()
    };
    let mut wants_uuids = site.conf.use_uuids;
    for (position, (gpu, device)) in (0..).zip(gpus.iter().zip(devices)) {
        let files = gpu.files.iter().map(|path| hardware.file(path));
        let files = files.collect::<Result<Vec<_>>>()?;
        let by_flag = gpu.flags.env_uuid && site.slurm.has_uuid_flag();
        // What Slurm's own detection would name it, if not by number.
        let slurms_name = gpu
            .unique_id
            .clone()
            .filter(|_| by_flag || !site.slurm.has_uuid_flag());
        wants_uuids |= by_flag && device.is_some();
        table.use_uuids |= slurms_name.is_some() && device.is_none();
        table.vendors = table.vendors.union(gpu.flags.vendors);
        let by_name = files.iter().find_map(|file| file.number);
        table.cards.push(Card {
            number: device
                .map(|device| device.index)
                .or(by_name)
                .unwrap_or(position),
            uuid: device.map(|device| device.uuid.clone()).or(slurms_name),
            files: files.iter().map(|file| file.device.clone()).collect(),
        });
    }
    if site.conf.use_uuids && table.cards.iter().any(|card| card.uuid.is_none()) {
        refuse!(
            OwnSetting,
            "gpu_mem.conf has DeviceNames=uuid, but NVML does not know every GPU",
            "remove that line"
        );
    }
    table.use_uuids |= wants_uuids;
    Ok(table)
}

/// Two cards under one name in `CUDA_VISIBLE_DEVICES` would be one card, overbooked.
fn check_names_differ(table: &CardTable) -> Result {
    let mut seen = BTreeMap::new();
    for card in &table.cards {
        let paths: Vec<_> = card.files.iter().map(|file| file.path.as_str()).collect();
        let paths = paths.join(",");
        let name = match table.uuid_of(card) {
            Some(uuid) => uuid.to_owned(),
            None if table.vendors.nvidia || card.uuid.is_some() => card.number.to_string(),
            None => continue,
        };
        if let Some(first) = seen.insert(name.clone(), paths.clone()) {
            refuse!(
                NodeLines,
                "{first} and {paths} would both be GPU {name} to a job",
                "in gres.conf give each GPU its own device file, such as /dev/nvidia[0-1]",
                Change::DescribeCards
            );
        }
    }
    Ok(())
}

/// A job that can open several cards and is told of none runs on the first.
fn check_jobs_are_told(site: &Site, table: &CardTable, inventory: &Inventory) -> Result {
    if !table.vendors.nvidia && !site.constrains_devices && inventory.0.len() > 1 {
        refuse!(
            NodeLines,
            "the gpu lines' Flags= leave CUDA_VISIBLE_DEVICES unset, so without ConstrainDevices every share would run on the first card",
            "remove Flags= from them, or add nvidia_gpu_env",
            Change::RemoveGpuFlags
        );
    }
    Ok(())
}

fn unused_devices(inventory: &Inventory, offered: usize) -> Option<Error> {
    let summary = inventory.summary();
    (inventory.0.len() > offered).then(|| {
        error!(
            NodeLines,
            "the driver has {summary}, and the node offers only {offered}",
            "if that is not meant, write the lines that `sgpumem config` prints"
        )
    })
}

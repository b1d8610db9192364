//! What a node's GPUs must be for Slurm to schedule them safely, whatever its hardware.

use std::collections::BTreeSet;

use super::config::{Gpu, NodeConfig, Site};
use super::cores::Judgement;
use crate::gres::entries;
use crate::placement::node_gres::offered;
use crate::{Change, Error, GPU, GPU_MEM, OTHER_SHARED_GRES, Result, error, refuse};

/// Refuses what would let Slurm put a whole-GPU job on a shared card.
pub fn check_can_share(config: &NodeConfig) -> Result {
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
    if let Some(gpu) = config.gpus.iter().find(|gpu| gpu.is_miscased) {
        let error = error!(
            NodeLines,
            "a gpu line's Name is not in lower case, so Slurm's gres/gpu would not tell a whole-GPU job its card",
            "write Name=gpu in gres.conf",
            Change::SetKey("Name", GPU.to_owned())
        );
        return Err(error.at(&gpu.place));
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
pub fn require_files(gpus: &[Gpu]) -> Result {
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

pub fn check_files_differ(gpus: &[Gpu]) -> Result {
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
pub fn check_links(gpus: &[Gpu], is_shared: bool) -> Result {
    // It reads links only where it keeps a table of the cards, which takes cores or a type.
    let has_table = |gpu: &Gpu| is_shared || gpu.cores.is_some() || gpu.gpu_type.is_some();
    if !gpus.iter().any(has_table) {
        return Ok(());
    }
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
pub fn as_in_slurm_conf(
    gres_type: &Option<String>,
    name: &str,
    config: &NodeConfig,
) -> Option<String> {
    let written = gres_type.as_deref()?;
    let types = || offered(&config.gres, name).filter_map(|entry| entry.gres_type());
    let exact = types().find(|other| *other == written);
    let found = exact.or_else(|| types().find(|other| other.eq_ignore_ascii_case(written)));
    Some(found.unwrap_or(written).to_owned())
}

/// Leaves a shared GPU with cores that the controller will take. Without them it drops a node's
/// counters for each card when the node registers again, and then overbooks. `Ok` may hold a warning.
pub fn settle_cores(gpu: &mut Gpu, site: &Site, config: &NodeConfig) -> Result<Option<Error>> {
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

//! This host's node against its device files, its driver and its enforcement.

use std::path::Path;

use gpu_mem_model::config::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::cards::Vendors;
use gpu_mem_model::node::inventory::{self, Described, Inventory, is_nvidia_card};
use gpu_mem_model::node::plan::{Configured, Plan};
use gpu_mem_model::preload::GUARD_FILE;
use gpu_mem_model::{GPU, MOST_GPUS, Refusal};
use gpu_mem_node::{devices, settings};
use gpu_mem_state::records::{Loaded, NodeFolder};

use super::findings::{Findings, RESTART_ALL, RESTART_SLURMD};
use super::{Config, Node, gres_conf, plugins};
use crate::config::{self, Machine};
use crate::installation::own_library;

pub fn check(config: &Config, node: &Node, findings: &mut Findings) {
    let Ok(conf) = settings::read(&config.slurm.path) else {
        return;
    };
    let mut gpus = listed_gpus(node);
    let detects = node.detector.as_deref() == Some("nvml");
    let real_name = |file: &String| {
        Path::new(file)
            .canonicalize()
            .map_or(file.clone(), |path| path.to_string_lossy().into_owned())
    };
    let nvidia = detects
        || gpus
            .iter()
            .flat_map(|gpu| &gpu.files)
            .any(|file| is_nvidia_card(&real_name(file)));
    let inventory = match nvidia
        .then(|| gpu_mem_vendor::discover(conf.driver_timeout))
        .transpose()
    {
        Ok(inventory) => inventory.flatten(),
        Err(refusal) => return findings.refusal("the driver", refusal, RESTART_SLURMD),
    };
    // Where the hardware has changed, the fix is the new lines themselves.
    let mut mismatch = |place: String, refusal: Refusal| match &inventory {
        Some(found)
            if refusal.0.contains("`sgpumem config`") || refusal.0.contains("/dev/nvidia-caps") =>
        {
            let lines = config::lines(&node.name, found, &Machine::probe(), 0).ok();
            let lines = lines.map_or(String::new(), |lines| {
                format!(
                    ":\nin slurm.conf, Gres={}\nin gres.conf,\n{}",
                    lines.gres,
                    lines.gres_conf.join("\n")
                )
            });
            let cause = refusal.0.split("; ").next().unwrap_or_default();
            let cause = format!(
                "{cause}; the driver has {}. The node will not start, or will drain, at its next restart",
                found.summary()
            );
            findings.fault(
                place,
                cause,
                format!("restore the lost card or the MIG layout, or write{lines}"),
                RESTART_ALL,
            );
        }
        _ => findings.refusal(place, refusal, RESTART_ALL),
    };
    let here = node.line.place.to_string();
    if let Err(refusal) = fill_in(&mut gpus, inventory.as_ref(), detects) {
        return mismatch(here, refusal);
    }
    if gpus.iter().any(|gpu| gpu.files.is_empty()) {
        return; // Another vendor's detection, which only slurmd can run.
    }
    let mut configured = Vec::new();
    for gpu in gpus {
        let found = devices::inspect(gpu.files, gpu.gpu_type).and_then(|found| {
            Plan::new(std::slice::from_ref(&found), inventory.as_ref())?;
            Ok(found)
        });
        match found {
            Ok(found) => configured.push(found),
            Err(refusal) => return mismatch(gpu.place, refusal),
        }
    }
    if node.offers_gpu_mem() {
        match plan(node, &configured, inventory.as_ref(), &conf, config) {
            Ok(wanted) => check_running(node, &wanted, inventory.is_some(), findings),
            Err(refusal) => return mismatch(here, refusal),
        }
    }
    if let Some(found) = inventory.filter(|found| found.0.len() > configured.len()) {
        let cause = format!(
            "the driver has {}, and the node offers only {}",
            found.summary(),
            configured.len()
        );
        findings.warning(
            &node.line.place,
            cause,
            "if that is not meant, write the lines that `sgpumem config` prints",
            RESTART_ALL,
        );
    }
}

/// One GPU that slurm.conf promises. It has no files if gres.conf leaves them to detection.
struct Listed {
    place: String,
    gpu_type: Option<String>,
    files: Vec<String>,
}

fn listed_gpus(node: &Node) -> Vec<Listed> {
    let mut gpus = Vec::new();
    for offer in node.offered(GPU) {
        let lines = node.lines_for(offer);
        let listed = lines.iter().flat_map(|line| {
            gres_conf::devices(line)
                .into_iter()
                .map(|files| (&line.place, files))
        });
        let all = listed
            .chain(std::iter::repeat((&node.line.place, Vec::new())))
            .take(offer.count.min(MOST_GPUS) as usize);
        gpus.extend(all.map(|(place, files)| Listed {
            place: place.to_string(),
            gpu_type: offer.gres_type.map(String::from),
            files,
        }));
    }
    gpus
}

/// Does what `AutoDetect=nvml` would.
fn fill_in(
    gpus: &mut Vec<Listed>,
    inventory: Option<&Inventory>,
    detects: bool,
) -> Result<(), Refusal> {
    let found = match inventory {
        _ if !detects || gpus.is_empty() => return Ok(()),
        Some(found) => found,
        None => gpu_mem_model::refuse!(
            "gres.conf has AutoDetect=nvml, but there is no NVIDIA driver; install it, or list the GPUs with File="
        ),
    };
    let names: Vec<_> = found
        .0
        .iter()
        .map(|device| (device.full_type(), device.files.join(",")))
        .collect();
    let files: Vec<_> = gpus.iter().map(|gpu| gpu.files.join(",")).collect();
    let detected: Vec<_> = names
        .iter()
        .map(|(name, files)| Described {
            gpu_type: Some(name),
            files: Some(files),
        })
        .collect();
    let wanted = gpus.iter().zip(&files).map(|(gpu, files)| Described {
        gpu_type: gpu.gpu_type.as_deref(),
        files: Some(files.as_str()).filter(|files| !files.is_empty()),
    });
    let mut pairs: Vec<_> = inventory::assign(&wanted.collect::<Vec<_>>(), &detected)
        .into_iter()
        .zip(gpus.drain(..))
        .collect();
    pairs.sort_by_key(|(at, _)| at.unwrap_or(usize::MAX));
    for (at, mut gpu) in pairs {
        match at {
            Some(at) => gpu.files = found.0[at].files.clone(),
            None if gpu.files.is_empty() => {
                return Err(found.mismatch("slurm.conf gives this node GPUs that it does not have"));
            }
            None => {}
        }
        gpus.push(gpu);
    }
    Ok(())
}

/// What the plugin would load now.
fn plan(
    node: &Node,
    gpus: &[Configured],
    inventory: Option<&Inventory>,
    conf: &GpuMemConf,
    config: &Config,
) -> Result<Loaded, Refusal> {
    let plan = Plan::new(gpus, inventory)?;
    let sets_cuda = |flags: &str| flags.contains("nvidia_gpu_env") || !flags.contains("_env");
    let nvidia = node
        .offered(GPU)
        .flat_map(|offer| node.lines_for(offer))
        .all(|line| line.get("Flags").is_none_or(sets_cuda));
    let table = plan.table(
        Vendors {
            nvidia,
            ..Vendors::default()
        },
        conf.clone(),
    )?;
    let pools = plan.pools(&node.counts())?;
    if node.detector.is_none() || plugins::has_our_gpu_plugin(config) {
        table.check_distinct()?;
    }
    Ok(Loaded { table, pools })
}

fn check_running(node: &Node, wanted: &Loaded, has_driver: bool, findings: &mut Findings) {
    let conf = &wanted.table.conf;
    let guard = conf
        .guard_path
        .as_ref()
        .map_or(own_library(GUARD_FILE), Into::into);
    if conf.guard && !guard.exists() {
        let cause = "the guard is missing, so jobs see the whole card and are ended instead of getting an out-of-memory error";
        findings.fault(
            guard.display(),
            cause,
            "install slurm-gpu-mem again, or mend GuardPath in gpu_mem.conf",
            RESTART_SLURMD,
        );
    }
    let folder = NodeFolder::new(&node.name);
    let Some(loaded) = folder.loaded() else {
        return;
    };
    let summary = |loaded: &Loaded| {
        let cards = loaded.table.cards.iter().zip(&loaded.pools);
        let mut cards: Vec<_> = cards
            .map(|(card, mib)| {
                format!(
                    "{} with {mib} MiB",
                    card.files.last().map_or("", |file| &file.path)
                )
            })
            .collect();
        cards.sort();
        cards.join(", ")
    };
    if summary(&loaded) != summary(wanted) {
        let cause = format!("slurmd last loaded an older config: {}", summary(&loaded));
        findings.fault(
            format!("slurmd on {}", node.name),
            cause,
            "nothing in the files needs changing",
            RESTART_ALL,
        );
    }
    if has_driver && !folder.is_watched() {
        let cause = "the watchdog is not running, so a job that gets past the guard is not stopped";
        findings.fault(
            format!("sgpumem-watch on {}", node.name),
            cause,
            "run `systemctl enable --now sgpumem-watch`",
            "",
        );
    }
}

//! `sgpumem config`: this node's lines, in a form that Slurm's own `gres/gpu` takes too.

use std::collections::BTreeSet;
use std::fs;

use gpu_mem_model::config::syntax;
use gpu_mem_model::node::inventory::{self, Device, Inventory};
use gpu_mem_model::size::{SMALLEST_SHARE_MIB, parse_mib};
use gpu_mem_node::settings;

use crate::config_files::{ConfigFile, slurm_conf_path};
use crate::{Outcome, installation};

#[derive(clap::Args)]
pub struct Options {
    /// The node's name in Slurm [default: as slurmd would find it]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Hold back this much more of each card or slice, beyond what the driver says that it keeps
    #[arg(long, value_name = "SIZE", value_parser = parse_mib, default_value = "0")]
    reserve: u64,
    /// Print only the lines of this file
    #[arg(long, value_name = "FILE", value_parser = ["slurm.conf", "gres.conf"])]
    only: Option<String>,
}

/// What `slurmd -C` says of the machine, without its name and GRES.
pub struct Machine {
    line: String,
    sockets: u32,
    cores_per_socket: u32,
}

impl Machine {
    pub fn probe() -> Self {
        let printed = installation::run("slurmd", &["-C"]).unwrap_or_default();
        let first = printed
            .lines()
            .find(|line| line.starts_with("NodeName="))
            .unwrap_or_default();
        let pairs = syntax::pairs(first).unwrap_or_default();
        let number = |name| {
            pairs
                .iter()
                .find(|(key, _)| *key == name)
                .and_then(|(_, value)| value.parse().ok())
                .unwrap_or(1)
        };
        let kept = pairs
            .iter()
            .filter(|(key, _)| !["NodeName", "Gres"].contains(key));
        Self {
            line: kept.map(|(key, value)| format!("{key}={value} ")).collect(),
            sockets: number("Boards") * number("SocketsPerBoard"),
            cores_per_socket: number("CoresPerSocket"),
        }
    }

    /// Slurm numbers sockets in the order of their ids.
    fn cores_near(&self, device: &Device) -> Option<String> {
        let package = |cpu: &usize| {
            let id = fs::read_to_string(format!(
                "/sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"
            ));
            id.ok()?.trim().parse::<u32>().ok()
        };
        let packages: BTreeSet<_> = (0..).map_while(|cpu| package(&cpu)).collect();
        let near = device
            .cpus
            .iter()
            .filter_map(package)
            .map(|id| packages.range(..id).count() as u32);
        (self.sockets > 1 && packages.len() == self.sockets as usize)
            .then(|| inventory::cores_value(near, self.sockets, self.cores_per_socket))
    }
}

pub struct Lines {
    /// The node's `Gres=` value.
    pub gres: String,
    pub gres_conf: Vec<String>,
}

pub fn lines(node: &str, found: &Inventory, machine: &Machine, reserve: u64) -> Outcome<Lines> {
    let devices: Vec<_> = found.0.iter().collect();
    let (mut gres_conf, mut types) = (Vec::new(), Vec::<(&str, u64, u64)>::new());
    for device in &devices {
        device.require_own_memory()?;
        let mib = device.usable_mib().saturating_sub(reserve);
        if mib < SMALLEST_SHARE_MIB {
            Err(format!(
                "holding back {reserve} MiB leaves {mib} MiB of a {}; hold back less",
                device.short_type()
            ))?;
        }
        let key = if device.profile.is_some() {
            "MultipleFiles"
        } else {
            "File"
        };
        let cores = machine
            .cores_near(device)
            .map_or(String::new(), |cores| format!(" Cores={cores}"));
        let links = inventory::links_value(device, &devices)
            .map_or(String::new(), |links| format!(" Links={links}"));
        let (name, files) = (device.short_type(), device.files.join(","));
        gres_conf.push((
            name,
            format!("NodeName={node} Name=gpu Type={name} {key}={files}{cores}{links}"),
        ));
        match types.iter_mut().find(|(known, _, _)| *known == name) {
            Some((_, count, total)) => (*count, *total) = (*count + 1, *total + mib),
            None => types.push((name, 1, mib)),
        }
    }
    // Slurm groups GPUs by type, and reads `Links` in that order.
    let is_grouped = gres_conf
        .is_sorted_by_key(|(name, _)| types.iter().position(|(known, _, _)| known == name));
    let without_links = |line: String| line.split(" Links=").next().unwrap_or_default().to_owned();
    let mut gres_conf: Vec<_> = gres_conf
        .into_iter()
        .map(|(_, line)| {
            if is_grouped {
                line
            } else {
                without_links(line)
            }
        })
        .collect();
    gres_conf.extend(
        types
            .iter()
            .map(|(name, _, mib)| format!("NodeName={node} Name=gpu_mem Type={name} Count={mib}")),
    );
    let gpus = types
        .iter()
        .map(|(name, count, _)| format!("gpu:{name}:{count}"));
    let memory = types
        .iter()
        .map(|(name, _, mib)| format!("gpu_mem:{name}:{mib}"));
    Ok(Lines {
        gres: gpus.chain(memory).collect::<Vec<_>>().join(","),
        gres_conf,
    })
}

fn stand_ins(node: &str) -> Lines {
    let gres_conf = [
        "# No NVIDIA GPU was found. For a trial with two stand-ins of 24 GiB, first run as root:",
        "#   mknod /dev/stand-in0 c 195 0; mknod /dev/stand-in1 c 195 1",
        &format!("NodeName={node} Name=gpu File=/dev/stand-in[0-1]"),
        &format!("NodeName={node} Name=gpu_mem Count=49152"),
    ];
    Lines {
        gres: "gpu:2,gpu_mem:49152".to_owned(),
        gres_conf: gres_conf.map(String::from).to_vec(),
    }
}

pub fn main(options: Options) -> Outcome {
    let path = slurm_conf_path();
    let node = options
        .node
        .unwrap_or_else(|| ConfigFile::read(&path).own_node());
    let machine = Machine::probe();
    let lines = match gpu_mem_vendor::discover(settings::read(&path)?.driver_timeout)?
        .filter(|found| !found.0.is_empty())
    {
        Some(found) => lines(&node, &found, &machine, options.reserve)?,
        None => stand_ins(&node),
    };
    let slurm_conf = format!(
        "SelectType=select/cons_tres\nGresTypes=gpu,gpu_mem\nJobSubmitPlugins=gpu_mem\nCliFilterPlugins=gpu_mem\n\
         NodeName={node} {}Gres={}",
        machine.line, lines.gres
    );
    match options.only.as_deref() {
        None => println!(
            "# slurm.conf\n{slurm_conf}\n\n# gres.conf\n{}",
            lines.gres_conf.join("\n")
        ),
        Some("slurm.conf") => println!("{slurm_conf}"),
        Some(_) => println!("{}", lines.gres_conf.join("\n")),
    }
    Ok(())
}

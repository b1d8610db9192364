//! `sgpumem config`: this node's lines, in a form that Slurm's own `gres/gpu` takes too.

use std::path::Path;

use gpu_mem_model::config::describe::{self, Description};
use gpu_mem_model::config::examine::{GpuPlugin, Host, examine};
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::config::nodes::{NodeIndex, NodeLine, SlurmFiles};
use gpu_mem_model::config::slurm_conf::SlurmConf;
use gpu_mem_model::node::config::Site;
use gpu_mem_model::node::cores::Topology;
use gpu_mem_model::size::parse_mib;
use gpu_mem_model::syntax;
use gpu_mem_node::config_files::{first_own_node, read_slurm_conf};
use gpu_mem_node::programs::run;
use gpu_mem_node::settings;

use crate::host::ThisHost;
use crate::installation::assumed_slurm_version;
use crate::outcome::Outcome;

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

fn parse(name: &str, text: &str) -> ConfigFile {
    ConfigFile::read(Path::new(name), "", &|_| Ok(text.to_owned()))
}

/// The node's line with what `slurmd -C` says of the machine, without its GRES.
fn node_line(node: &str) -> String {
    let printed = run("slurmd", &["-C"]).unwrap_or_default();
    let line = printed.lines().find(|line| line.starts_with("NodeName="));
    let pairs = syntax::pairs(line.unwrap_or_default()).unwrap_or_default();
    let machine = pairs
        .iter()
        .filter(|(key, _)| !["NodeName", "Gres"].contains(key));
    machine.fold(format!("NodeName={node}"), |line, (key, value)| {
        format!("{line} {key}={value}")
    })
}

fn topology(node_line: &str) -> Topology {
    let file = parse("slurm.conf", node_line);
    let line = NodeLine::all(&file).next();
    line.map(|line| line.topology()).unwrap_or_default()
}

fn slurm_conf(node_line: &str, description: &Description) -> String {
    let settings = SlurmConf::default().required_settings().into_iter();
    let settings: String = settings
        .map(|(key, value)| format!("{key}={value}\n"))
        .collect();
    format!("{settings}{node_line} Gres={}", description.gres)
}

fn stand_ins(node: &str) -> Description {
    let gres_conf = [
        "# No NVIDIA GPU was found. For a trial with two stand-ins of 24 GiB, first run as root:",
        "#   mknod /dev/stand-in0 c 195 0; mknod /dev/stand-in1 c 195 1",
        &format!("NodeName={node} Name=gpu File=/dev/stand-in[0-1]"),
        &format!("NodeName={node} Name=gpu_mem Count=49152"),
    ];
    Description {
        gres: "gpu:2,gpu_mem:49152".to_owned(),
        gres_conf: gres_conf.map(String::from).to_vec(),
    }
}

/// The lines can be right and the node still not start, as with a card in an exclusive mode.
fn say_what_slurmd_would_refuse(slurm_conf: &str, gres_conf: &str, host: &ThisHost) -> Outcome {
    let files = SlurmFiles {
        slurm: parse("slurm.conf", slurm_conf),
        gres: parse("gres.conf", gres_conf),
    };
    for (finding, _) in examine(&files, &NodeIndex::new(&files)?, &[], host).findings {
        if finding.is_fault {
            let (cause, fix) = (finding.error.cause, finding.error.fix);
            eprintln!("sgpumem: slurmd would not start with these lines yet: {cause}; {fix}");
        }
    }
    Ok(())
}

pub fn main(options: Options) -> Outcome {
    let present = read_slurm_conf();
    present.check_size()?;
    let node = options.node.unwrap_or_else(|| first_own_node(&present));
    let site = Site {
        slurm: assumed_slurm_version(),
        conf: settings::read(&present.path)?,
        constrains_devices: false,
    };
    let host = ThisHost::new(site, std::slice::from_ref(&node), GpuPlugin::Slurms);
    let node_line = node_line(&node);
    let topology = topology(&node_line);
    let inventory = host
        .survey(&[], true, topology)?
        .inventory
        .filter(|found| !found.0.is_empty());
    let description = match &inventory {
        Some(found) => describe::lines(
            &node,
            &describe::from_inventory(found, topology, options.reserve, &[])?,
        ),
        None => stand_ins(&node),
    };
    let (slurm_conf, gres_conf) = (
        slurm_conf(&node_line, &description),
        description.gres_conf.join("\n"),
    );
    match options.only.as_deref() {
        None => println!("# slurm.conf\n{slurm_conf}\n\n# gres.conf\n{gres_conf}"),
        Some("slurm.conf") => println!("{slurm_conf}"),
        Some(_) => println!("{gres_conf}"),
    }
    if inventory.is_some() {
        say_what_slurmd_would_refuse(&slurm_conf, &gres_conf, &host)?;
    }
    Ok(())
}

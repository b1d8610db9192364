//! `sgpumem config`: what to add to a site's files so that this node offers `gpu_mem`.

use std::slice;

use gpu_mem_model::config::adopt::{self, Cards, Proposal, Wishes};
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::config::nodes::SlurmFiles;
use gpu_mem_model::node::config::Site;
use gpu_mem_model::size::{parse_mib, parse_share_mib};
use gpu_mem_model::{Result, syntax};
use gpu_mem_node::config_files::{first_own_node, own_nodes, read_slurm_files};
use gpu_mem_node::programs::run;
use gpu_mem_node::settings;

use crate::host::ThisHost;
use crate::installation::{assumed_slurm_version, gpu_plugin};
use crate::outcome::Outcome;
use crate::proposal::{self, Section};

#[derive(clap::Args)]
pub struct Options {
    /// The node's name in Slurm [default: as slurmd would find it]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Hold back this much more of each card or slice, beyond what the driver says that it keeps
    #[arg(long, value_name = "SIZE", value_parser = parse_mib)]
    reserve: Option<u64>,
    /// The memory of one card, where no driver tells it: 80G, or for each type a100=80G
    #[arg(long, value_name = "[TYPE=]SIZE", value_parser = parse_size, value_delimiter = ',', group = "cards")]
    size: Vec<(Option<String>, u64)>,
    /// Describe the cards that the driver has, in place of the node's present GPU lines
    #[arg(long, group = "cards")]
    anew: bool,
    /// Describe two device files with no GPU behind them, for a trial
    #[arg(long, group = "cards")]
    stand_ins: bool,
    /// Print only the lines of this file
    #[arg(long, value_name = "FILE", value_parser = ["slurm.conf", "gres.conf"])]
    only: Option<String>,
}

impl Options {
    fn wishes(&self) -> Wishes {
        let cards = if self.anew {
            Cards::Anew
        } else if self.stand_ins {
            Cards::StandIns
        } else if self.size.is_empty() {
            Cards::Listed
        } else {
            Cards::OfSizes(self.size.clone())
        };
        Wishes {
            cards,
            reserve: self.reserve,
        }
    }
}

fn parse_size(text: &str) -> Result<(Option<String>, u64)> {
    match text.split_once('=') {
        Some((gpu_type, size)) => Ok((Some(gpu_type.trim().to_owned()), parse_share_mib(size)?)),
        None => Ok((None, parse_share_mib(text)?)),
    }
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

/// A site that is yet to write its slurm.conf gets all the lines.
fn present_files() -> SlurmFiles {
    let mut files = read_slurm_files();
    if matches!(files.slurm.path.try_exists(), Ok(false)) {
        files.slurm = ConfigFile::empty(&files.slurm.path);
    }
    files
}

pub fn main(options: Options) -> Outcome {
    let files = present_files();
    files.slurm.check_size()?;
    let node = (options.node.clone()).unwrap_or_else(|| first_own_node(&files.slurm));
    let site = Site {
        slurm: assumed_slurm_version(),
        conf: settings::read(&files.slurm.path)?,
        constrains_devices: false,
    };
    // With the sizes given, any host will do.
    let is_here = options.size.is_empty() || own_nodes(&files.slurm).contains(&node);
    let here = if is_here { slice::from_ref(&node) } else { &[] };
    let host = ThisHost::new(site, here, gpu_plugin(&files.slurm));
    let Proposal {
        slurm_conf,
        gres_conf,
        notes,
        faults,
    } = adopt::propose(&files, &node, || node_line(&node), &options.wishes(), &host)?;

    let sections = [
        Section::of_edits("slurm.conf", &slurm_conf),
        Section::of_edits("gres.conf", &gres_conf),
    ];
    proposal::print(&notes, &sections, options.only.as_deref());
    for fault in faults {
        eprintln!("sgpumem: slurmd would not start with these lines yet: {fault}");
    }
    Ok(())
}

//! `sgpumem check`: what is wrong with a setup, where, and what to do about it.

mod cluster;
mod daemons;
mod findings;
mod gres_conf;
mod hardware;
mod job;
mod node;
mod plugins;

use gpu_mem_model::GPU_MEM;

use crate::Outcome;
use crate::config_files::{ConfigFile, slurm_conf_path};
use findings::Findings;
use node::Node;

#[derive(clap::Args)]
pub struct Options {
    /// Check this node [default: this host's node, or on other hosts every node's config]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Say why this job waits for GPU memory
    #[arg(long, value_name = "ID", conflicts_with = "node")]
    job: Option<u32>,
    /// Fail only where slurmd would start unsafely, and ask no daemon or driver
    #[arg(long, conflicts_with = "job")]
    before_slurmd: bool,
}

/// The config files, read once.
pub struct Config {
    slurm: ConfigFile,
    gres: ConfigFile,
}

impl Config {
    fn uses_gpu_mem(&self) -> bool {
        self.slurm.lists("GresTypes", GPU_MEM)
    }
}

pub fn main(options: Options) -> Outcome {
    if let Some(id) = options.job {
        return job::explain(id);
    }
    let slurm = ConfigFile::read(&slurm_conf_path());
    let config = Config {
        gres: slurm.read_beside("gres.conf"),
        slurm,
    };
    let own = config.slurm.own_nodes();
    let wanted = options.node.map_or(own.clone(), |name| vec![name]);
    let nodes = Node::all(&config, &wanted);
    let mut findings = Findings::default();
    if options.before_slurmd {
        // Slurm and the plugin refuse for themselves whatever else is wrong.
        plugins::check_for_slurmd(&config, &mut findings);
        if nodes
            .iter()
            .any(|node| own.contains(&node.name) && node.offers_gpu_mem())
        {
            cluster::check_safety(&config, &mut findings);
        }
        return findings.finish(None);
    }
    if let ([name], true, true) = (
        &wanted[..],
        nodes.is_empty(),
        config.slurm.errors.is_empty(),
    ) {
        Err(format!(
            "{} has no NodeName line for {name}",
            config.slurm.path.display()
        ))?;
    }

    if cluster::check_syntax(&config, &mut findings) {
        cluster::check(&config, &nodes, &mut findings);
        plugins::check(&config, &mut findings);
        gres_conf::check_lines(&config, &mut findings);
        for node in &nodes {
            let is_here = own.contains(&node.name);
            if node.check(&config, is_here, &mut findings) && is_here {
                hardware::check(&config, node, &mut findings);
            }
        }
        daemons::check(&config, &nodes, &mut findings);
    }
    let scope = match &nodes[..] {
        [node] if own.contains(&node.name) => node.name.clone(),
        _ => format!(
            "the config of {} node(s); run it on a node to check its GPUs too",
            nodes.len()
        ),
    };
    findings.finish(Some(&scope))
}

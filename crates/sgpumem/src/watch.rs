//! `sgpumem watch`: runs the watchdog for this host's node.

use gpu_mem_model::error;
use gpu_mem_node::config_files::{own_node, slurm_conf_path};
use gpu_mem_node::settings;

use crate::outcome::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// The node's name in Slurm [default: SLURMD_NODENAME, or as slurmd would find it]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

pub fn main(options: Options) -> Outcome {
    if uzers::get_effective_uid() != 0 {
        Err(error!(
            Request,
            "the watchdog must run as root", "start it with `systemctl start sgpumem-watch`"
        ))?;
    }
    let path = slurm_conf_path();
    let node = options.node.unwrap_or_else(own_node);
    match gpu_mem_watchdog::watch(&node, settings::read(&path)?)? {}
}

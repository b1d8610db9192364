//! `sgpumem limits`: the limits and billing weights on `gres/gpu_mem` that match a site's on `gres/gpu`.

pub mod site;

use std::time::Duration;

use gpu_mem_model::config::accounting::{self, Plan};
use gpu_mem_model::config::nodes::NodeIndex;
use gpu_mem_model::error;
use gpu_mem_node::config_files::read_slurm_files;
use gpu_mem_node::settings;

use crate::outcome::Outcome;
use crate::proposal::{self, Section};

const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Options {
    /// Print only the lines for slurm.conf, or only the commands
    #[arg(long, value_name = "PART", value_parser = ["slurm.conf", "sacctmgr"])]
    only: Option<String>,
}

pub fn main(options: Options) -> Outcome {
    let files = read_slurm_files();
    if let Some(fault) = files.slurm.errors.first() {
        Err(fault.clone())?;
    }
    let index = NodeIndex::new(&files)?;
    let rules = settings::read(&files.slurm.path)?.rules;
    let sharing = site::sharing(&files, &index, &rules);
    if sharing.is_nowhere() {
        let error = error!(
            Request,
            "no partition has a node with gpu_mem, so the cards' sizes are not known",
            "first add the lines that `sgpumem config` prints"
        );
        Err(error.at(&files.slurm.whole()))?;
    }
    if !site::has_database(&files.slurm) {
        println!("# Without slurmdbd, Slurm neither limits nor bills GPUs or shares.");
        return Ok(());
    }
    let database = site::database(&files.slurm, PATIENCE)?;
    let Plan {
        slurm_conf,
        commands,
        mut notes,
    } = accounting::plan(&sharing, &database);
    if !slurm_conf.is_empty() && !commands.is_empty() {
        notes.push(
            "Change slurm.conf and restart slurmctld before you run the commands.".to_owned(),
        );
    }
    let sections = [
        Section::of_edits("slurm.conf", &slurm_conf),
        Section {
            name: "sacctmgr",
            lines: commands,
        },
    ];
    proposal::print(&notes, &sections, options.only.as_deref());
    Ok(())
}

//! Gathers what limits and billing depend on: where shares can run, and what slurmdbd holds.

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::thread;
use std::time::Duration;

use gpu_mem_model::config::accounting::Sharing;
use gpu_mem_model::config::accounting::database::{self, Database};
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::config::nodes::{NodeIndex, SlurmFiles};
use gpu_mem_model::placement::rules::Rules;
use gpu_mem_model::{Result, error};
use gpu_mem_node::programs::run_within;

use crate::host::controller_listens;
use crate::slurm::controller;

/// From the files, so that it can be known before a restart. Only the controller knows of dynamic nodes.
pub fn sharing<'a>(files: &'a SlurmFiles, index: &NodeIndex<'a>, rules: &Rules) -> Sharing<'a> {
    let mut dynamic_nodes = Vec::new();
    if files.slurm.value("MaxNodeCount").is_some() && controller_listens(&files.slurm) {
        let listed: HashSet<_> = index.nodes.iter().map(|node| &node.name).collect();
        let live = controller::snapshot(false).unwrap_or_default().nodes;
        let unlisted = live.into_iter().filter(|node| !listed.contains(&node.name));
        dynamic_nodes.extend(unlisted.map(|node| (node.partitions, node.gres)));
    }
    Sharing::new(files, index, &dynamic_nodes, rules)
}

pub fn has_database(slurm_conf: &ConfigFile) -> bool {
    let storage = slurm_conf.value("AccountingStorageType");
    storage.is_some_and(|plugin| plugin.to_ascii_lowercase().ends_with("slurmdbd"))
}

/// sacctmgr would wait a quarter of an hour for a slurmdbd that hangs.
pub fn database(slurm_conf: &ConfigFile, patience: Duration) -> Result<Database> {
    let cluster = slurm_conf
        .value("ClusterName")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let ask = |query: &[String]| {
        let arguments: Vec<_> = query.iter().map(String::as_str).collect();
        run_within(patience, "sacctmgr", &arguments).map_err(|said| {
            let said = said.to_string();
            let said = said.lines().next().unwrap_or_default();
            error!(
                Daemon,
                "cannot read the limits from slurmdbd: {said}",
                "see that it runs, and that `sacctmgr show qos` answers on this host"
            )
        })
    };
    let [associations, qos] = database::queries(&cluster);
    let (associations, qos) = thread::scope(|scope| {
        let qos = scope.spawn(|| ask(&qos));
        (
            ask(&associations),
            qos.join().unwrap_or_else(|panic| resume_unwind(panic)),
        )
    });
    Database::parse(&cluster, &associations?, &qos?)
}

//! Settings under which shares run, and do less good than they could.

use std::collections::HashSet;

use gpu_mem_model::config::file::{ConfigFile, Line};
use gpu_mem_model::config::nodes::{IndexedNode, NodeIndex};
use gpu_mem_model::placement::node_gres::{gpu_count, offers_gpu_mem};
use gpu_mem_model::placement::rules::Rules;
use gpu_mem_model::{Change, Error, error, quoted};

/// The next steps, where the examined nodes have GPUs and none offers `gpu_mem`.
pub fn how_to_adopt(index: &NodeIndex, nodes: &[IndexedNode]) -> Option<String> {
    let gres = |node: &IndexedNode| index.line_of(node).gres();
    if nodes.iter().map(gres).any(offers_gpu_mem) {
        return None;
    }
    let name = &nodes
        .iter()
        .find(|node| gpu_count(gres(node), None) > 0)?
        .name;
    Some(format!(
        "{name} has GPUs and offers no gpu_mem yet. To add it, with jobs running:
  1. Run `sgpumem config` on each kind of GPU node, and make the changes that it prints.
  2. If you limit or bill GPUs, run `sgpumem limits`, and make its changes to slurm.conf.
  3. Copy the files to every host, and run `sgpumem check` on each GPU node.
  4. Stop slurmctld and then slurmd. Start slurmctld and then slurmd.
  5. Run the commands that `sgpumem limits` prints."
    ))
}

pub fn no_default_memory(slurm_conf: &ConfigFile) -> Option<Error> {
    let parameters = slurm_conf.value("SelectTypeParameters");
    let counts_memory = parameters.is_none_or(|list| list.to_lowercase().contains("memory"));
    let has_default = |line: &Line| {
        line.get("DefMemPerCPU")
            .or(line.get("DefMemPerNode"))
            .is_some()
    };
    if !counts_memory || slurm_conf.lines.iter().any(has_default) {
        return None;
    }
    let warning = error!(
        ClusterSetting,
        "a job with no --mem takes all of its node's host memory, so no other can share its GPU",
        "write a default, such as DefMemPerCPU=2048",
        Change::SetKey("DefMemPerCPU", "2048".to_owned())
    );
    Some(warning.at(&slurm_conf.place_of("SelectTypeParameters")))
}

pub fn unconstrained_devices(slurm_conf: &ConfigFile, cgroup_conf: &ConfigFile) -> Option<Error> {
    let is_on = |yes| cgroup_conf.lists("ConstrainDevices", yes);
    let place = if !["yes", "true", "1", "up"].into_iter().any(is_on) {
        cgroup_conf.place_of("ConstrainDevices")
    } else if !slurm_conf
        .value("TaskPlugin")
        .is_some_and(|plugins| plugins.contains("cgroup"))
    {
        slurm_conf.place_of("TaskPlugin")
    } else {
        return None;
    };
    let warning = error!(
        ClusterSetting,
        "without ConstrainDevices any job can open any GPU",
        "write ConstrainDevices=yes in cgroup.conf, and add task/cgroup to TaskPlugin in slurm.conf"
    );
    Some(warning.at(&place))
}

/// A mistyped name would leave its line without effect. Partitions and nodes can also be made at run time.
pub fn rule_for_unknown_name(
    rules: &Rules,
    slurm_conf: &ConfigFile,
    index: &NodeIndex,
) -> Option<Error> {
    let partitions = slurm_conf
        .lines
        .iter()
        .filter_map(|line| line.get("PartitionName"));
    let partitions: HashSet<_> = partitions.collect();
    let nodes: HashSet<_> = index.nodes.iter().map(|node| node.name.as_str()).collect();
    let partition = rules
        .partitions
        .keys()
        .find(|name| !partitions.contains(name.as_str()));
    let node = rules
        .keep_whole_by_node
        .keys()
        .find(|name| !nodes.contains(name.as_str()));
    let (kind, name) = partition
        .map(|name| ("partition", name))
        .or(node.map(|name| ("node", name)))?;
    let name = quoted(name);
    Some(error!(
        Request,
        "gpu_mem.conf has a line for {kind} {name}, which slurm.conf lacks",
        "write the name as slurm.conf does, in the same letter case, and run `scontrol reconfigure`"
    ))
}

//! The cluster-wide settings.

use gpu_mem_model::config::slurm_conf::SlurmConf;
use gpu_mem_model::placement::node_gres::offers;
use gpu_mem_model::{GPU_MEM, hostlist, quoted};
use gpu_mem_node::settings;

use super::findings::{Findings, RESTART_ALL, RESTART_SLURMD};
use super::{Config, Node};
use crate::config_files::Line;
use crate::installation::{self, Version};

/// Returns whether the files can be read at all.
pub fn check_syntax(config: &Config, findings: &mut Findings) -> bool {
    for (place, refusal) in config.slurm.errors.iter().chain(&config.gres.errors) {
        findings.refusal(place, refusal, RESTART_ALL);
    }
    for line in config.slurm.lines.iter().chain(&config.gres.lines) {
        // Slurm would take the rest of the line for part of a name.
        let names = ["NodeName", "Name", "Gres"]
            .into_iter()
            .filter_map(|key| line.get(key));
        for value in names.filter(|value| value.contains('=')) {
            let fix = "separate the keys with plain spaces, outside any quotes";
            findings.fault(
                &line.place,
                format!("{} is read as one value", quoted(value)),
                fix,
                RESTART_ALL,
            );
        }
        let lists = ["NodeName", "File", "Files", "MultipleFiles"]
            .into_iter()
            .filter_map(|key| line.get(key));
        lists
            .filter_map(|list| hostlist::expand(list).err())
            .for_each(|refusal| findings.refusal(&line.place, refusal, RESTART_ALL));
    }
    // Only Slurm knows all its keys and values. Expanding a name makes it read the file, and asks no daemon.
    if let (0, Err(said)) = (
        findings.faults(),
        installation::run("scontrol", &["show", "hostnames", "node"]),
    ) {
        let said = said.to_string();
        if said.contains("error:") || said.contains("fatal:") {
            findings.fault(
                config.slurm.whole(),
                format!("Slurm cannot read it:\n{said}"),
                "mend what it names",
                RESTART_ALL,
            );
        }
    }
    findings.faults() == 0
}

/// The plugins' own rules.
pub fn check_safety(config: &Config, findings: &mut Findings) {
    let slurm = &config.slurm;
    let defaults_to_linear =
        installation::slurm_version().is_some_and(|version| version < Version(23, 2, 0));
    let settings = SlurmConf {
        select_type: slurm.value("SelectType").unwrap_or(if defaults_to_linear {
            "select/linear"
        } else {
            "select/cons_tres"
        }),
        gres_types: slurm.value("GresTypes").unwrap_or_default(),
        job_submit_plugins: slurm.value("JobSubmitPlugins").unwrap_or_default(),
        slurmctld_parameters: slurm.value("SlurmctldParameters").unwrap_or_default(),
        multiple_sharing_gres_per_job: slurm
            .lists("SelectTypeParameters", "MULTIPLE_SHARING_GRES_PJ"),
    };
    for fault in settings.faults() {
        findings.fault(
            slurm.place_of(fault.key),
            fault.cause,
            fault.fix,
            RESTART_ALL,
        );
    }
}

pub fn check(config: &Config, nodes: &[Node], findings: &mut Findings) {
    let slurm = &config.slurm;
    let listed: Vec<_> = slurm
        .value("GresTypes")
        .into_iter()
        .flat_map(|list| list.split(','))
        .collect();
    let mut missing: Vec<_> = nodes
        .iter()
        .flat_map(|node| offers(node.gres()))
        .map(|offer| offer.name)
        .collect();
    missing.retain(|name| !listed.contains(name));
    missing.sort();
    missing.dedup();
    if !missing.is_empty() {
        let cause = format!(
            "a node has Gres={}, which GresTypes does not list, so jobs get \"Invalid generic resource (gres) specification\"",
            missing.join(",")
        );
        findings.fault(
            slurm.place_of("GresTypes"),
            cause,
            format!("write GresTypes={}", [listed, missing].concat().join(",")),
            RESTART_ALL,
        );
    }
    if nodes.is_empty() {
        findings.warning(
            slurm.whole(),
            "no node has Gres=",
            "add the lines that `sgpumem config` prints on a node",
            RESTART_ALL,
        );
    }
    if !config.uses_gpu_mem() || !nodes.iter().any(Node::offers_gpu_mem) {
        return;
    }
    check_safety(config, findings);
    if let Err(refusal) = settings::read(&slurm.path) {
        let (place, refusal) = refusal
            .0
            .split_once(": ")
            .unwrap_or(("gpu_mem.conf", &refusal.0));
        findings.refusal(
            place,
            refusal,
            "restart slurmd and sgpumem-watch on each node",
        );
    }
    if !slurm.lists("CliFilterPlugins", GPU_MEM)
        && !slurm.lists("CliFilterPlugins", "cli_filter/gpu_mem")
    {
        let others = slurm
            .value("CliFilterPlugins")
            .map_or(String::new(), |list| format!("{list},"));
        let cause = "without cli_filter/gpu_mem, srun takes only a plain number of MiB";
        findings.warning(
            slurm.place_of("CliFilterPlugins"),
            cause,
            format!("write CliFilterPlugins={others}gpu_mem"),
            "run `scontrol reconfigure`",
        );
    }
    let counts_memory = slurm
        .value("SelectTypeParameters")
        .is_none_or(|list| list.to_lowercase().contains("memory"));
    let has_default = |line: &Line| {
        line.get("DefMemPerCPU")
            .or(line.get("DefMemPerNode"))
            .is_some()
    };
    if counts_memory && !slurm.lines.iter().any(has_default) {
        let cause = "a job with no --mem takes all of its node's host memory, so no other can share its GPU";
        findings.warning(
            slurm.place_of("SelectTypeParameters"),
            cause,
            "write a default, such as DefMemPerCPU=2048",
            "run `scontrol reconfigure`",
        );
    }
    let cgroup = slurm.read_beside("cgroup.conf");
    let constrains = ["yes", "true", "1", "up"]
        .iter()
        .any(|yes| cgroup.lists("ConstrainDevices", yes));
    if !constrains
        || !slurm
            .value("TaskPlugin")
            .is_some_and(|plugins| plugins.contains("cgroup"))
    {
        let fix = "write ConstrainDevices=yes in cgroup.conf, and add task/cgroup to TaskPlugin in slurm.conf";
        let place = if constrains {
            slurm.place_of("TaskPlugin")
        } else {
            cgroup.place_of("ConstrainDevices")
        };
        findings.warning(
            place,
            "without ConstrainDevices any job can open any GPU",
            fix,
            RESTART_SLURMD,
        );
    }
}

//! The running controller against the files.

use std::collections::{BTreeMap, HashMap};

use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::config::nodes::{IndexedNode, NodeIndex, NodeLine};
use gpu_mem_model::gres::entries;
use gpu_mem_model::placement::node_gres::gpu_count;
use gpu_mem_model::report::snapshot;
use gpu_mem_model::{Error, GPU, GPU_MEM, error, quoted};
use gpu_mem_node::programs::run;

use super::findings::{Findings, RESTART_ALL};
use crate::host::controller_listens;
use crate::slurm::controller;

const RESTART_CONTROLLER: &str = "nothing in the files needs changing; restart slurmctld, as \
                                  `scontrol reconfigure` is not enough before Slurm 23.11";

pub fn check(
    slurm_conf: &ConfigFile,
    index: &NodeIndex,
    nodes: &[IndexedNode],
    findings: &mut Findings,
) {
    if !controller_listens(slurm_conf) {
        return println!(
            "note: slurmctld does not answer, so only the files and this host were checked"
        );
    }
    let live = match controller::snapshot(false) {
        Ok(live) => live.nodes,
        Err(error) => return println!("note: the daemons were not checked: {error}"),
    };
    let live: HashMap<_, _> = live.iter().map(|node| (&node.name, node)).collect();
    // While the files are wrong, a restart would not help.
    if !findings.has_faults() {
        let has_gpus = nodes
            .iter()
            .any(|node| gpu_count(index.line_of(node).gres(), None) > 0);
        let has_other_gres = |node: &IndexedNode| {
            let running = live.get(&node.name);
            running.is_some_and(|live| totals(&live.gres) != totals(index.line_of(node).gres()))
        };
        let nodes_change_too = nodes.iter().any(has_other_gres);
        for mut fault in stale_settings(slurm_conf, has_gpus) {
            // A controller that restarts alone drains the nodes that lack its new GRES.
            if nodes_change_too {
                fault.fix = format!("nothing in the files needs changing; {RESTART_ALL}");
            }
            findings.fault(fault);
        }
    }
    let all_else_is_sound = !findings.has_faults();
    for node in nodes {
        if let Some(live) = live.get(&node.name) {
            if let Some(fault) = restart_would_kill_jobs(live, index.line_of(node)) {
                findings.fault(fault);
                continue;
            }
            check_node(live, index.line_of(node), all_else_is_sound, findings);
        }
    }
}

fn stale_settings(slurm_conf: &ConfigFile, has_gpus: bool) -> Vec<Error> {
    let running = run("scontrol", &["show", "config"]).unwrap_or_default();
    let pairs = running.lines().filter_map(|line| line.split_once('='));
    let running: HashMap<_, _> = pairs
        .map(|(key, value)| (key.trim(), value.trim()))
        .collect();
    let mut faults = Vec::new();
    for key in ["GresTypes", "JobSubmitPlugins", "SelectType"] {
        if let Some((written, value)) = slurm_conf.value(key).zip(running.get(key))
            && written != *value
        {
            let fault = error!(
                Daemon,
                "slurmctld runs an older config, with {key}={value}", "{RESTART_CONTROLLER}"
            );
            faults.push(fault.at(&slurm_conf.place_of(key)));
        }
    }
    // After a reconfigure, older controllers show the new GresTypes and go on without them.
    let refuses_gpus = || {
        let trial = run("sbatch", &["--test-only", "--gres=gpu:1", "--wrap=true"]);
        trial.is_err_and(|said| said.to_string().contains("Invalid generic resource"))
    };
    if faults.is_empty() && has_gpus && refuses_gpus() {
        let fault = error!(
            Daemon,
            "slurmctld refuses --gres=gpu:1, which the files offer. It does so if it started before GresTypes \
             had gpu, and then logs \"GresPlugins changed from (null) to gpu ignored\"",
            "{RESTART_CONTROLLER}"
        );
        faults.push(fault.at(&slurm_conf.place_of("GresTypes")));
    }
    faults
}

fn totals(gres: &str) -> BTreeMap<&str, u64> {
    let mut totals = BTreeMap::<_, u64>::new();
    for entry in
        entries(gres).filter(|entry| [GPU, GPU_MEM].contains(&entry.name) && entry.count() > 0)
    {
        let total = totals.entry(entry.name).or_default();
        *total = total.saturating_add(entry.count());
    }
    totals
}

/// As it starts, the controller kills the jobs that hold any GPU of a node whose number of GPUs has
/// changed, and those whose type has gone.
fn restart_would_kill_jobs(live: &snapshot::Node, line: &NodeLine) -> Option<Error> {
    let held: Vec<_> = entries(&live.gres_used)
        .filter(|entry| [GPU, GPU_MEM].contains(&entry.name) && entry.count() > 0)
        .collect();
    let (before, after) = (gpu_count(&live.gres, None), gpu_count(line.gres(), None));
    let has_gone = |gpu_type: &&str| {
        gpu_count(line.gres(), Some(gpu_type)) == 0 && gpu_count(&live.gres, Some(gpu_type)) > 0
    };
    let change = match held
        .iter()
        .filter_map(|entry| entry.gres_type())
        .find(has_gone)
    {
        Some(gpu_type) => format!("no GPU of type {}", quoted(gpu_type)),
        None if before != after && !held.is_empty() => {
            format!("{after} GPU(s) in place of {before}")
        }
        None => return None,
    };
    let name = &live.name;
    let fault = error!(
        Daemon,
        "the files give {name} {change}, so Slurm will kill the jobs on its GPUs at the next restart or reconfigure",
        "first run `scontrol update NodeName={name} State=DRAIN Reason=gres`, and let those jobs end. Then {RESTART_ALL}, and resume the node"
    );
    Some(fault.at(&line.line.place))
}

fn check_node(
    live: &snapshot::Node,
    line: &NodeLine,
    all_else_is_sound: bool,
    findings: &mut Findings,
) {
    let snapshot::Node {
        name, state, gres, ..
    } = live;
    let reason = quoted(&live.reason);
    let resume = format!("run `scontrol update NodeName={name} State=RESUME`");
    // Slurm gives the reason only in words.
    if !live.takes_jobs() && live.reason.to_ascii_lowercase().contains("gres") {
        findings.fault(if !all_else_is_sound {
            error!(Daemon, "{name} is {state}, because {reason}", "mend the other faults, and then {resume}")
        } else if state.contains("INVALID_REG") {
            error!(
                Daemon,
                "{name} is {state}, because {reason}. The files as they are now do not explain that",
                "restart slurmd on the node, as `scontrol reconfigure` is not enough before Slurm 23.11, and then {resume}"
            )
        } else {
            error!(
                Daemon,
                "{name} is {state}, because {reason}. The files show no fault now, but Slurm does not undo a drain",
                "{resume}"
            )
        });
    } else if all_else_is_sound && totals(gres) != totals(line.gres()) {
        let fault = error!(
            Daemon,
            "slurmctld runs an older config, in which {name} has Gres={gres}",
            "nothing in the files needs changing; {RESTART_ALL}"
        );
        findings.fault(fault.at(&line.line.place));
    } else if !live.takes_jobs() {
        findings.warning(error!(
            Daemon,
            "{name} is {state}, and Slurm's reason does not name its GPUs: {reason}",
            "see that its slurmd runs, and `sinfo -R`"
        ));
    }
}

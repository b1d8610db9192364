//! The running daemons against the files.

use std::collections::BTreeMap;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use gpu_mem_model::placement::node_gres::offers;
use gpu_mem_model::{quoted, report::snapshot};

use super::findings::{Findings, RESTART_CONTROLLER, RESTART_SLURMD};
use super::{Config, Node};
use crate::controller;
use crate::installation::run;

/// Slurm's own commands try for many seconds before they say that a controller is down.
fn controller_listens(config: &Config) -> bool {
    let port = config
        .slurm
        .value("SlurmctldPort")
        .and_then(|ports| ports.split('-').next()?.parse().ok())
        .unwrap_or(6817);
    let keys = [
        "SlurmctldHost",
        "SlurmctldAddr",
        "ControlAddr",
        "ControlMachine",
    ];
    let hosts = config
        .slurm
        .lines
        .iter()
        .flat_map(|line| keys.map(|key| line.get(key)))
        .flatten()
        .flat_map(|hosts| hosts.split(','));
    let addresses = hosts.map(|host| {
        host.split_once('(')
            .map_or(host, |(_, address)| address.trim_end_matches(')'))
    });
    let mut addresses = addresses
        .flat_map(|host| (host, port).to_socket_addrs())
        .flatten();
    addresses.any(|address| TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok())
}

fn totals(gres: &str) -> BTreeMap<&str, u64> {
    let mut totals = BTreeMap::<_, u64>::new();
    for offer in offers(gres).filter(|offer| offer.name.starts_with("gpu") && offer.count > 0) {
        let total = totals.entry(offer.name).or_default();
        *total = total.saturating_add(offer.count);
    }
    totals
}

pub fn check(config: &Config, nodes: &[Node], findings: &mut Findings) {
    if !controller_listens(config) {
        return println!(
            "note: slurmctld does not answer, so only the files and this host were checked"
        );
    }
    let live = match controller::snapshot(false) {
        Ok(live) => live.nodes,
        Err(error) => return println!("note: the daemons were not checked: {error}"),
    };
    let live: BTreeMap<_, _> = live.iter().map(|node| (&node.name, node)).collect();
    // While the files are wrong, a restart would not help.
    let files_are_sound = findings.faults() == 0;
    let is_current = files_are_sound && controller_is_current(config, nodes, findings);
    for node in nodes {
        let Some(live) = live.get(&node.name) else {
            continue;
        };
        if !live.takes_jobs() && live.reason.contains("gres") {
            explain_state(live, is_current, findings);
        } else if is_current && totals(&live.gres) != totals(node.gres()) {
            let cause = format!(
                "slurmctld runs an older config, in which {} has Gres={}",
                node.name, live.gres
            );
            findings.fault(
                &node.line.place,
                cause,
                "nothing in the files needs changing",
                super::findings::RESTART_ALL,
            );
        } else if !live.takes_jobs() {
            let cause = format!(
                "the node is {}, for a reason other than its GPUs: {}",
                live.state,
                quoted(&live.reason)
            );
            findings.warning(
                &node.name,
                cause,
                "see that its slurmd runs, and `sinfo -R`",
                "",
            );
        }
    }
}

fn controller_is_current(config: &Config, nodes: &[Node], findings: &mut Findings) -> bool {
    let before = findings.faults();
    let running = run("scontrol", &["show", "config"]).unwrap_or_default();
    for (key, value) in running
        .lines()
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| (key.trim(), value.trim()))
    {
        let written = config
            .slurm
            .value(key)
            .filter(|_| ["GresTypes", "JobSubmitPlugins", "SelectType"].contains(&key));
        if written.is_some_and(|written| written != value) {
            let cause = format!("slurmctld runs an older config, with {key}={value}");
            findings.fault(
                config.slurm.place_of(key),
                cause,
                "nothing in the files needs changing",
                RESTART_CONTROLLER,
            );
        }
    }
    // After a reconfigure, older controllers show the new GresTypes and go on without them.
    let has_gpus = nodes
        .iter()
        .any(|node| totals(node.gres()).contains_key("gpu"));
    let trial = || {
        run("sbatch", &["--test-only", "--gres=gpu:1", "--wrap=true"])
            .err()
            .map(|said| said.to_string())
    };
    if findings.faults() == before
        && has_gpus
        && trial().is_some_and(|said| said.contains("Invalid generic resource"))
    {
        let cause = "slurmctld started before GresTypes had gpu; its log says \"GresPlugins changed from (null) to gpu ignored\"";
        findings.fault(
            config.slurm.place_of("GresTypes"),
            cause,
            "nothing in the files needs changing",
            RESTART_CONTROLLER,
        );
    }
    findings.faults() == before
}

fn explain_state(node: &snapshot::Node, files_are_sound: bool, findings: &mut Findings) {
    let cause = format!(
        "the node is {}, because {}",
        node.state,
        quoted(&node.reason)
    );
    let resume = format!("run `scontrol update NodeName={} State=RESUME`", node.name);
    if !files_are_sound {
        findings.fault(&node.name, cause, "mend the other faults", &resume);
    } else if node.state.contains("INVALID_REG") {
        let cause = format!("{cause}. The files are sound, so its slurmd runs an older config");
        findings.fault(
            &node.name,
            cause,
            format!("{RESTART_SLURMD}; `scontrol reconfigure` is not enough before Slurm 23.11"),
            &resume,
        );
    } else {
        findings.fault(
            &node.name,
            format!("{cause}. That is mended, but Slurm does not undo a drain"),
            resume,
            "",
        );
    }
}

//! Which layers hold a node's shares, and whether the kernel's cap could.

use std::collections::{BTreeMap, BTreeSet};

use gpu_mem_limits::kernel_cap::{self, cgroup};
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::node::cards::{Card, CardTable};
use gpu_mem_model::{Error, Result, error, refuse};
use gpu_mem_node::config_files::read_beside;
use gpu_mem_node::programs::run;
use gpu_mem_state::records::NodeFolder;
use gpu_mem_vendor::timeout::within;

use super::findings::Findings;

/// What works on the node, for any card that a driver knows.
pub struct Working {
    pub guard: bool,
    pub watchdog: bool,
}

fn check_slurm_allows_cap(slurm_conf: &ConfigFile) -> Result {
    let plugin = read_beside(slurm_conf, "cgroup.conf");
    let is_other = |name| plugin.lists("CgroupPlugin", name);
    let tracks_by_cgroup = slurm_conf
        .value("ProctrackType")
        .is_none_or(|name| name.to_lowercase().contains("cgroup"));
    if is_other("cgroup/v1") || is_other("disabled") || !tracks_by_cgroup {
        return Err(cgroup::not_of_version_2());
    }
    Ok(())
}

/// Only Slurm knows how it reads plugstack.conf, and it lists the option of a plugin that it has loaded.
fn check_spank_is_loaded() -> Result {
    if run("sbatch", &["--help"]).is_ok_and(|help| !help.contains("--gpu-mem-retry")) {
        refuse!(
            Installation,
            "spank_gpu_mem.so, which sets the cap, is not loaded",
            "add the line to plugstack.conf: optional spank_gpu_mem.so"
        );
    }
    Ok(())
}

fn cap_availability(card: &Card, table: &CardTable, slurm: &Result) -> Result {
    let (card, slurm) = (card.clone(), slurm.clone());
    let ask = move || kernel_cap::available_for(&card, slurm).map(drop);
    within(table.conf.driver_timeout, ask)
}

fn in_words(layers: &[&str]) -> String {
    match layers {
        [] => "nothing, and are only scheduled".to_owned(),
        [only] => (*only).to_owned(),
        [first @ .., last] => format!("{} and {last}", first.join(", ")),
    }
}

/// `table` is what slurmd runs with, or would.
pub fn report(
    name: &str,
    table: &CardTable,
    working: &Working,
    slurm_conf: &ConfigFile,
    findings: &mut Findings,
) {
    let is_on = table.conf.kernel_cap;
    let last_fault = NodeFolder::new(name).cap_fault().filter(|_| is_on);
    let spank = if is_on {
        check_spank_is_loaded()
    } else {
        Ok(())
    };
    let cap_works = is_on && last_fault.is_none() && spank.is_ok();
    let slurm = check_slurm_allows_cap(slurm_conf);
    let mut files_by_verdict = BTreeMap::<_, BTreeSet<_>>::new();
    for card in &table.cards {
        let cap = cap_availability(card, table, &slurm);
        let layers = [
            ("the guard", working.guard && card.uuid.is_some()),
            ("the kernel's cap", cap_works && cap.is_ok()),
            ("the watchdog", working.watchdog && card.uuid.is_some()),
        ];
        let holding = layers.iter().filter(|(_, holds)| *holds);
        let mut verdict = in_words(&Vec::from_iter(holding.map(|(layer, _)| *layer)));
        match cap {
            Ok(()) if is_on => {}
            Ok(()) => {
                verdict += ". The kernel's cap is available, with KernelCap=yes in gpu_mem.conf"
            }
            Err(reason) => {
                verdict += &format!(". The kernel's cap is not available: {}", reason.cause);
                if is_on {
                    let Error { cause, fix, .. } = reason;
                    findings.warning(error!(
                        Daemon,
                        "on {name}, KernelCap=yes leaves shares to the other layers: {cause}",
                        "{fix}"
                    ));
                }
            }
        }
        let files = files_by_verdict.entry(verdict).or_default();
        files.extend(card.files.first().map(|file| file.path.as_str()));
    }
    for (verdict, files) in &files_by_verdict {
        let of_cards = match files_by_verdict.len() {
            1 => String::new(),
            _ => format!(" of {}", Vec::from_iter(files.iter().copied()).join(", ")),
        };
        findings.statement(format!(
            "On {name}, shares{of_cards} are held by {verdict}."
        ));
    }
    if let Err(fault) = spank {
        findings.fault(fault);
    }
    if let Some(fault) = last_fault {
        findings.fault(error!(
            Daemon,
            "on {name}, {fault}",
            "mend that, or write KernelCap=no in gpu_mem.conf. This goes once a job's cap is confirmed, or slurmd restarts"
        ));
    }
}

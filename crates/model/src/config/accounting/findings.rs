//! What `sgpumem check` says of limits and billing.

use super::database::{Database, MINIMUM, Record};
use super::plan::{Sharing, setting};
use super::tres;
use crate::config::examine::Finding;
use crate::{Error, GPU, error, quoted};

/// A site can have thousands of limits that are wrong in one way.
const MOST_NAMED: usize = 3;

fn first_few(all: &[String], separator: &str) -> String {
    let named = all[..all.len().min(MOST_NAMED)].join(separator);
    match all.len().saturating_sub(MOST_NAMED) {
        0 => named,
        more => format!("{named}{separator}and {more} more"),
    }
}

pub fn limit_findings(sharing: &Sharing, database: &Database) -> Vec<Finding> {
    let (mut uncovered, mut suffixed, mut commands) = (Vec::new(), Vec::new(), Vec::new());
    for record in &database.records {
        for correction in sharing.corrections(record, database) {
            let name = format!("{} of {}", correction.limit, record.owner);
            if !correction.missing.is_empty() {
                uncovered.push(name.clone());
            }
            if !correction.without_suffix.is_empty() {
                suffixed.push(name);
                let setting = setting(correction.limit, &correction.without_suffix);
                commands.push(database.command(&record.owner, &[setting]));
            }
        }
    }
    let mut findings = Vec::new();
    let mut add = |is_fault, error| findings.push(Finding { is_fault, error });
    if !uncovered.is_empty() {
        let limits = first_few(&uncovered, ", ");
        add(
            true,
            error!(
                Request,
                "shares are refused under each limit on gres/gpu that has no counterpart on gres/gpu_mem: {limits}",
                "do what `sgpumem limits` prints, or write IgnoreGpuLimits=yes in gpu_mem.conf if those limits are for whole GPUs only"
            ),
        );
    }
    if !suffixed.is_empty() {
        let (limits, commands) = (first_few(&suffixed, ", "), first_few(&commands, "\n"));
        add(
            false,
            error!(
                Request,
                "a limit on gres/gpu_mem seems to have been written with a suffix, and to sacctmgr 40G is 40 x 2^30 MiB, which is no limit: {limits}",
                "write plain MiB, as `sgpumem limits` prints:\n{commands}"
            ),
        );
    }
    for record in &database.records {
        if let Some(warning) = minimum_refuses_shares(record, sharing, database) {
            add(false, warning);
        }
    }
    findings
}

/// Slurm demands every entry of a minimum, so none can say "a GPU or a share".
fn minimum_refuses_shares(
    record: &Record,
    sharing: &Sharing,
    database: &Database,
) -> Option<Error> {
    let demanded = record.minimum.gpus.iter().filter(|(_, count)| *count > 0);
    let cleared: Vec<_> = demanded
        .map(|(gpu_type, _)| tres::name(GPU, gpu_type.as_deref()) + "=-1")
        .collect();
    if cleared.is_empty() || sharing.reach(&record.owner, database).is_empty() {
        return None;
    }
    let owner = &record.owner;
    let command = database.command(owner, &[format!("{MINIMUM}={}", cleared.join(","))]);
    Some(error!(
        Request,
        "MinTRES of {owner} demands gres/gpu, which a share does not have, so no share runs under it",
        "give shares a QOS of their own with MinTRES=gres/gpu_mem=100. Or demand a GPU or a share in job_submit.lua, and run:\n{command}"
    ))
}

/// A warning for each partition in which GPUs bill and their shares do not.
pub fn unbilled_shares(sharing: &Sharing) -> Vec<Error> {
    let mut warnings = Vec::new();
    for (partition, _) in sharing.rebillings() {
        let name = quoted(partition.name());
        let warning = error!(
            Request,
            "in partition {name} GPUs bill, and shares of them bill nothing",
            "write the TRESBillingWeights that `sgpumem limits` prints, or add gres/gpu_mem=0 if that is meant"
        );
        warnings.push(warning.at(&partition.line.place));
    }
    warnings
}

//! Backfill holds a card for a waiting whole-GPU job only if it can see when the card's shares end.
//! Otherwise it keeps starting new shares there, and the card is never empty.

use super::file::{ConfigFile, Line};
use super::nodes::NodeIndex;
use super::partitions::Partition;
use crate::placement::node_gres::offers_gpu_mem;
use crate::syntax::items;
use crate::{Error, error, quoted};

/// Slurm's default `bf_window`.
const DEFAULT_WINDOW_MINUTES: u64 = 24 * 60;

/// A warning for the first partition with shares whose jobs, unless they set a limit, end out of backfill's sight.
pub fn let_shares_starve_whole_gpu_jobs(
    slurm_conf: &ConfigFile,
    index: &NodeIndex,
) -> Option<Error> {
    // The other scheduler never lets a job pass one that waits.
    if slurm_conf.value("SchedulerType") == Some("sched/builtin") {
        return None;
    }
    let parameters = slurm_conf
        .value("SchedulerParameters")
        .unwrap_or_default()
        .to_ascii_lowercase();
    let window = items(&parameters).find_map(|item| item.strip_prefix("bf_window=")?.parse().ok());
    let window = window.unwrap_or(DEFAULT_WINDOW_MINUTES);

    for partition in Partition::all(slurm_conf, index) {
        let limit = partition
            .get("DefaultTime")
            .filter(|time| !time.eq_ignore_ascii_case("NONE"))
            .or(partition.get("MaxTime"))
            .and_then(minutes);
        let has_shares = partition.gres_values.iter().copied().any(offers_gpu_mem);
        if limit.is_none_or(|limit| limit > window) && has_shares {
            return Some(warning(partition.line, limit, window));
        }
    }
    None
}

fn warning(line: &Line, limit: Option<u64>, window: u64) -> Error {
    let name = quoted(line.get("PartitionName").unwrap_or_default());
    let (lack, fix) = match limit {
        None => (
            "no time limit".to_owned(),
            "give the partition a DefaultTime".to_owned(),
        ),
        Some(limit) => (
            format!("{limit} minutes, which is past bf_window"),
            format!(
                "add bf_window={limit} to SchedulerParameters, or give the partition a DefaultTime"
            ),
        ),
    };
    let warning = error!(
        ClusterSetting,
        "in partition {name} a job with no --time gets {lack}, so a stream of shares can keep a whole-GPU job waiting for ever",
        "{fix} of at most {window} minutes"
    );
    warning.at(&line.place)
}

/// From `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`, rounded up. `None` for `UNLIMITED` and the like.
fn minutes(time: &str) -> Option<u64> {
    let numbers = |text: &str| {
        text.split(':')
            .map(|part| part.parse().ok())
            .collect::<Option<Vec<u32>>>()
    };
    let (days, parts) = match time.split_once('-') {
        Some((days, rest)) => (Some(days.parse::<u32>().ok()?), numbers(rest)?),
        None => (None, numbers(time)?),
    };
    let [hours, minutes, seconds] = match (days, &parts[..]) {
        (None, &[minutes]) => [0, minutes, 0],
        (None, &[minutes, seconds]) => [0, minutes, seconds],
        (Some(_), &[hours]) => [hours, 0, 0],
        (Some(_), &[hours, minutes]) => [hours, minutes, 0],
        (_, &[hours, minutes, seconds]) => [hours, minutes, seconds],
        _ => return None,
    }
    .map(u64::from);
    Some((u64::from(days.unwrap_or(0)) * 24 + hours) * 60 + minutes + seconds.div_ceil(60))
}

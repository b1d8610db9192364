//! Backfill holds a card for a waiting whole-GPU job only if it can see when the card's shares end.
//! Otherwise it keeps starting new shares there, and the card is never empty.

use std::collections::HashSet;

use super::file::{ConfigFile, Line};
use super::nodes::NodeIndex;
use crate::placement::node_gres::offers_gpu_mem;
use crate::syntax::items;
use crate::{Error, error, hostlist, quoted};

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

    let sharing = index
        .nodes
        .iter()
        .filter(|node| offers_gpu_mem(index.line_of(node).gres()));
    let mut sharing: HashSet<_> = sharing.map(|node| node.name.as_str()).collect();
    // A set's members are not worked out, so any may have shares.
    sharing.extend(
        slurm_conf
            .lines
            .iter()
            .filter_map(|line| line.get("NodeSet")),
    );
    let has_shares = |nodes: &str| {
        let names = hostlist::expand(nodes).unwrap_or_default();
        nodes.eq_ignore_ascii_case("ALL")
            || names.iter().any(|name| sharing.contains(name.as_str()))
    };

    const KEYS: [&str; 3] = ["Nodes", "DefaultTime", "MaxTime"];
    let mut defaults = [None; 3];
    for line in slurm_conf
        .lines
        .iter()
        .filter(|line| line.starts_with("PartitionName"))
    {
        let values @ [nodes, default_time, max_time] =
            [0, 1, 2].map(|at| line.get(KEYS[at]).or(defaults[at]));
        if is_default(line) {
            defaults = values;
            continue;
        }
        let limit = default_time
            .filter(|time| !time.eq_ignore_ascii_case("NONE"))
            .or(max_time)
            .and_then(minutes);
        if limit.is_none_or(|limit| limit > window) && nodes.is_some_and(has_shares) {
            return Some(warning(line, limit, window));
        }
    }
    None
}

fn is_default(line: &Line) -> bool {
    line.get("PartitionName")
        .is_some_and(|name| name.eq_ignore_ascii_case("DEFAULT"))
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

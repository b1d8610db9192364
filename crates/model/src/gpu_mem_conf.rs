//! gpu_mem.conf: the product's own settings. None is needed.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::placement::choice::Placement;
use crate::placement::rules::{Rule, Rules};
use crate::size::{parse_mib, parse_share_mib};
use crate::syntax::{items, logical_lines, pairs};
use crate::{Error, Kind, MOST_GPUS, Place, Result, error, hostlist, quoted, refuse};

const KEYS: &str = "DeviceNames, DriverTimeout, Guard, GuardPath, KernelCap, Grace, Tolerance, \
                    MetricsFile, PeakNotice, PeakInAdminComment, MeasureWholeGpus, Placement, KeepWhole, \
                    DefaultShare, LeastShare and IgnoreGpuLimits";

/// docs/configure.md explains each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuMemConf {
    pub use_uuids: bool,
    pub driver_timeout: Duration,
    pub guard: bool,
    pub guard_path: Option<String>,
    pub kernel_cap: bool,
    pub grace: Duration,
    pub tolerance_mib: u64,
    pub metrics_file: Option<String>,
    pub peak_notice: bool,
    pub peak_in_admin_comment: bool,
    pub measure_whole_gpus: bool,
    /// The controller's part, which no slurmstepd is sent.
    #[serde(skip)]
    pub rules: Rules,
}

impl Default for GpuMemConf {
    fn default() -> Self {
        Self {
            use_uuids: false,
            driver_timeout: Duration::from_secs(60),
            guard: true,
            guard_path: None,
            kernel_cap: false,
            grace: Duration::from_secs(2),
            tolerance_mib: 128,
            metrics_file: None,
            peak_notice: true,
            peak_in_admin_comment: false,
            measure_whole_gpus: false,
            rules: Rules::default(),
        }
    }
}

impl GpuMemConf {
    /// `path` is where the text is from.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let mut conf = Self::default();
        for (numbers, line) in logical_lines(text.trim_start_matches('\u{feff}')) {
            conf.set_all(&line).map_err(|error| Error {
                kind: Kind::OwnSetting,
                place: Some(Place {
                    file: path.into(),
                    line: Some(*numbers.start()),
                }),
                ..error
            })?;
        }
        Ok(conf)
    }

    fn set_all(&mut self, line: &str) -> Result {
        let (mut rule, mut scope, mut site_key) = (Rule::default(), None, None);
        for (key, value) in pairs(line)? {
            match key.to_ascii_lowercase().as_str() {
                "partitionname" | "nodename" if scope.is_some() => refuse!(
                    OwnSetting,
                    "the line has more than one PartitionName or NodeName",
                    "write a line for each"
                ),
                "partitionname" | "nodename" => scope = Some((key, value)),
                "placement" => rule.placement = Some(parse_placement(key, value)?),
                "defaultshare" => rule.default_share_mib = Some(parse_share(value)?),
                "leastshare" => rule.least_share_mib = Some(parse_share(value)?),
                "ignoregpulimits" => rule.ignores_gpu_limits = Some(parse_switch(key, value)?),
                "keepwhole" => rule.keep_whole = Some(parse_card_count(key, value)?),
                _ => {
                    self.set(key, value)?;
                    site_key = Some(key);
                }
            }
        }
        match (scope, site_key) {
            (None, _) => self.rules.site = rule.or(self.rules.site),
            (Some((scope, _)), Some(key)) => refuse!(
                OwnSetting,
                "{key} is for the whole site, and cannot go with {scope}",
                "put it on a line of its own"
            ),
            (Some((key, names)), None) if key.eq_ignore_ascii_case("nodename") => {
                self.set_for_nodes(names, rule)?;
            }
            (Some((_, names)), None) => {
                for name in items(names) {
                    let own = self.rules.partitions.entry(name.to_owned()).or_default();
                    *own = rule.or(*own);
                }
            }
        }
        Ok(())
    }

    fn set_for_nodes(&mut self, names: &str, rule: Rule) -> Result {
        let rest = Rule {
            keep_whole: None,
            ..rule
        };
        let Some(count) = rule.keep_whole.filter(|_| rest == Rule::default()) else {
            refuse!(
                OwnSetting,
                "a line with NodeName sets KeepWhole and nothing else",
                "write it as in NodeName=gpu[1-4] KeepWhole=2; the others are for the site or a partition"
            );
        };
        let nodes = hostlist::expand(names)?.into_iter();
        self.rules
            .keep_whole_by_node
            .extend(nodes.map(|node| (node, count)));
        Ok(())
    }

    fn set(&mut self, key: &str, value: &str) -> Result {
        let word = value.to_ascii_lowercase();
        let wrong = |wanted: &str, example: &str| wrong_value(key, value, wanted, example);
        let switch = || parse_switch(key, value);
        let seconds = |least| match word.trim_end_matches('s').parse() {
            Ok(seconds) if (least..=3600).contains(&seconds) => Ok(Duration::from_secs(seconds)),
            _ => Err(wrong(&format!("{least} to 3600 seconds"), "10")),
        };
        let path = || {
            // LD_PRELOAD has no way to quote these.
            if !value.starts_with('/') || value.contains([' ', ':']) {
                return Err(wrong(
                    "an absolute path with no space or colon",
                    "/folder/file",
                ));
            }
            Ok(Some(value.to_owned()))
        };
        match key.to_ascii_lowercase().as_str() {
            "devicenames" if word == "uuid" => self.use_uuids = true,
            "devicenames" if word == "number" => self.use_uuids = false,
            "devicenames" => return Err(wrong("number or uuid", "uuid")),
            "drivertimeout" => self.driver_timeout = seconds(1)?,
            "guard" => self.guard = switch()?,
            "guardpath" => self.guard_path = path()?,
            "kernelcap" => self.kernel_cap = switch()?,
            "grace" => self.grace = seconds(0)?,
            "tolerance" => self.tolerance_mib = parse_mib(value)?,
            "metricsfile" => self.metrics_file = path()?,
            "peaknotice" => self.peak_notice = switch()?,
            "peakinadmincomment" => self.peak_in_admin_comment = switch()?,
            "measurewholegpus" => self.measure_whole_gpus = switch()?,
            _ => {
                let key = quoted(key);
                refuse!(
                    OwnSetting,
                    "there is no setting {key}",
                    "the settings are {KEYS}"
                )
            }
        }
        Ok(())
    }
}

fn wrong_value(key: &str, value: &str, wanted: &str, example: &str) -> Error {
    let value = quoted(value);
    error!(
        OwnSetting,
        "{key} must be {wanted}, not {value}", "write it as in {key}={example}"
    )
}

fn parse_switch(key: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "yes" | "true" | "on" | "1" => Ok(true),
        "no" | "false" | "off" | "0" => Ok(false),
        _ => Err(wrong_value(key, value, "yes or no", "yes")),
    }
}

/// With `none`, which is 0, a partition goes without the site's.
fn parse_share(value: &str) -> Result<u64> {
    match value.to_ascii_lowercase().as_str() {
        "none" | "no" | "0" => Ok(0),
        _ => parse_share_mib(value),
    }
}

fn parse_placement(key: &str, value: &str) -> Result<Placement> {
    match value.to_ascii_lowercase().as_str() {
        "pack" => Ok(Placement::Pack),
        "spread" => Ok(Placement::Spread),
        _ => Err(wrong_value(key, value, "pack or spread", "spread")),
    }
}

fn parse_card_count(key: &str, value: &str) -> Result<usize> {
    let count = value
        .parse()
        .ok()
        .filter(|&count| count <= MOST_GPUS as usize);
    count.ok_or_else(|| wrong_value(key, value, "a number of cards on each node", "2"))
}

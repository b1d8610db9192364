//! gpu_mem.conf: the product's own settings. None is needed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::syntax::{logical_lines, pairs};
use crate::size::parse_mib;
use crate::{Refusal, quoted, refuse};

const KEYS: &str = "DeviceNames, DriverTimeout, Guard, GuardPath, Grace, Tolerance, MetricsFile, \
                    PeakNotice and PeakInAdminComment";

/// docs/configure.md explains each.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuMemConf {
    pub use_uuids: bool,
    pub driver_timeout: Duration,
    pub guard: bool,
    pub guard_path: Option<String>,
    pub grace: Duration,
    pub tolerance_mib: u64,
    pub metrics_file: Option<String>,
    pub peak_notice: bool,
    pub peak_in_admin_comment: bool,
}

impl Default for GpuMemConf {
    fn default() -> Self {
        Self {
            use_uuids: false,
            driver_timeout: Duration::from_secs(60),
            guard: true,
            guard_path: None,
            grace: Duration::from_secs(2),
            tolerance_mib: 128,
            metrics_file: None,
            peak_notice: true,
            peak_in_admin_comment: false,
        }
    }
}

impl GpuMemConf {
    /// An error comes with its line number.
    pub fn parse(text: &str) -> Result<Self, (usize, Refusal)> {
        let mut conf = Self::default();
        for (number, line) in logical_lines(text.trim_start_matches('\u{feff}')) {
            let set = |pairs: Vec<_>| {
                pairs
                    .into_iter()
                    .try_for_each(|(key, value)| conf.set(key, value))
            };
            pairs(&line)
                .and_then(set)
                .map_err(|refusal| (number, refusal))?;
        }
        Ok(conf)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<(), Refusal> {
        let word = value.to_ascii_lowercase();
        let wrong =
            |wanted: &str| Refusal(format!("{key} must be {wanted}, not {}", quoted(value)));
        let switch = || match word.as_str() {
            "yes" | "true" | "on" | "1" => Ok(true),
            "no" | "false" | "off" | "0" => Ok(false),
            _ => Err(wrong("yes or no")),
        };
        let seconds = |least| {
            let seconds = word.trim_end_matches('s').parse::<u64>().ok();
            let seconds = seconds.filter(|seconds| (least..=3600).contains(seconds));
            seconds
                .map(Duration::from_secs)
                .ok_or_else(|| wrong(&format!("{least} to 3600 seconds")))
        };
        // LD_PRELOAD has no way to quote these.
        let path = || match value.starts_with('/') && !value.contains([' ', ':']) {
            true => Ok(Some(value.to_owned())),
            false => Err(wrong("an absolute path with no space or colon")),
        };
        match key.to_ascii_lowercase().as_str() {
            "devicenames" if ["uuid", "number"].contains(&word.as_str()) => {
                self.use_uuids = word == "uuid"
            }
            "devicenames" => return Err(wrong("number or uuid")),
            "drivertimeout" => self.driver_timeout = seconds(1)?,
            "guard" => self.guard = switch()?,
            "guardpath" => self.guard_path = path()?,
            "grace" => self.grace = seconds(0)?,
            "tolerance" => self.tolerance_mib = parse_mib(value)?,
            "metricsfile" => self.metrics_file = path()?,
            "peaknotice" => self.peak_notice = switch()?,
            "peakinadmincomment" => self.peak_in_admin_comment = switch()?,
            _ => refuse!(
                "there is no setting {}; the settings are {KEYS}",
                quoted(key)
            ),
        }
        Ok(())
    }
}

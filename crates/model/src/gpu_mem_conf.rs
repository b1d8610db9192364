//! gpu_mem.conf: the product's own settings. None is needed.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::size::parse_mib;
use crate::syntax::{logical_lines, pairs};
use crate::{Error, Kind, Place, Result, error, quoted, refuse};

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
        for (key, value) in pairs(line)? {
            self.set(key, value)?;
        }
        Ok(())
    }

    fn set(&mut self, key: &str, value: &str) -> Result {
        let word = value.to_ascii_lowercase();
        let wrong = |wanted: &str, example: &str| {
            let value = quoted(value);
            error!(
                OwnSetting,
                "{key} must be {wanted}, not {value}", "write it as in {key}={example}"
            )
        };
        let switch = || match word.as_str() {
            "yes" | "true" | "on" | "1" => Ok(true),
            "no" | "false" | "off" | "0" => Ok(false),
            _ => Err(wrong("yes or no", "yes")),
        };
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
            "grace" => self.grace = seconds(0)?,
            "tolerance" => self.tolerance_mib = parse_mib(value)?,
            "metricsfile" => self.metrics_file = path()?,
            "peaknotice" => self.peak_notice = switch()?,
            "peakinadmincomment" => self.peak_in_admin_comment = switch()?,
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

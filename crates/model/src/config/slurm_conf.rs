//! The cluster-wide settings under which Slurm would overbook a card or give a job none.

use super::file::ConfigFile;
use crate::syntax::items;
use crate::version::SlurmVersion;
use crate::{Change, Error, GPU, GPU_MEM, OTHER_SHARED_GRES, Result, error, refuse};

const SCATTERS_SHARES: &str = "MULTIPLE_SHARING_GRES_PJ";

/// The values of slurm.conf that matter, as written there.
#[derive(Debug, Clone, Default)]
pub struct SlurmConf {
    pub select_type: String,
    pub gres_types: String,
    pub job_submit_plugins: String,
    pub cli_filter_plugins: String,
    /// Whether `SelectTypeParameters` has `MULTIPLE_SHARING_GRES_PJ`.
    pub scatters_shares: bool,
}

/// Where a list has a plugin, which may be written with its kind, as in `job_submit/lua`.
pub(super) fn plugin_position(list: &str, kind: &str, plugin: &str) -> Option<usize> {
    items(list).position(|name| name == plugin || name.split_once('/') == Some((kind, plugin)))
}

/// A list of plugins with ours added, unless it has it already.
fn with_our_plugin(list: &str, kind: &str) -> Option<String> {
    let names: Vec<_> = items(list).chain([GPU_MEM]).collect();
    let is_missing = plugin_position(list, kind, GPU_MEM).is_none();
    is_missing.then(|| names.join(","))
}

fn must_write(cause: &str, key: &'static str, value: String) -> Error {
    error!(
        ClusterSetting,
        "{cause}",
        "in slurm.conf write {key}={value}",
        Change::SetKey(key, value)
    )
}

fn must_remove(cause: &str, key: &'static str, item: &'static str) -> Error {
    error!(
        ClusterSetting,
        "{cause}",
        "in slurm.conf remove it from {key}",
        Change::RemoveItem(key, item)
    )
}

impl SlurmConf {
    pub fn from_file(file: &ConfigFile, slurm: SlurmVersion) -> Self {
        let value = |key| file.value(key).unwrap_or_default().to_owned();
        Self {
            select_type: file
                .value("SelectType")
                .unwrap_or(slurm.default_select_type())
                .to_owned(),
            gres_types: value("GresTypes"),
            job_submit_plugins: value("JobSubmitPlugins"),
            cli_filter_plugins: value("CliFilterPlugins"),
            scatters_shares: file.lists("SelectTypeParameters", SCATTERS_SHARES),
        }
    }

    pub fn has_gpu_mem(&self) -> bool {
        items(&self.gres_types).any(|name| name == GPU_MEM)
    }

    pub fn has_cons_tres(&self) -> bool {
        self.select_type == "select/cons_tres"
    }

    /// What forbids any node to offer `gpu_mem`.
    pub fn faults(&self) -> Vec<Error> {
        let mut faults = Vec::new();
        if !self.has_cons_tres() {
            let cause = format!("{} does not place shares on GPUs", self.select_type);
            faults.push(must_write(
                &cause,
                "SelectType",
                "select/cons_tres".to_owned(),
            ));
        }
        if self.scatters_shares {
            let cause = format!("{SCATTERS_SHARES} would scatter one share over several GPUs");
            faults.push(must_remove(&cause, "SelectTypeParameters", SCATTERS_SHARES));
        }
        faults.extend(self.gres_order_fault());
        if let Some(plugins) = with_our_plugin(&self.job_submit_plugins, "job_submit") {
            let cause = "without job_submit/gpu_mem the controller would put whole-GPU jobs on shared cards";
            faults.push(must_write(cause, "JobSubmitPlugins", plugins));
        }
        faults
    }

    /// Shares are safe without it, and harder to ask for.
    pub fn missing_cli_filter(&self) -> Option<Error> {
        let plugins = with_our_plugin(&self.cli_filter_plugins, "cli_filter")?;
        let cause = "without cli_filter/gpu_mem, srun takes only a plain number of MiB";
        Some(must_write(cause, "CliFilterPlugins", plugins))
    }

    /// The settings to write so that there is nothing to find.
    pub fn required_settings(&self) -> Vec<(&'static str, String)> {
        let findings = self.faults().into_iter().chain(self.missing_cli_filter());
        let setting = |error: Error| match *error.change? {
            Change::SetKey(key, value) => Some((key, value)),
            _ => None,
        };
        findings.filter_map(setting).collect()
    }

    /// One error for all the faults, so that a daemon's one message is enough to mend them.
    pub fn check(&self) -> Result {
        let (causes, fixes): (Vec<_>, Vec<_>) = self
            .faults()
            .into_iter()
            .map(|fault| (fault.cause, fault.fix))
            .unzip();
        if causes.is_empty() {
            return Ok(());
        }
        let (causes, fixes) = (causes.join(", and "), fixes.join(", "));
        refuse!(
            ClusterSetting,
            "{causes}",
            "{fixes}, then restart slurmctld and slurmd"
        )
    }

    /// Each GPU plugin overwrites the variables of those before it, so ours must run last.
    fn gres_order_fault(&self) -> Option<Error> {
        let rank = |name: &str| match name {
            GPU => Some(0),
            GPU_MEM => Some(2),
            _ => OTHER_SHARED_GRES.contains(&name).then_some(1),
        };
        let is_in_order = |types: &[&str]| {
            let ranks: Vec<_> = types.iter().copied().filter_map(rank).collect();
            ranks.is_sorted() && ranks.first() == Some(&0) && ranks.last() == Some(&2)
        };
        let mut types: Vec<_> = items(&self.gres_types).collect();
        if is_in_order(&types) {
            return None;
        }
        types.retain(|name| *name != GPU_MEM);
        types.push(GPU_MEM);
        if !is_in_order(&types) {
            types.retain(|name| *name != GPU);
            types.insert(0, GPU);
        }
        let cause = "GresTypes must list gpu, then any shard or mps, then gpu_mem, or a share loses its GPU";
        Some(must_write(cause, "GresTypes", types.join(",")))
    }
}

//! Task bindings that would take a share's card away.
//!
//! `gres/gpu` clears a bound task's GPU variables, and Slurm skips our turn to set them when
//! it cannot apply the binding to a shared GRES. A share is on one card, so nothing is lost
//! by leaving such a binding out.

use crate::version::SlurmVersion;
use crate::{GPU, GPU_MEM};

/// Splits a `--tres-bind` value into its harmful and its harmless entries.
pub fn split_harmful(tres_bind: &str, slurm: SlurmVersion) -> (Vec<&str>, Vec<&str>) {
    tres_bind.split(['+', ';']).partition(|entry| {
        let (name, how) = entry.split_once(':').unwrap_or_default();
        let how = how.to_ascii_lowercase();
        let how = how.trim_start_matches("verbose,");
        match name.trim_start_matches("gres/") {
            GPU_MEM => !how.starts_with("per_task:") && !how.starts_with("none"),
            GPU => !slurm.binds_any_gres(),
            _ => false,
        }
    })
}

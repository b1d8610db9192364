//! Task bindings that would take a share's card away.
//!
//! `gres/gpu` clears a bound task's GPU variables, and Slurm skips our turn to set them when
//! it cannot apply the binding to a shared GRES. A share is on one card, so nothing is lost
//! by leaving such a binding out.

/// Splits a `--tres-bind` value into its harmful and its harmless entries. Before
/// 23.11 (`any_gres` is false), every binding of `gpu` is harmful too.
pub fn split_harmful(tres_bind: &str, any_gres: bool) -> (Vec<&str>, Vec<&str>) {
    tres_bind.split(['+', ';']).partition(|entry| {
        let (name, how) = entry.split_once(':').unwrap_or_default();
        let how = how.to_ascii_lowercase();
        let how = how.trim_start_matches("verbose,");
        match name.trim_start_matches("gres/") {
            crate::GPU_MEM => !how.starts_with("per_task:") && !how.starts_with("none"),
            crate::GPU => !any_gres,
            _ => false,
        }
    })
}

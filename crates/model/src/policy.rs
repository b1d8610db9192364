//! A site's accounting limits on GPUs, and whether they hold for shares too. Slurm does not count a
//! share as a `gres/gpu`, so each such limit needs a counterpart on `gres/gpu_mem`.

/// One limit of an association or a QOS, such as its `GrpTRES`: a count for each TRES that it names.
/// An association's `Max` limits include those that it inherits.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limit {
    /// By the type of GPU, or `None` for `gres/gpu` itself.
    pub gpus: Vec<(Option<String>, u64)>,
    /// The same for `gres/gpu_mem`, in MiB.
    pub gpu_mem: Vec<(Option<String>, u64)>,
}

impl Limit {
    /// The entries of `gpus` that have no counterpart. A limit on all `gpu_mem` is one for every type.
    pub fn uncovered(&self) -> impl Iterator<Item = &(Option<String>, u64)> {
        self.gpus.iter().filter(|(gpu_type, _)| {
            let mut own = self.gpu_mem.iter();
            !own.any(|(own_type, _)| own_type.is_none() || own_type == gpu_type)
        })
    }
}

/// What a limit counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Counted {
    /// At least what one job holds.
    Jobs,
    OnNode,
    Minutes,
}

/// A limit that applies to a job.
#[derive(Debug, Clone)]
pub struct SiteLimit {
    /// Such as `QOS "normal"`.
    pub owner: String,
    /// As sacctmgr has it, such as `GrpTRES`.
    pub name: &'static str,
    pub counted: Counted,
    /// A QOS's limit takes the place of an association's of the same name.
    pub is_of_qos: bool,
    /// By `IgnoreGpuLimits`.
    pub leaves_shares_alone: bool,
    pub limit: Limit,
}

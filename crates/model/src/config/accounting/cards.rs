//! The kinds of card that take shares, as accounting sees them.

use std::collections::BTreeSet;

use crate::placement::node_gres::{gpu_count, offered};
use crate::{GPU, GPU_MEM};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CardKind {
    /// In lower case, as in a TRES.
    pub gpu_type: Option<String>,
    pub mib: u64,
    /// Slurm counts a share under `gres/gpu_mem:TYPE` only if its node's count has that type.
    pub has_typed_count: bool,
}

/// The kinds on nodes with these `Gres=` values. The cards under one count are taken to be equal.
pub fn kinds<'a>(gres_values: impl IntoIterator<Item = &'a str>) -> BTreeSet<CardKind> {
    let mut kinds = BTreeSet::new();
    for gres in gres_values {
        for count in offered(gres, GPU_MEM) {
            let counted = count.gres_type();
            for gpu in
                offered(gres, GPU).filter(|gpu| counted.is_none() || gpu.gres_type() == counted)
            {
                kinds.insert(CardKind {
                    gpu_type: gpu.gres_type().map(str::to_ascii_lowercase),
                    mib: count.count().div_ceil(gpu_count(gres, counted)),
                    has_typed_count: counted.is_some(),
                });
            }
        }
    }
    kinds
}

//! The settings under which Slurm would overbook a card or give a job none.

use crate::placement::node_gres::offers;
use crate::{GPU, GPU_MEM, Refusal};

const OTHER_SHARED_GRES: [&str; 2] = ["shard", "mps"];

/// The cluster-wide values of slurm.conf that matter, as written there.
#[derive(Debug, Clone, Copy, Default)]
pub struct SlurmConf<'a> {
    pub select_type: &'a str,
    pub gres_types: &'a str,
    pub job_submit_plugins: &'a str,
    pub slurmctld_parameters: &'a str,
    pub multiple_sharing_gres_per_job: bool,
}

/// An unsafe setting: the key in slurm.conf, why it is unsafe, and what to write.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub key: &'static str,
    pub cause: String,
    pub fix: String,
}

impl Fault {
    fn new(key: &'static str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            key,
            cause: cause.into(),
            fix: fix.into(),
        }
    }
}

/// One refusal for all the faults, so that a single edit mends them.
pub fn refuse_if_any(faults: &[Fault]) -> Result<(), Refusal> {
    let sentences: Vec<_> = (faults.iter())
        .map(|fault| format!("{}; in slurm.conf {}", fault.cause, fault.fix))
        .collect();
    if sentences.is_empty() {
        return Ok(());
    }
    Err(Refusal(format!(
        "{}. Then restart slurmctld and slurmd",
        sentences.join(". Also, ")
    )))
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

impl SlurmConf<'_> {
    /// What forbids any node to offer `gpu_mem`.
    pub fn faults(&self) -> Vec<Fault> {
        let mut faults = Vec::new();
        if self.select_type != "select/cons_tres" {
            faults.push(Fault::new(
                "SelectType",
                format!("{} does not place shares on GPUs", self.select_type),
                "write SelectType=select/cons_tres",
            ));
        }
        if self.multiple_sharing_gres_per_job {
            faults.push(Fault::new(
                "SelectTypeParameters",
                "MULTIPLE_SHARING_GRES_PJ would scatter one share over several GPUs",
                "remove it from SelectTypeParameters",
            ));
        }
        let mut filters: Vec<_> = items(self.job_submit_plugins).collect();
        if !filters
            .iter()
            .any(|name| name.trim_start_matches("job_submit/") == GPU_MEM)
        {
            filters.push(GPU_MEM);
            faults.push(Fault::new(
                "JobSubmitPlugins",
                "without job_submit/gpu_mem the controller would put whole-GPU jobs on shared cards",
                format!("write JobSubmitPlugins={}", filters.join(",")),
            ));
        }
        if items(self.slurmctld_parameters).any(|item| item.eq_ignore_ascii_case("enable_stepmgr"))
        {
            faults.push(Fault::new(
                "SlurmctldParameters",
                "under enable_stepmgr the steps of a share would get no GPU",
                "remove it from SlurmctldParameters",
            ));
        }
        faults.extend(self.gres_order_fault());
        faults
    }

    /// Each GPU plugin overwrites the variables of those before it, so ours must run last.
    fn gres_order_fault(&self) -> Option<Fault> {
        let rank = |name: &str| match name {
            GPU => Some(0),
            GPU_MEM => Some(2),
            _ => OTHER_SHARED_GRES.contains(&name).then_some(1),
        };
        let mut types: Vec<_> = items(self.gres_types).collect();
        let ranks: Vec<_> = types.iter().filter_map(|name| rank(name)).collect();
        if ranks.is_sorted() && ranks.first() == Some(&0) && ranks.last() == Some(&2) {
            return None;
        }
        types.retain(|name| ![GPU, GPU_MEM].contains(name));
        let types = [&[GPU], &types[..], &[GPU_MEM]].concat().join(",");
        Some(Fault::new(
            "GresTypes",
            "GresTypes must list gpu, then any shard or mps, then gpu_mem, or a share loses its GPU",
            format!("write GresTypes={types}"),
        ))
    }
}

/// What forbids the node with this `Gres=` value to offer `gpu_mem`.
pub fn node_faults(gres: &str) -> Vec<Fault> {
    let mut faults = Vec::new();
    for offer in offers(gres).filter(|offer| offer.count > 0) {
        let name = offer.name;
        if OTHER_SHARED_GRES.contains(&name) {
            faults.push(Fault::new(
                "Gres",
                format!("Slurm keeps whole-GPU jobs off only one of {name} and gpu_mem on a node"),
                format!("remove {name} from the node's Gres=, and its lines from gres.conf"),
            ));
        }
        if offer.no_consume && [GPU, GPU_MEM].contains(&name) {
            faults.push(Fault::new(
                "Gres",
                format!("with no_consume Slurm does not count the use of {name}, and overbooks"),
                "remove :no_consume from the node's Gres=",
            ));
        }
    }
    faults
}

//! The one decision on a request. The cli filter and the controller both apply it: the first
//! because srun sends its request again for the step, and the second because scontrol and the
//! REST API have no cli filter.

use super::binding::split_harmful;
use super::lists::{Request, Scope, Share, asks_for_gpus, mentions, without_single_gpu};
use crate::placement::cluster::{Cluster, Node};
use crate::placement::node_gres::offers_gpu_mem;
use crate::placement::nodes::{self, Wanted};
use crate::version::SlurmVersion;
use crate::{GPU_MEM, Result, quoted, refuse};

/// Options that Slurm applies only to whole GPUs, and what to do about each.
pub const FOR_WHOLE_GPUS: [(&str, &str); 4] = [
    ("cpus-per-gpu", "use --cpus-per-task"),
    ("mem-per-gpu", "use --mem"),
    ("ntasks-per-gpu", "use --ntasks-per-node"),
    ("gpu-freq", "other jobs use the same card, so leave it out"),
];

const KEPT_OFF: &str = "with PrologSlurmctld or a burst buffer, Slurm before 23.11.5 could give a \
                        shared card away, so whole-GPU jobs are kept off the nodes that offer gpu_mem";

/// The parts of a request that bear on GPUs, as they arrive.
#[derive(Debug, Clone, Copy)]
pub struct RawRequest<'a> {
    pub stage: Stage<'a>,
    /// The first is the list for each node. An update has only those that change.
    pub lists: &'a [(Scope, String)],
    /// The value of `--tres-bind`, into which the commands also put `--gpu-bind`.
    pub tres_bind: &'a str,
    /// Whether a command still holds a `--gpu-bind` or `--accel-bind` of its own.
    pub has_gpu_bind: bool,
    /// `--exclusive`, where it means whole nodes.
    pub wants_whole_nodes: bool,
    /// The first of [`FOR_WHOLE_GPUS`] that is given.
    pub whole_gpu_option: Option<(&'a str, &'a str)>,
}

/// Where on its way a request is.
#[derive(Debug, Clone, Copy)]
pub enum Stage<'a> {
    /// In srun, sbatch or salloc, for a new job.
    Command { is_srun: bool },
    /// In srun, for a step of a job that exists.
    Step(EnclosingJob<'a>),
    /// In the controller, for a new job.
    Submission { is_batch: bool },
    /// In the controller, for `scontrol update`.
    Update {
        resizes_running_share: bool,
        sets_excluded_nodes: bool,
    },
}

/// What srun's environment says of its job. It may be left over from another job, so it only
/// saves asking the controller where the answer would change nothing.
#[derive(Debug, Clone, Copy)]
pub struct EnclosingJob<'a> {
    pub id: u32,
    pub share_mib: Option<&'a str>,
    pub has_gpus: bool,
}

/// What to change. The default leaves the request as it is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Decision {
    /// New values for the lists, in their order.
    pub lists: Vec<String>,
    /// Nodes to add to those that the job excludes.
    pub excluded_nodes: Vec<String>,
    pub tres_bind: Option<String>,
    pub drops_gpu_bind: bool,
    /// Under stepmgr the node would place the steps, without knowing that `gpu_mem` is shared.
    pub keeps_from_stepmgr: bool,
    /// For the user.
    pub notice: Option<String>,
}

pub fn decide(raw: &RawRequest, cluster: &impl Cluster, slurm: SlurmVersion) -> Result<Decision> {
    if let Stage::Update {
        resizes_running_share: true,
        ..
    } = raw.stage
    {
        if slurm.frees_shared_cards() {
            refuse!(
                Request,
                "Slurm before 23.11.5 could give a shared card away if a running share is resized",
                "submit the job again with the nodes that it needs"
            );
        }
    }
    match Request::parse(raw.lists)? {
        Some(request) => with_share(raw, request, cluster, slurm),
        None => without_share(raw, cluster, slurm),
    }
}

fn with_share(
    raw: &RawRequest,
    mut request: Request,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    if let Some((option, advice)) = raw.whole_gpu_option {
        refuse!(
            Request,
            "--{option} needs whole GPUs and cannot go with gpu_mem",
            "{advice}"
        );
    }
    let mut decision = Decision::default();
    let share = &mut request.share;
    match raw.stage {
        Stage::Step(job) if has_whole_gpus(job, cluster) => {
            decision.lists = request.as_whole_gpus(slurm.gres_prefix(), 1);
            return Ok(decision);
        }
        Stage::Step(_) => {
            // The job has one card on each node, and may know it by no type.
            share.gpu_type = None;
            decision = without_harmful_bindings(raw, slurm);
        }
        Stage::Command { .. } if raw.wants_whole_nodes => {
            return on_whole_nodes(&request, cluster, slurm);
        }
        Stage::Command { is_srun } => {
            decision = without_harmful_bindings(raw, slurm);
            // The controller would do this too, but srun's step must ask for what the job got.
            if is_srun && share.gpu_type.is_some() {
                nodes::check_fits(share.wanted(), cluster)?;
                decision.excluded_nodes = trade_type_for_nodes(share, cluster)?;
            }
        }
        Stage::Submission { is_batch } => {
            check_can_run(share, cluster, slurm)?;
            if raw.wants_whole_nodes || cluster.gives_only_whole_nodes() {
                // srun would go on to ask its step for the share, which the job would not have.
                if !is_batch {
                    refuse!(
                        Request,
                        "this job gets whole nodes with all their GPUs",
                        "ask for --gres=gpu:1, not for a share"
                    );
                }
                return on_whole_nodes(&request, cluster, slurm);
            }
            // For the same reason the controller cannot drop a binding, as the cli filter does.
            if let [binding, ..] = split_harmful(raw.tres_bind, slurm).0[..] {
                let binding = quoted(binding);
                refuse!(
                    Request,
                    "a share is on one GPU, which the binding {binding} would hide",
                    "leave it out"
                );
            }
            decision.keeps_from_stepmgr = true;
            decision.excluded_nodes = trade_type_for_nodes(share, cluster)?;
            decision.excluded_nodes.extend(cluster.faulty_nodes());
        }
        Stage::Update { .. } => {
            check_can_run(share, cluster, slurm)?;
            // Excluded nodes in an update would replace those that the job has.
            if !trade_type_for_nodes(share, cluster)?.is_empty() {
                refuse!(
                    Request,
                    "this cluster chooses a GPU's type at submission",
                    "submit the job again"
                );
            }
        }
    }
    decision.lists = request.as_share(slurm.gres_prefix());
    Ok(decision)
}

fn without_share(
    raw: &RawRequest,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let wants_gpus = || raw.lists.iter().any(|(_, list)| asks_for_gpus(list));
    let must_keep_off = || slurm.frees_shared_cards() && cluster.can_free_jobs_unseen();
    let mut decision = Decision::default();
    match raw.stage {
        Stage::Step(job) => return Ok(inherit_share(raw, job, cluster, slurm)),
        Stage::Submission { .. } if must_keep_off() && wants_gpus() && !raw.wants_whole_nodes => {
            let sharing = cluster.nodes()?.filter(|node| offers_gpu_mem(node.gres()));
            decision.excluded_nodes = sharing.map(|node| node.name().to_owned()).collect();
            if !decision.excluded_nodes.is_empty() {
                decision.notice = Some(format!("{KEPT_OFF}; ask for gpu_mem to run there"));
            }
        }
        Stage::Update {
            sets_excluded_nodes,
            ..
        } if must_keep_off() && (wants_gpus() || sets_excluded_nodes) => {
            refuse!(
                Request,
                "{KEPT_OFF}",
                "to change a job's GPUs or excluded nodes, submit it again"
            );
        }
        _ => {}
    }
    Ok(decision)
}

impl Share {
    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            gpu_type: self.gpu_type.as_deref(),
            mib: self.mib,
        }
    }
}

fn check_can_run(share: &Share, cluster: &impl Cluster, slurm: SlurmVersion) -> Result {
    cluster.check_setup()?;
    if share.scope == Scope::Task && !slurm.counts_shares_per_task() {
        refuse!(
            Request,
            "Slurm before 23.11 loses count of shares for each task",
            "ask for the node's total with --gres=gpu_mem:SIZE"
        );
    }
    nodes::check_fits(share.wanted(), cluster)
}

/// Slurm would keep a share on a whole node waiting for ever, so the job asks for whole GPUs. That
/// request has no size, so the nodes that are not known to have a large enough card are excluded.
fn on_whole_nodes(
    request: &Request,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Result<Decision> {
    let choice = nodes::choose_whole_nodes(request.share.wanted(), cluster)?;
    Ok(Decision {
        lists: request.as_whole_gpus(slurm.gres_prefix(), choice.gpus_on_each),
        excluded_nodes: choice.excluded,
        ..Decision::default()
    })
}

/// Slurm cannot find a type in a count that has none. Where the share's type is under such a
/// count, this drops the type and returns the nodes to exclude in its place.
fn trade_type_for_nodes(share: &mut Share, cluster: &impl Cluster) -> Result<Vec<String>> {
    let Some(gpu_type) = &share.gpu_type else {
        return Ok(Vec::new());
    };
    let Some(excluded) = nodes::excluded_in_place_of_type(gpu_type, cluster)? else {
        return Ok(Vec::new());
    };
    share.gpu_type = None;
    Ok(excluded)
}

/// A step of such a job cannot have a share, so it gets one of the job's GPUs.
fn has_whole_gpus(job: EnclosingJob, cluster: &impl Cluster) -> bool {
    let is_for_whole_gpus = |lists: String| asks_for_gpus(&lists) && !mentions(&lists, GPU_MEM);
    job.share_mib.is_none()
        && cluster
            .request_of_job(job.id)
            .is_some_and(is_for_whole_gpus)
}

fn without_harmful_bindings(raw: &RawRequest, slurm: SlurmVersion) -> Decision {
    let (harmful, harmless) = split_harmful(raw.tres_bind, slurm);
    Decision {
        tres_bind: (!harmful.is_empty()).then(|| harmless.join("+")),
        drops_gpu_bind: raw.has_gpu_bind && !slurm.binds_any_gres(),
        ..Decision::default()
    }
}

/// A step that names no share inherits its job's. So does one that repeats the `gpu:1` of a job
/// that asked for `gpu:1,gpu_mem:8G`.
fn inherit_share(
    raw: &RawRequest,
    job: EnclosingJob,
    cluster: &impl Cluster,
    slurm: SlurmVersion,
) -> Decision {
    if job.has_gpus && job.share_mib.is_none() {
        return Decision::default();
    }
    let mut decision = without_harmful_bindings(raw, slurm);
    if let (Some(mib), Some(mut entries)) = (job.share_mib, without_single_gpu(&raw.lists[0].1)) {
        let share = format!("{}{GPU_MEM}:{mib}", slurm.gres_prefix());
        entries.push(&share);
        decision.lists = vec![entries.join(",")];
    }
    let is_for_share = |lists: String| mentions(&lists, GPU_MEM) && !asks_for_gpus(&lists);
    if decision != Decision::default() && cluster.request_of_job(job.id).is_some_and(is_for_share) {
        decision
    } else {
        Decision::default()
    }
}

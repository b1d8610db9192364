//! `job_submit_gpu_mem.so`: decides on each request in the controller. As it is loaded, the Slurm
//! layer also declares `gpu_mem` shared, and installs `scheduler.rs`.

mod cluster;

use gpu_mem_model::request::whole_nodes::split_comment;
use gpu_mem_model::request::{
    Decision, PerGpu, RawRequest, Scope, Size, Stage, Update, decide, largest_allowed_mib,
    mentions, respell,
};
use gpu_mem_model::{GPU_MEM, Result, retry};

use crate::slurm::conf::SLURM_VERSION;
use crate::slurm::hooks::job_submit::{Controller, JobSubmitPlugin};
use crate::slurm::job_desc::{Asked, JobDesc};
use crate::slurm::job_record::Job;
use cluster::LockedCluster;

pub struct JobSubmit;

impl JobSubmitPlugin for JobSubmit {
    fn respell(job: &mut JobDesc) {
        take_request_from_comment(job);
        let asked = job.asked();
        let stage = Stage::Command { is_srun: false };
        let decision = respell(&raw(stage, &asked.scoped_lists(), &asked), SLURM_VERSION);
        apply(decision, job, &asked, &Asked::default());
    }

    fn submit(job: &mut JobDesc, controller: Controller) -> Result {
        take_request_from_comment(job);
        let mut asked = job.asked();
        asked.nodes = asked.nodes.without_empty();
        let stage = Stage::Submission {
            is_batch: asked.is_batch,
        };
        let cluster = LockedCluster::new(controller, &asked);
        let decision = decide(
            &raw(stage, &asked.scoped_lists(), &asked),
            &cluster,
            SLURM_VERSION,
        )?;
        apply(decision, job, &asked, &Asked::default());
        Ok(())
    }

    fn update(update: &mut JobDesc, job: Job, controller: Controller) -> Result {
        answer_retry(update, job, controller);
        let (changes, share) = (update.asked(), job.share());
        let mut lists = changes.scoped_lists();
        let has_new_share = lists.iter().any(|(_, list)| mentions(list, GPU_MEM));
        let is_replaced = |scope| {
            let mut given = lists.iter().zip(&changes.lists);
            given.any(|((own, _), list)| *own == scope && list.is_some())
        };
        let kept_share = (share.as_ref()).filter(|share| {
            job.is_pending() && changes.changes_placement() && !is_replaced(share.cards.scope())
        });
        // The copy is costly, and most updates have nothing to do with us.
        let stored = match has_new_share
            || share.is_some() && job.is_pending() && changes.changes_placement()
        {
            true => job.as_asked(),
            false => Asked::default(),
        };
        let stored_lists = stored.scoped_lists();
        let stage = Stage::Update(Update {
            resizes_launching_share: share.is_some()
                && update.sets_node_count()
                && job.has_launching_step(controller.conf),
            kept_share,
            stored_lists: &stored_lists,
            has_options_for_each_gpu: stored.per_gpu != PerGpu::default(),
        });
        let asked = stored.clone().with_update(changes);
        if kept_share.is_none() {
            // Any GPUs that the job has asked for in another list become the new share's cards.
            lists = asked.scoped_lists();
        }
        let cluster = LockedCluster::new(controller, &asked);
        let decision = decide(&raw(stage, &lists, &asked), &cluster, SLURM_VERSION)?;
        apply(decision, update, &asked, &stored);
        Ok(())
    }
}

fn take_request_from_comment(job: &mut JobDesc) {
    let parts = job.comment().and_then(split_comment);
    if let Some((list, comment)) = parts.map(|(list, own)| (list.to_owned(), own.to_owned())) {
        job.set_list(0, Some(&list));
        job.set_comment(Some(comment.as_str()).filter(|own| !own.is_empty()));
    }
}

/// Slurm lets only administrators, such as slurmstepd, send an AdminComment.
fn answer_retry(update: &mut JobDesc, job: Job, controller: Controller) {
    let question = update
        .admin_comment()
        .filter(|comment| retry::has_question(comment));
    if let Some((comment, share)) = question.zip(job.share()) {
        let asked = job.as_asked();
        let allowed =
            largest_allowed_mib(&share, asked.size, &LockedCluster::new(controller, &asked));
        update.set_admin_comment(&retry::with_answer(&comment, allowed));
    }
}

fn raw<'a>(stage: Stage<'a>, lists: &'a [(Scope, String)], asked: &'a Asked) -> RawRequest<'a> {
    RawRequest {
        stage,
        lists,
        size: asked.size,
        tres_bind: &asked.tres_bind,
        wants_whole_nodes: asked.wants_whole_nodes == Some(true),
        per_gpu: asked.per_gpu,
        host: asked.host,
        // Only a command holds it as an option of its own.
        has_gpu_bind: false,
    }
}

/// `stored` is what an update's job has so far. Only an empty value clears that.
fn apply(decision: Decision, job: &mut JobDesc, asked: &Asked, stored: &Asked) {
    for (at, list) in decision.lists.iter().enumerate() {
        let is_needed = !list.is_empty() || stored.lists[at].is_some();
        job.set_list(at, is_needed.then_some(list));
    }
    job.exclude(&decision.excluded_nodes);
    if let Some(count) = decision.node_count {
        job.set_node_count(count);
    }
    if let Some(names) = &decision.partitions {
        job.set_partitions(names);
    }
    if let Some(amounts) = decision.host {
        let size = Size {
            tasks_per_node: amounts.tasks_per_node.or(asked.size.tasks_per_node),
            ..asked.size
        };
        job.set_host_amounts(amounts, size.least_tasks());
        job.clear_per_gpu();
    }
}

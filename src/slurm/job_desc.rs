//! A submission or an update, as the controller has unpacked it.

use gpu_mem_model::request::{Scope, Size};

use super::memory::{TextField, text};
use super::sys;

/// The parts that bear on GPUs.
pub struct JobDesc<'a> {
    lists: [(Scope, TextField<'a>); 4],
    excluded_nodes: TextField<'a>,
    node_counts: [&'a mut u32; 2],
    pub size: Size,
    pub has_reservation: bool,
    pub partitions: Option<String>,
    pub tres_bind: String,
    pub wants_whole_nodes: bool,
    pub is_batch: bool,
    pub sets_node_count: bool,
}

impl<'a> JobDesc<'a> {
    /// # Safety
    /// `job` is a message that Slurm unpacked, so that it owns its strings.
    pub(super) unsafe fn new(job: &'a mut sys::job_desc_msg_t) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                partitions: text(job.partition).map(String::from),
                tres_bind: text(job.tres_bind).unwrap_or_default().into(),
                wants_whole_nodes: sys::takes_whole_nodes(job),
                size: Size {
                    nodes: (job.min_nodes != sys::NO_VAL).then_some(job.min_nodes.into()),
                    tasks: (job.num_tasks != sys::NO_VAL).then_some(job.num_tasks.into()),
                    tasks_per_node: Some(job.ntasks_per_node.into())
                        .filter(|count| (1..sys::NO_VAL16.into()).contains(count)),
                },
                has_reservation: !job.reservation.is_null(),
                is_batch: !job.script.is_null(),
                sets_node_count: job.min_nodes != sys::NO_VAL || !job.req_nodes.is_null(),
                lists: [
                    (Scope::Node, TextField::new(&mut job.tres_per_node)),
                    (Scope::Task, TextField::new(&mut job.tres_per_task)),
                    (Scope::Job, TextField::new(&mut job.tres_per_job)),
                    (Scope::Socket, TextField::new(&mut job.tres_per_socket)),
                ],
                excluded_nodes: TextField::new(&mut job.exc_nodes),
                node_counts: [&mut job.min_nodes, &mut job.max_nodes],
            }
        }
    }

    /// Its TRES lists. The first is the one for each node.
    pub fn lists(&self) -> [(Scope, String); 4] {
        self.lists
            .each_ref()
            .map(|(scope, list)| (*scope, list.get().unwrap_or_default()))
    }

    /// In the order of [`Self::lists`].
    pub fn set_lists(&mut self, lists: &[String]) {
        for ((_, field), list) in self.lists.iter_mut().zip(lists) {
            field.set(Some(list.as_str()).filter(|list| !list.is_empty()));
        }
    }

    pub fn exclude(&mut self, nodes: &[String]) {
        if !nodes.is_empty() {
            self.excluded_nodes.append(",", &nodes.join(","));
        }
    }

    pub fn set_node_count(&mut self, count: u64) {
        for bound in &mut self.node_counts {
            **bound = count.try_into().unwrap_or(sys::NO_VAL);
        }
    }
}

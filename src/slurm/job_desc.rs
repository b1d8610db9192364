//! A submission or an update, as the controller has unpacked it.

use std::ffi::c_char;

use gpu_mem_model::gres::entries;
use gpu_mem_model::placement::reach::NodeOptions;
use gpu_mem_model::request::{Host, HostAmounts, PerGpu, Scope, Size};
use gpu_mem_model::{GPU, GPU_MEM};

use super::accounting::Owner;
use super::memory::{TextField, name, text};
use super::sys;

const SCOPES: [Scope; 4] = [Scope::Node, Scope::Task, Scope::Job, Scope::Socket];
/// The flag in an amount of memory, which bindgen takes for a negative number.
const IS_FOR_EACH_CPU: u64 = sys::MEM_PER_CPU as u64;

/// The parts of a job that bear on GPUs. In an update, `None` is what does not change.
#[derive(Debug, Clone, Default)]
pub struct Asked {
    /// Its TRES lists, for each node, task, job and socket.
    pub lists: [Option<String>; 4],
    pub size: Size,
    pub nodes: NodeOptions,
    pub owner: Owner,
    pub per_gpu: PerGpu,
    pub host: Host,
    pub tres_bind: String,
    pub wants_whole_nodes: Option<bool>,
    pub is_batch: bool,
}

/// A message has a mark for a count that is not given, and a copy of a job's record has 0.
fn given_u32(count: u32) -> Option<u64> {
    (1..sys::NO_VAL).contains(&count).then_some(count.into())
}

fn given_u16(count: u16) -> Option<u64> {
    given_u32(count.into()).filter(|&count| count < sys::NO_VAL16.into())
}

impl Asked {
    /// # Safety
    /// Each of the job's members is null or a string.
    pub(super) unsafe fn read(job: &sys::job_desc_msg_t) -> Self {
        // SAFETY: the caller's promise.
        let given = |member: *mut c_char| unsafe { text(member) }.map(String::from);
        let for_gpus = |member| {
            let list = given(member)?;
            let ours = entries(&list).find(|entry| entry.is(GPU) || entry.is(GPU_MEM));
            ours.map(|entry| entry.count()).filter(|&count| count > 0)
        };
        Self {
            lists: [
                job.tres_per_node,
                job.tres_per_task,
                job.tres_per_job,
                job.tres_per_socket,
            ]
            .map(given),
            size: Size {
                nodes: given_u32(job.min_nodes),
                most_nodes: given_u32(job.max_nodes),
                tasks: given_u32(job.num_tasks),
                tasks_per_node: given_u16(job.ntasks_per_node),
            },
            nodes: NodeOptions {
                partitions: given(job.partition),
                constraint: given(job.features),
                nodelist: given(job.req_nodes),
                exclude: given(job.exc_nodes),
                reservation: given(job.reservation),
            },
            owner: Owner {
                user: job.user_id,
                account: given(job.account),
                qos: given(job.qos),
            },
            per_gpu: PerGpu {
                cpus: for_gpus(job.cpus_per_tres),
                mem_mib: for_gpus(job.mem_per_tres),
                tasks: given_u16(job.ntasks_per_tres),
                sets_frequency: given(job.tres_freq).is_some_and(|list| !list.is_empty()),
            },
            host: Host {
                cpus_per_task: given_u16(job.cpus_per_task),
                has_cpus_per_node: given_u16(job.pn_min_cpus).is_some(),
                has_memory: job.pn_min_memory != sys::NOT_SET,
            },
            tres_bind: given(job.tres_bind).unwrap_or_default(),
            wants_whole_nodes: (u32::from(job.shared) != sys::NO_VAL16)
                // SAFETY: the accessor only reads.
                .then(|| unsafe { sys::takes_whole_nodes(job) }),
            is_batch: !job.script.is_null(),
        }
    }

    /// With an empty list for each that is not given.
    pub fn scoped_lists(&self) -> [(Scope, String); 4] {
        std::array::from_fn(|at| (SCOPES[at], self.lists[at].clone().unwrap_or_default()))
    }

    /// Whether an update could change where its job can run, or under which limits.
    pub fn changes_placement(&self) -> bool {
        self.lists.iter().any(Option::is_some)
            || self.size != Size::default()
            || self.nodes != NodeOptions::default()
            || self.owner.account.is_some()
            || self.owner.qos.is_some()
            || self.per_gpu != PerGpu::default()
            || self.wants_whole_nodes.is_some()
    }

    /// The job as it would be after an update.
    pub fn with_update(self, update: Self) -> Self {
        let (old, new) = (self, update);
        Self {
            lists: std::array::from_fn(|at| new.lists[at].clone().or(old.lists[at].clone())),
            size: Size {
                nodes: new.size.nodes.or(old.size.nodes),
                most_nodes: new.size.most_nodes.or(old.size.most_nodes),
                tasks: new.size.tasks.or(old.size.tasks),
                tasks_per_node: new.size.tasks_per_node.or(old.size.tasks_per_node),
            },
            nodes: NodeOptions {
                partitions: new.nodes.partitions.or(old.nodes.partitions),
                constraint: new.nodes.constraint.or(old.nodes.constraint),
                nodelist: new.nodes.nodelist.or(old.nodes.nodelist),
                exclude: new.nodes.exclude.or(old.nodes.exclude),
                reservation: new.nodes.reservation.or(old.nodes.reservation),
            }
            .without_empty(),
            owner: Owner {
                user: old.owner.user,
                account: new.owner.account.or(old.owner.account),
                qos: new.owner.qos.or(old.owner.qos),
            },
            per_gpu: new.per_gpu,
            wants_whole_nodes: new.wants_whole_nodes.or(old.wants_whole_nodes),
            ..old
        }
    }
}

pub struct JobDesc<'a>(&'a mut sys::job_desc_msg_t);

/// A string member, for [`JobDesc`]'s methods.
macro_rules! field {
    ($job:ident.$member:ident) => {
        // SAFETY: promised to `JobDesc::new`.
        unsafe { TextField::new(&mut $job.0.$member) }
    };
}

impl<'a> JobDesc<'a> {
    /// # Safety
    /// `job` is a message that Slurm unpacked, so that it owns its strings.
    pub(super) unsafe fn new(job: &'a mut sys::job_desc_msg_t) -> Self {
        Self(job)
    }

    pub fn asked(&self) -> Asked {
        // SAFETY: promised to `new`.
        unsafe { Asked::read(self.0) }
    }

    /// Whether an update names nodes or their number, which for a running job is a resize.
    pub fn sets_node_count(&self) -> bool {
        self.0.min_nodes != sys::NO_VAL || !self.0.req_nodes.is_null()
    }

    pub fn comment(&self) -> Option<&str> {
        // SAFETY: promised to `new`.
        unsafe { name(self.0.comment) }
    }

    pub fn set_comment(&mut self, comment: Option<&str>) {
        field!(self.comment).set(comment);
    }

    pub fn admin_comment(&self) -> Option<String> {
        // SAFETY: promised to `new`.
        unsafe { text(self.0.admin_comment) }.map(String::from)
    }

    pub fn set_admin_comment(&mut self, comment: &str) {
        field!(self.admin_comment).set(Some(comment));
    }

    /// `at` is a position in [`Asked::lists`].
    pub fn set_list(&mut self, at: usize, list: Option<&str>) {
        match SCOPES[at] {
            Scope::Node => field!(self.tres_per_node).set(list),
            Scope::Task => field!(self.tres_per_task).set(list),
            Scope::Job => field!(self.tres_per_job).set(list),
            Scope::Socket => field!(self.tres_per_socket).set(list),
        }
    }

    pub fn set_partitions(&mut self, names: &str) {
        field!(self.partition).set(Some(names));
    }

    pub fn exclude(&mut self, nodes: &[String]) {
        if !nodes.is_empty() {
            field!(self.exc_nodes).append(",", &nodes.join(","));
        }
    }

    pub fn set_node_count(&mut self, count: u64) {
        self.0.min_nodes = count.try_into().unwrap_or(sys::NO_VAL);
        self.0.max_nodes = self.0.min_nodes;
    }

    pub fn clear_per_gpu(&mut self) {
        field!(self.cpus_per_tres).set(None);
        field!(self.mem_per_tres).set(None);
        self.0.ntasks_per_tres = sys::NO_VAL16 as u16;
    }

    pub fn set_host_amounts(&mut self, amounts: HostAmounts, tasks: u64) {
        let job = &mut *self.0;
        let small = |count: Option<u64>| u16::try_from(count?).ok();
        if let Some(cpus) = small(amounts.cpus_per_task) {
            job.cpus_per_task = cpus;
            job.min_cpus = (tasks * u64::from(cpus)).try_into().unwrap_or(sys::NO_VAL);
            // SAFETY: the accessor sets a flag.
            unsafe { sys::mark_cpus_as_given(job) };
        }
        let least_cpus = amounts.cpus_per_node.max(given_u16(job.pn_min_cpus));
        job.pn_min_cpus = small(least_cpus).unwrap_or(job.pn_min_cpus);
        job.ntasks_per_node = small(amounts.tasks_per_node).unwrap_or(job.ntasks_per_node);
        let below_flag = |mib: u64| mib.min(IS_FOR_EACH_CPU - 1);
        let per_cpu = amounts
            .mem_per_cpu_mib
            .map(|mib| below_flag(mib) | IS_FOR_EACH_CPU);
        let either = amounts.mem_per_node_mib.map(below_flag).or(per_cpu);
        job.pn_min_memory = either.unwrap_or(job.pn_min_memory);
    }
}

//! Decides on a request: rewrites it as Slurm can schedule it, or says why it can never run.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use gpu_mem_model::placement::capacity::check_fits;
use gpu_mem_model::placement::node_gres::trade_type_for_nodes;
use gpu_mem_model::request::binding::split_harmful;
use gpu_mem_model::request::{Request, Scope, Share, asks_for_gpus};
use gpu_mem_model::{Refusal, config::slurm_conf, quoted, refuse};

use super::{Job, declare};
use crate::slurm::conf;
use crate::slurm::controller::{Node, Partition, Tables};
use crate::slurm::version::{self, GRES_PREFIX, bug_19110};

const KEPT_OFF: &str = "with PrologSlurmctld or a burst buffer, Slurm before 23.11.5 could give a \
                        shared card away, so whole-GPU jobs are kept off the nodes that offer gpu_mem";

/// `Ok` may hold a notice for the user.
pub fn submission(job: &mut Job, tables: Tables) -> Result<Option<String>, Refusal> {
    let Some(mut request) = job.request()? else {
        let whole_gpus = bug_19110::misses_some_job_ends() && job.asks_for_gpus() && !job.exclusive;
        let kept_off = whole_gpus && job.exclude(tables.gpu_mem_nodes().map(|node| node.name()));
        return Ok(kept_off.then(|| format!("{KEPT_OFF}; ask for gpu_mem to run there")));
    };
    let partitions = job.partitions(tables);
    // Slurm has its own message for an unknown partition.
    let place = match (&partitions, &job.partitions) {
        (None, _) => "in the cluster".to_owned(),
        (Some(_), Some(names)) => format!("in partition {}", quoted(names)),
        (Some(_), None) => "in the default partition".to_owned(),
    };
    let in_reach = |node: &Node| {
        partitions.as_ref().is_none_or(|partitions| {
            partitions
                .iter()
                .filter_map(|partition| partition.nodes)
                .any(|nodes| nodes.contains(node.index))
        })
    };
    check_share(
        &request.share,
        tables.gpu_mem_nodes().filter(in_reach),
        &place,
    )?;

    let whole_nodes_only = partitions
        .iter()
        .any(|all| all.iter().all(|one| one.gives_whole_nodes));
    if !job.exclusive && !whole_nodes_only {
        if let [binding, ..] = split_harmful(&job.bindings, version::BINDS_ANY_GRES).0[..] {
            refuse!(
                "a share is on one GPU, which the binding {} would hide; leave it out",
                quoted(binding)
            );
        }
        job.keep_from_stepmgr();
        let nodes = || {
            tables
                .gpu_mem_nodes()
                .map(|node| (node.name(), node.gres()))
        };
        job.exclude(trade_type_for_nodes(&mut request.share, nodes));
        job.exclude(faulty_nodes(tables).iter().map(String::as_str));
        job.set_lists(request.as_share(GRES_PREFIX));
    } else if job.is_batch {
        // Slurm would keep a share on a whole node waiting for ever.
        job.set_lists(request.as_whole_gpus(GRES_PREFIX, 1));
        let too_small = |node: &Node| {
            !node
                .card_bounds()
                .iter()
                .any(|card| card.holds(&request.share))
        };
        job.exclude(
            tables
                .gpu_mem_nodes()
                .filter(too_small)
                .map(|node| node.name()),
        );
    } else {
        // srun would go on to ask its step for the share, which the job would not have.
        refuse!(
            "this job gets whole nodes with all their GPUs; ask for --gres=gpu:1, not for a share"
        );
    }
    Ok(None)
}

/// The one thing that needs a look at every node, so a burst of submissions shares the answer.
fn faulty_nodes(tables: Tables) -> Vec<String> {
    static LAST: Mutex<Option<(Instant, Vec<String>)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    last.take_if(|(when, _)| when.elapsed() > Duration::from_secs(1));
    let look = || {
        tables
            .gpu_mem_nodes()
            .filter(|node| node.fault().is_some())
            .map(|node| node.name().to_owned())
            .collect()
    };
    last.get_or_insert_with(|| (Instant::now(), look()))
        .1
        .clone()
}

/// An update holds only the values that change.
pub fn update(job: &mut Job, fixed_size: bool, tables: Tables) -> Result<(), Refusal> {
    if fixed_size && job.sets_node_count {
        refuse!("Slurm before 23.11.5 could give a shared card away if a running share is resized");
    }
    if let Some(mut request) = job.request()? {
        check_share(&request.share, tables.gpu_mem_nodes(), "in the cluster")?;
        let nodes = || {
            tables
                .gpu_mem_nodes()
                .map(|node| (node.name(), node.gres()))
        };
        // Setting excluded nodes here would replace those that the job has.
        if !trade_type_for_nodes(&mut request.share, nodes).is_empty() {
            refuse!("this cluster chooses a GPU's type at submission; submit the job again");
        }
        job.set_lists(request.as_share(GRES_PREFIX));
    } else if bug_19110::misses_some_job_ends()
        && (job.asks_for_gpus() || job.excluded_nodes.get().is_some())
    {
        refuse!("{KEPT_OFF}; to change a job's GPUs or excluded nodes, submit it again");
    }
    Ok(())
}

fn check_share<'a>(
    share: &Share,
    nodes: impl Iterator<Item = Node<'a>>,
    place: &str,
) -> Result<(), Refusal> {
    slurm_conf::refuse_if_any(&conf::with_settings(|settings| settings.faults()))?;
    if !declare::succeeded() {
        refuse!("slurmctld started without gpu_mem in GresTypes, and must be restarted");
    }
    if share.scope == Scope::Task && !version::COUNTS_SHARES_PER_TASK {
        refuse!(
            "Slurm before 23.11 loses count of shares for each task; \
             ask for the node's total with --gres=gpu_mem:SIZE"
        );
    }
    let mut unusable = None;
    let usable = nodes.filter(|node| {
        let fault = node.fault();
        unusable = unusable.or(fault.map(|fault| (node.name(), fault)));
        fault.is_none()
    });
    let verdict = check_fits(share, usable.flat_map(|node| node.card_bounds()), place);
    match (verdict, unusable) {
        (Err(refusal), Some((node, fault))) => refuse!("{refusal}. Node {node} {fault}"),
        (verdict, _) => verdict,
    }
}

impl Job<'_> {
    fn request(&self) -> Result<Option<Request>, Refusal> {
        let lists = self
            .lists
            .each_ref()
            .map(|(scope, list)| (*scope, list.get().unwrap_or_default()));
        Request::parse(
            &lists
                .each_ref()
                .map(|(scope, list)| (*scope, list.as_str())),
        )
    }

    fn asks_for_gpus(&self) -> bool {
        self.lists
            .iter()
            .filter_map(|(_, list)| list.get())
            .any(|list| asks_for_gpus(&list))
    }

    fn set_lists(&mut self, lists: Vec<String>) {
        for ((_, field), list) in self.lists.iter_mut().zip(lists) {
            field.set(Some(list.as_str()).filter(|list| !list.is_empty()));
        }
    }

    /// `None` if any of them is unknown.
    fn partitions<'a>(&self, tables: Tables<'a>) -> Option<Vec<Partition<'a>>> {
        match &self.partitions {
            Some(names) => names
                .split(',')
                .map(|name| tables.partition(Some(name)))
                .collect(),
            None => Some(vec![tables.partition(None)?]),
        }
    }

    /// Returns whether there were any.
    fn exclude<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) -> bool {
        let names: Vec<_> = names.into_iter().collect();
        if !names.is_empty() {
            self.excluded_nodes.append(",", &names.join(","));
        }
        !names.is_empty()
    }
}

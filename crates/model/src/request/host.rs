//! CPUs, host memory and tasks for each GPU. Slurm counts those only for whole GPUs, so beside a share
//! they become the same amounts for each node or task.

use super::lists::Request;
use super::raw::{Host, HostAmounts, PerGpu, RawRequest, Size, Stage};
use super::share::Cards;
use crate::placement::cluster::Cluster;
use crate::placement::nodes;
use crate::{Result, refuse};

/// Slurm keeps counts of CPUs and tasks in 16 bits, of which the highest values are marks.
const MOST_ON_NODE: u64 = 65533;

/// What the request's own options come to. Each card of the share counts as one GPU.
pub fn as_asked(raw: &RawRequest, request: &Request) -> Result<HostAmounts> {
    if raw.per_gpu.sets_frequency {
        refuse!(
            Request,
            "--gpu-freq needs whole GPUs and cannot go with gpu_mem",
            "other jobs use the same card, so leave it out"
        );
    }
    let cards = match request.share.cards {
        Cards::OneForAllTasks => Cards::PerNode(1),
        cards => cards,
    };
    let tasks_per_node = tasks_per_node(raw, cards)?;
    let size = Size {
        tasks_per_node: tasks_per_node.or(raw.size.tasks_per_node),
        ..raw.size
    };
    let is_step = matches!(raw.stage, Stage::Step(_));
    let amounts = HostAmounts {
        tasks_per_node,
        // Given CPUs for each task and no number of tasks, srun would fill the job's CPUs with them.
        tasks: (is_step && raw.per_gpu.cpus.is_some()).then(|| size.least_tasks()),
        ..for_cards(raw.per_gpu, cards, size, raw.host, is_step)
    };
    let counts = [amounts.cpus_per_node, amounts.cpus_per_task, tasks_per_node];
    if let Some(count) = counts
        .into_iter()
        .flatten()
        .find(|&count| count > MOST_ON_NODE)
    {
        refuse!(
            TooLarge,
            "the options for each GPU come to {count} CPUs or tasks, which no node has",
            "lower --cpus-per-gpu or --ntasks-per-gpu"
        );
    }
    Ok(amounts)
}

/// Adds `DefCpuPerGPU` and `DefMemPerGPU` where the job has asked for neither, in proportion to its
/// part of a card. Of cards that differ, that is the smallest that holds it: the job is never short.
pub fn with_site_defaults(
    asked: HostAmounts,
    raw: &RawRequest,
    request: &Request,
    cluster: &impl Cluster,
) -> Result<HostAmounts> {
    let (share, site) = (&request.share, cluster.gpu_defaults());
    let has_cpus = raw.host.cpus_per_task.is_some() || raw.host.has_cpus_per_node;
    let cpus = site
        .cpus
        .filter(|_| !has_cpus && raw.per_gpu.cpus.is_none());
    let mem_mib = (site.mem_mib).filter(|_| !raw.host.has_memory && raw.per_gpu.mem_mib.is_none());
    if cpus.is_none() && mem_mib.is_none() {
        return Ok(asked);
    }
    let pool = nodes::smallest_pool_for(share, cluster)?.unwrap_or(share.mib);
    let part = |whole: u64| (whole.saturating_mul(share.mib) / pool).max(1);
    let per_gpu = PerGpu {
        cpus: cpus
            .map(|cpus| part(cpus).min(MOST_ON_NODE))
            .or(raw.per_gpu.cpus),
        mem_mib: mem_mib.map(part).or(raw.per_gpu.mem_mib),
        ..PerGpu::default()
    };
    let cards = match share.cards {
        Cards::OneForAllTasks => Cards::PerTask(1),
        cards => cards,
    };
    let size = Size {
        tasks_per_node: asked.tasks_per_node.or(raw.size.tasks_per_node),
        ..raw.size
    };
    Ok(HostAmounts {
        tasks_per_node: asked.tasks_per_node,
        ..for_cards(per_gpu, cards, size, raw.host, false)
    })
}

fn tasks_per_node(raw: &RawRequest, cards: Cards) -> Result<Option<u64>> {
    let Some(per_gpu) = raw.per_gpu.tasks else {
        return Ok(None);
    };
    let Cards::PerNode(count) = cards else {
        refuse!(
            Request,
            "--ntasks-per-gpu cannot go with GPUs for each task",
            "leave one of them out"
        );
    };
    let on_node = per_gpu.saturating_mul(count);
    let both = raw.size.tasks.zip(raw.size.most_nodes);
    if let Some((tasks, nodes)) =
        both.filter(|&(tasks, nodes)| tasks > on_node.saturating_mul(nodes))
    {
        refuse!(
            Request,
            "{tasks} tasks are more than {per_gpu} for each of {count} GPU(s) on {nodes} node(s)",
            "ask for fewer with -n, or for more GPUs"
        );
    }
    Ok(Some(on_node))
}

fn for_cards(per_gpu: PerGpu, cards: Cards, size: Size, host: Host, is_step: bool) -> HostAmounts {
    let times_cards = |amount: u64| amount.saturating_mul(cards.least());
    let (cpus, mem_mib) = (
        per_gpu.cpus.map(times_cards),
        per_gpu.mem_mib.map(times_cards),
    );
    match cards {
        // The number of a node's tasks is known only once Slurm has placed them.
        Cards::PerTask(_) => {
            let cpus_of_task = cpus.or(host.cpus_per_task).unwrap_or(1).max(1);
            // A step rounds down, so as to stay within what its job was given.
            let for_cpu = |mib: u64| match is_step {
                true => (mib / cpus_of_task).max(1),
                false => mib.div_ceil(cpus_of_task),
            };
            HostAmounts {
                cpus_per_task: cpus,
                mem_per_cpu_mib: mem_mib.map(for_cpu),
                ..HostAmounts::default()
            }
        }
        _ => {
            let nodes = size.node_count().unwrap_or(1);
            // Slurm gives a node's least CPUs only to a job with no number of tasks. Otherwise they go by
            // the task: a job's are enough on its emptiest node, and a step's fit on its fullest. The
            // least CPUs then only choose the nodes, so that no tasks are spread over those with a few free.
            let for_task = |cpus: u64| match (is_step, size.tasks.or(size.tasks_per_node)) {
                (true, _) => Some((cpus / size.least_tasks().div_ceil(nodes).max(1)).max(1)),
                (false, Some(_)) => Some(cpus.div_ceil((size.least_tasks() / nodes).max(1))),
                (false, None) => None,
            };
            HostAmounts {
                cpus_per_task: cpus.and_then(for_task),
                cpus_per_node: cpus.filter(|_| !is_step),
                mem_per_node_mib: mem_mib,
                ..HostAmounts::default()
            }
        }
    }
}

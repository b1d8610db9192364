//! A share under a site's limits.

use super::raw::Size;
use super::share::{Cards, Share};
use crate::gres::entry_text;
use crate::placement::cluster::{Cluster, Node};
use crate::placement::node_gres::{gpu_count, offered, offers_gpu_mem};
use crate::placement::nodes::check_fits;
use crate::policy::{Counted, SiteLimit};
use crate::size::LARGEST_CARD_MIB;
use crate::{GPU, GPU_MEM, Result, refuse};

/// Refuses a share that would get past a limit on GPUs, or is below the site's least.
pub(super) fn check(share: &Share, cluster: &impl Cluster) -> Result {
    let (mib, least) = (share.mib, cluster.least_share_mib());
    if mib < least {
        refuse!(
            Request,
            "{mib} MiB is below the least share that this site gives here, {least} MiB",
            "ask for gpu_mem:{least}M or more"
        );
    }
    for site_limit in cluster
        .limits()
        .iter()
        .filter(|own| !own.leaves_shares_alone)
    {
        let SiteLimit {
            owner, name, limit, ..
        } = site_limit;
        let shown = |gpu_type: &Option<String>, count| {
            let mut entry = entry_text(GPU, gpu_type.as_deref(), "");
            entry.pop();
            format!("the limit {name}=gres/{entry}={count} of {owner}")
        };
        for (gpu_type, count) in limit.uncovered() {
            let applies = match gpu_type {
                Some(gpu_type) => may_land_on(share, gpu_type, cluster, |_| true)?,
                None => true,
            };
            if applies {
                let limit = shown(gpu_type, count);
                refuse!(
                    ClusterSetting,
                    "{limit} has no counterpart on gres/gpu_mem, so a share would get past it",
                    "ask for a whole GPU with --gres=gpu:1. An administrator can add the counterpart with the commands that `sgpumem limits` prints"
                );
            }
        }
        if limit.gpu_mem.iter().any(|(gpu_type, _)| gpu_type.is_none()) {
            continue;
        }
        // Slurm counts a share under the type of the node's gpu_mem, and not that of its GPUs.
        let has_no_type =
            |gres: &str| offered(gres, GPU_MEM).any(|count| count.gres_type().is_none());
        for (gpu_type, count) in &limit.gpus {
            let Some(name) = gpu_type else { continue };
            if may_land_on(share, name, cluster, has_no_type)? {
                let limit = shown(gpu_type, count);
                refuse!(
                    ClusterSetting,
                    "{limit} has no counterpart on gres/gpu_mem that holds, as some nodes' gpu_mem has no type",
                    "ask for a whole GPU with --gres=gpu:1. An administrator can give those counts their type, or add the limit that `sgpumem limits` prints"
                );
            }
        }
    }
    Ok(())
}

/// Whether the share could get a GPU of this type, on a node whose `Gres=` passes `test`.
fn may_land_on(
    share: &Share,
    gpu_type: &str,
    cluster: &impl Cluster,
    test: impl Fn(&str) -> bool,
) -> Result<bool> {
    if share.gpu_type.as_ref().is_some_and(|own| own != gpu_type) {
        return Ok(false);
    }
    Ok(cluster.nodes()?.any(|node| {
        let gres = node.gres();
        node.is_in_reach()
            && gpu_count(gres, Some(gpu_type)) > 0
            && offers_gpu_mem(gres)
            && test(gres)
    }))
}

/// The largest size with which the job could still start, or 0.
pub fn largest_allowed_mib(share: &Share, size: Size, cluster: &impl Cluster) -> u64 {
    let nodes = size.node_count().unwrap_or(1);
    let (in_job, on_node) = match share.cards {
        Cards::PerNode(count) => (count * nodes, count),
        cards => {
            let tasks = size.least_tasks();
            (cards.least() * tasks, cards.least() * tasks.div_ceil(nodes))
        }
    };
    let limits = cluster.limits();
    let caps = |own: &SiteLimit| -> Vec<u64> {
        let entries = own.limit.gpu_mem.iter().filter(|(gpu_type, _)| {
            (gpu_type.as_deref())
                .is_none_or(|name| may_land_on(share, name, cluster, |_| true).unwrap_or(true))
        });
        entries.map(|&(_, mib)| mib).collect()
    };
    let mut most = LARGEST_CARD_MIB;
    for own in &limits {
        let replaces = |other: &SiteLimit| {
            other.is_of_qos && other.name == own.name && !caps(other).is_empty()
        };
        let parts = match own.counted {
            _ if !own.is_of_qos && limits.iter().any(replaces) => continue,
            Counted::Jobs => in_job,
            Counted::OnNode => on_node,
            Counted::Minutes => continue,
        };
        most = caps(own)
            .into_iter()
            .fold(most, |most, mib| most.min(mib / parts.max(1)));
    }
    // What fits is a range from 0, whose end this finds by halving.
    let (mut fitting, mut too_large) = (0, most + 1);
    while fitting + 1 < too_large {
        let mib = fitting.midpoint(too_large);
        match check_fits(
            &Share {
                mib,
                ..share.clone()
            },
            size,
            cluster,
        ) {
            Ok(()) => fitting = mib,
            Err(_) => too_large = mib,
        }
    }
    fitting
}

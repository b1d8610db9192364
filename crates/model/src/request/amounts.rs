//! Requests whose size depends on the site: a part of a card, or the site's default. They become plain
//! MiB before anything else reads them.

use super::gpus::{Gpus, one_type};
use super::lists::{check_lengths, mentions};
use super::raw::RawRequest;
use super::share::{Scope, Share};
use crate::gres::{Entry, entries, entry_text};
use crate::placement::cluster::Cluster;
use crate::placement::nodes;
use crate::size::SMALLEST_SHARE_MIB;
use crate::{GPU, GPU_MEM, OTHER_SHARED_GRES, Result, quoted, refuse};

pub type Lists = Vec<(Scope, String)>;

/// Names that other sites give to GPU memory, without their `-` and `_`.
const OTHER_NAMES: [&str; 6] = ["gpumem", "gpumemory", "gpuram", "gpuvram", "gmem", "vram"];

/// Slurm would only say that the GRES is invalid.
pub fn refuse_other_names(lists: &[(Scope, String)], cluster: &impl Cluster) -> Result {
    for entry in lists.iter().flat_map(|(_, list)| entries(list)) {
        let bare = entry.name.replace(['-', '_'], "").to_ascii_lowercase();
        let is_near = !entry.is(GPU_MEM) && OTHER_NAMES.contains(&bare.as_str());
        if is_near && !cluster.has_gres_type(entry.name) {
            let name = quoted(entry.name);
            let meant: Vec<_> = [GPU_MEM].into_iter().chain(entry.fields()).collect();
            let meant = quoted(&meant.join(":")).replace('"', "");
            refuse!(
                Request,
                "this cluster has no GRES {name}",
                "did you mean {meant}?"
            );
        }
    }
    Ok(())
}

/// The lists with MiB in place of a percentage, or of no size. `default` gives the size for that.
pub fn in_mib(
    lists: &[(Scope, String)],
    cluster: &impl Cluster,
    default: impl Fn() -> Option<u64>,
) -> Result<Lists> {
    let rewrite = |entry: Entry| {
        let fields: Vec<_> = entry.fields().collect();
        let (own_type, mib) = match fields[..] {
            _ if !entry.is(GPU_MEM) => (None, None),
            [size] if size.ends_with('%') => {
                (None, Some(part_of_card(size, None, lists, cluster)?))
            }
            [own, size] if size.ends_with('%') => (
                Some(own),
                Some(part_of_card(size, Some(own), lists, cluster)?),
            ),
            [] => (None, default()),
            [own] if own.starts_with(char::is_alphabetic) => (Some(own), default()),
            _ => (None, None),
        };
        Ok(mib.map_or(entry.text.to_owned(), |mib| {
            entry_text(GPU_MEM, own_type, mib)
        }))
    };
    let mut lists_in_mib = lists.to_vec();
    for (_, list) in &mut lists_in_mib {
        if mentions(list, GPU_MEM) {
            check_lengths(lists)?;
            let rewritten = entries(list).map(rewrite).collect::<Result<Vec<_>>>()?;
            *list = rewritten.join(",");
        }
    }
    Ok(lists_in_mib)
}

/// Rounded down, so that four of 25% fit.
fn part_of_card(
    text: &str,
    own_type: Option<&str>,
    lists: &[(Scope, String)],
    cluster: &impl Cluster,
) -> Result<u64> {
    let shown = quoted(text);
    let percent = text
        .strip_suffix('%')
        .and_then(|number| number.trim().parse::<f64>().ok());
    let Some(percent) = percent.filter(|&percent| percent > 0.0 && percent <= 100.0) else {
        refuse!(
            Request,
            "{shown} is not a part of a GPU",
            "give more than 0% and at most 100%, and for several GPUs their number, as in gpu:2,gpu_mem:50%"
        );
    };
    let gpu_type = one_type(Gpus::in_lists(lists)?.gpu_type.as_deref(), own_type)?;
    let pool = nodes::common_pool(gpu_type.as_deref(), cluster)?;
    let mib = (pool as f64 * percent / 100.0) as u64;
    if mib < SMALLEST_SHARE_MIB {
        refuse!(
            Request,
            "{shown} of {pool} MiB is below the smallest share, {SMALLEST_SHARE_MIB} MiB",
            "ask for {SMALLEST_SHARE_MIB}M or more"
        );
    }
    Ok(mib)
}

/// The lists with the site's default share, for a job that names no GPU and can reach a card for it.
pub fn with_default_share(raw: &RawRequest, cluster: &impl Cluster) -> Option<Lists> {
    let names_any = |name| raw.lists.iter().any(|(_, list)| mentions(list, name));
    let mut names = [GPU, GPU_MEM].into_iter().chain(OTHER_SHARED_GRES);
    if raw.wants_whole_nodes || names.any(names_any) {
        return None;
    }
    let share = Share::on_one_card(cluster.default_share_mib()?);
    if cluster.gives_only_whole_nodes() || nodes::check_fits(&share, raw.size, cluster).is_err() {
        return None;
    }
    let mut lists = raw.lists.to_vec();
    lists[0].1 += &format!(",{}", entry_text(GPU_MEM, None, share.mib));
    Some(lists)
}

//! Binds tasks to the cards of a share.
//!
//! Slurm applies only `per_task` and `none` to a shared GRES. With any other binding of `gpu_mem` it
//! skips our turn to set a task's variables, after `gres/gpu` has cleared them. And a binding of `gpu`
//! does nothing in a job that has none. So the first kind is left out, and the second we apply ourselves.

use super::lists::Request;
use super::raw::{Decision, RawRequest};
use crate::version::SlurmVersion;
use crate::{GPU, GPU_MEM};

fn entries(tres_bind: &str) -> impl Iterator<Item = &str> {
    tres_bind
        .split(['+', ';'])
        .filter(|entry| !entry.is_empty())
}

/// How an entry binds the GRES `name`, in lower case, if it does.
fn manner(entry: &str, name: &str) -> Option<String> {
    let (gres, how) = entry.split_once(':')?;
    (gres.trim_start_matches("gres/") == name).then(|| {
        let how = how.to_ascii_lowercase();
        how.trim_start_matches("verbose,").to_owned()
    })
}

fn is_per_task(entry: &str) -> bool {
    manner(entry, GPU_MEM).is_some_and(|how| how.starts_with("per_task:"))
}

/// Splits a `--tres-bind` value into the entries that would hide a share's cards, and the rest.
pub(super) fn split_harmful(tres_bind: &str, slurm: SlurmVersion) -> (Vec<&str>, Vec<&str>) {
    entries(tres_bind).partition(|entry| match manner(entry, GPU_MEM) {
        Some(how) => !is_per_task(entry) && !how.starts_with("none"),
        None => manner(entry, GPU).is_some() && !slurm.binds_any_gres(),
    })
}

/// A decision that changes only the bindings. `request` is `None` for a step that inherits its share.
pub(super) fn decide(raw: &RawRequest, request: Option<&Request>, slurm: SlurmVersion) -> Decision {
    let (_, harmless) = split_harmful(raw.tres_bind, slurm);
    let mut kept: Vec<_> = harmless.into_iter().map(String::from).collect();
    if let Some((request, cards)) =
        request.and_then(|request| Some((request, request.cards_per_task?)))
    {
        // One that is there is the job's, and the step's tasks may differ.
        kept.retain(|entry| !is_per_task(entry));
        let binds = |name| kept.iter().any(|entry| manner(entry, name).is_some());
        // With no entry, Slurm would add one for a single card.
        match (binds(GPU_MEM), binds(GPU)) {
            (true, _) => {}
            (false, true) => kept.push(format!("gres/{GPU_MEM}:none")),
            (false, false) => kept.push(format!(
                "gres/{GPU_MEM}:per_task:{}",
                cards * request.share.mib
            )),
        }
    }
    // Slurm binds whole GPUs so, unless it is told otherwise.
    let has_several = request.is_some_and(|request| request.share.cards.least() > 1);
    if let Some(tasks) = raw.per_gpu.tasks.filter(|_| has_several && kept.is_empty()) {
        kept.push(format!("gres/{GPU}:single:{tasks}"));
    }
    let is_changed = !entries(raw.tres_bind).eq(&kept);
    Decision {
        tres_bind: is_changed.then(|| kept.join("+")),
        drops_gpu_bind: raw.has_gpu_bind && !slurm.binds_any_gres(),
        ..Decision::default()
    }
}

/// The cards that `--gpu-bind` gives a task, as ranks among its step's cards. `is_near` tells for each
/// of those whether the task runs on its cores. `None` leaves the task all of them.
pub fn ranks_for_task(tres_bind: &str, local_task: usize, is_near: &[bool]) -> Option<Vec<usize>> {
    let how = entries(tres_bind).find_map(|entry| manner(entry, GPU))?;
    let (kind, argument) = how.split_once(':').unwrap_or((&how, ""));
    let cards = is_near.len();
    let count = || argument.parse::<usize>().ok().filter(|&count| count > 0);
    let all = 0..cards;
    let ranks: Vec<_> = match kind {
        "closest" => all.filter(|&rank| is_near[rank]).collect(),
        "single" => vec![(local_task / count()?).checked_rem(cards)?],
        "per_task" => {
            let count = count()?.min(cards);
            (0..count)
                .map(|own| (local_task * count + own) % cards)
                .collect()
        }
        "map" | "map_gpu" => {
            let item = item_for_task(argument, local_task)?;
            let rank = match item.strip_prefix("0x") {
                Some(digits) => usize::from_str_radix(digits, 16).ok()?,
                None => item.parse().ok()?,
            };
            all.filter(|&card| card == rank).collect()
        }
        "mask" | "mask_gpu" => {
            let digits = item_for_task(argument, local_task)?.trim_start_matches("0x");
            let mask = u128::from_str_radix(digits, 16).ok()?;
            all.take(u128::BITS as usize)
                .filter(|rank| mask >> rank & 1 == 1)
                .collect()
        }
        _ => return None,
    };
    match (ranks.is_empty(), kind) {
        (false, _) => Some(ranks),
        (true, "closest") => None,
        // As Slurm does for a binding that names none of the step's GPUs.
        (true, _) => Some(vec![0]),
    }
}

/// From a list such as `0*2,1`, which starts again after its end.
fn item_for_task(list: &str, local_task: usize) -> Option<&str> {
    let mut items = Vec::new();
    for item in list.split(',') {
        let (value, times) = item.split_once('*').unwrap_or((item, "1"));
        items.push((value, usize::from(times.parse::<u16>().ok()?)));
    }
    let mut place = local_task.checked_rem(items.iter().map(|(_, times)| times).sum())?;
    for (value, times) in items {
        match place.checked_sub(times) {
            Some(later) => place = later,
            None => return Some(value),
        }
    }
    None
}

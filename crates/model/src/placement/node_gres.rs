//! What a node's `Gres=` value says of its cards, as slurm.conf holds it and `sinfo` prints it.

use crate::gres::{Entry, entries};
use crate::{GPU, GPU_MEM};

/// The most that each of some cards can hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CardSize<'a> {
    pub gpu_type: Option<&'a str>,
    pub mib: u64,
    pub count: u64,
}

/// The entries for one GRES that count anything. Unlike a request's, these names are exact.
pub fn offered<'a>(gres: &'a str, name: &str) -> impl Iterator<Item = Entry<'a>> {
    entries(gres).filter(move |entry| entry.name == name && entry.count() > 0)
}

pub fn offers_gpu_mem(gres: &str) -> bool {
    offered(gres, GPU_MEM).next().is_some()
}

fn gpus<'a>(gres: &'a str, of_type: Option<&str>) -> impl Iterator<Item = Entry<'a>> {
    offered(gres, GPU).filter(move |gpu| of_type.is_none() || gpu.gres_type() == of_type)
}

/// The number of GPUs of one type, or of all.
pub fn gpu_count(gres: &str, of_type: Option<&str>) -> u64 {
    gpus(gres, of_type).fold(0, |sum, gpu| sum.saturating_add(gpu.count()))
}

/// The one type of a node's GPUs, if its `gpu_mem` count has none.
pub fn type_under_untyped_count(gres: &str) -> Option<&str> {
    entries(gres).find(|entry| entry.name == GPU_MEM && entry.gres_type().is_none())?;
    let first = gpus(gres, None).next()?;
    let is_only_type = first.count() == gpu_count(gres, None);
    first.gres_type().filter(|_| is_only_type)
}

/// What to assume where the config alone does not give a card's size.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    /// One card may hold nearly all of an untyped count: never too low.
    AssumeTotal,
    /// The cards are equal: never above the largest.
    AssumeEqual,
}

/// The size of the cards of each type on a node, from its `Gres=` value alone.
pub fn card_sizes(gres: &str, unknown: Unknown) -> Vec<CardSize<'_>> {
    let mut sizes = Vec::new();
    for memory in offered(gres, GPU_MEM) {
        let cards = gpu_count(gres, memory.gres_type());
        for gpu in gpus(gres, memory.gres_type()) {
            let is_one_model = gpu.gres_type().is_some() && gpu.count() == cards;
            let is_even = is_one_model || unknown == Unknown::AssumeEqual;
            sizes.push(CardSize {
                gpu_type: gpu.gres_type().filter(|_| is_one_model),
                mib: memory.count().div_ceil(if is_even { cards } else { 1 }),
                count: gpu.count(),
            });
        }
    }
    sizes
}

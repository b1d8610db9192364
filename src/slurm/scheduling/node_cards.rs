//! Reads a node's cards as one job finds them.

use gpu_mem_model::placement::choice::{Card, Choice, Order, choose};
use gpu_mem_model::placement::rules::PartitionRules;

use super::reserved::Reserved;
use crate::slurm::gres_state::SharingNode;
use crate::slurm::node_table::Node;

pub struct CardReader<'a> {
    /// Of the type that the job asks for, or 0.
    pub type_id: u32,
    pub rules: PartitionRules<'a>,
    pub reserved: Reserved<'a>,
}

impl CardReader<'_> {
    /// With no jobs on them, and nothing reserved or kept whole: the most that the job could ever find.
    pub fn when_idle(&self, state: SharingNode) -> Vec<Card> {
        let pools = state.gpu_mem.pools().iter();
        let card = |(&pool, &type_id)| Card {
            pool,
            used: 0,
            is_open: self.type_id == 0 || self.type_id == type_id,
        };
        pools.zip(state.gpu_mem.type_ids()).map(card).collect()
    }

    /// `state` is the node's own or a copy. There are none while they are not known.
    pub fn now(&self, node: Node, state: SharingNode) -> Vec<Card> {
        if !state.gpu_mem.has_known_cards() {
            return Vec::new();
        }
        let whole = state.gpu.and_then(|gpu| gpu.taken());
        let kept = if self.reserved.has_own_cards() {
            0
        } else {
            self.rules.kept_whole(node.name())
        };
        let mut cards = self.when_idle(state);
        for (position, (card, &used)) in cards.iter_mut().zip(state.gpu_mem.in_use()).enumerate() {
            card.used = used;
            card.is_open &= position >= kept
                && !whole.is_some_and(|whole| whole.contains(position))
                && self.reserved.allows(node.index, position);
        }
        cards
    }

    pub fn choose_now(&self, node: Node, state: SharingNode, order: Order) -> Option<Choice> {
        if !total_has_room(state, order.need.cards as u64 * order.need.mib) {
            return None;
        }
        choose(&self.now(node, state), order)
    }
}

/// Past the node's count, Slurm would start the job and allocate it nothing.
pub fn total_has_room(SharingNode { gpu_mem, .. }: SharingNode, mib: u64) -> bool {
    gpu_mem.total().saturating_sub(gpu_mem.total_in_use()) >= mib
}

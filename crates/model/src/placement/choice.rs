//! The choice of a node's cards for a share.

/// `Placement` in gpu_mem.conf.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Placement {
    /// The tightest cards that fit, so that whole cards and large slices stay free.
    #[default]
    Pack,
    /// The cards with most room, so that jobs have few neighbours.
    Spread,
}

/// A card as one job finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Card {
    pub pool: u64,
    /// Above the pool, if a count was lowered under running jobs.
    pub used: u64,
    /// False if it is of another type, has a whole-GPU job, is kept for those, or is reserved for others.
    pub is_open: bool,
}

impl Card {
    pub fn free(self) -> u64 {
        self.pool.saturating_sub(self.used)
    }

    pub fn holds(self, mib: u64) -> bool {
        self.is_open && self.free() >= mib
    }
}

/// What one node must give: so many distinct cards, with so much on each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Need {
    pub cards: usize,
    pub mib: u64,
}

/// How to choose.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Order {
    pub need: Need,
    pub placement: Placement,
    /// Whether every card that fits is left for Slurm to pick from, and not only the best.
    pub takes_any_card: bool,
}

/// Compares nodes for one order. The least is the best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(i64, i64);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Choice {
    /// Positions, the best first. Each card holds the share, and there are at least as many as needed.
    pub cards: Vec<usize>,
    pub cost: Cost,
}

/// `None` if too few cards have room. Where more are equally good than are needed, it gives them all,
/// so that Slurm can pick by their cores and links.
pub fn choose(cards: &[Card], order: Order) -> Option<Choice> {
    let Need { cards: count, mib } = order.need;
    let sign = match order.placement {
        Placement::Pack => 1,
        Placement::Spread => -1,
    };
    // An empty card could still take a whole-GPU job, so it counts as roomier than one as free.
    let cost_of = |position: usize| {
        let card = cards[position];
        Cost(sign * card.free() as i64, sign * i64::from(card.used == 0))
    };
    let mut fitting: Vec<_> = (0..cards.len())
        .filter(|&position| cards[position].holds(mib))
        .collect();
    fitting.sort_by_key(|&position| cost_of(position));
    let best = fitting.get(..count)?;
    let (first, last) = (cost_of(*best.first()?), cost_of(*best.last()?));
    let empty_cards = cards.iter().filter(|card| card.is_open && card.used == 0);
    let cost = Cost(
        best.iter().map(|&position| cost_of(position).0).sum(),
        sign * empty_cards.count() as i64,
    );
    match (order.takes_any_card, first == last) {
        (true, _) => {}
        (false, true) => fitting.retain(|&position| cost_of(position) == first),
        (false, false) => fitting.truncate(count),
    }
    Some(Choice {
        cards: fitting,
        cost,
    })
}

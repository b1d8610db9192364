//! What people are told of their peak use, and what to ask for next time.

use crate::size::{LARGEST_CARD_MIB, SMALLEST_SHARE_MIB};

const PEAK_KEY: &str = "gpu_mem_peak=";
const NEEDED_KEY: &str = "gpu_mem_needed=";
const EACH_KEY: &str = "gpu_mem_each=";
const WHOLE_KEY: &str = "gpu_mem_whole=";
const ENDED_KEY: &str = "gpu_mem_ended=[";

/// Bytes as MiB, rounded up. A user can write any figure in a ledger, so it is also bounded.
pub fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20).min(LARGEST_CARD_MIB)
}

/// A job's use of one card, in MiB. A figure that was not measured is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Figures {
    pub peak: u64,
    /// The most that it would have held, had a refused request been granted.
    pub needed: u64,
}

impl Figures {
    /// Each figure at its highest, over a job's cards.
    pub fn highest(cards: impl Iterator<Item = Self>) -> Self {
        cards.fold(Self::default(), |highest, card| Self {
            peak: highest.peak.max(card.peak),
            needed: highest.needed.max(card.needed),
        })
    }

    /// The least share in which all that the job asked for would have fitted.
    pub fn enough(self) -> u64 {
        self.peak.max(self.needed)
    }

    /// [`Self::suggested_mib`] as a request, such as `gpu_mem:8G`.
    pub fn suggestion(self, largest_card_mib: Option<u64>) -> Option<String> {
        self.suggested_mib(largest_card_mib).map(request_for)
    }

    /// A share with a tenth to spare, in round figures, unless only the spare would pass the
    /// largest card. `None` if nothing was measured, or no card could ever do.
    pub fn suggested_mib(self, largest_card_mib: Option<u64>) -> Option<u64> {
        let enough = Some(self.enough()).filter(|mib| (1..LARGEST_CARD_MIB).contains(mib))?;
        let round = match (enough + enough.div_ceil(10)).max(SMALLEST_SHARE_MIB) {
            mib @ ..=4000 => mib.next_multiple_of(100),
            mib => mib.next_multiple_of(1024),
        };
        let most = largest_card_mib.filter(|&card| card >= enough);
        Some(round.min(most.unwrap_or(LARGEST_CARD_MIB)))
    }

    /// An AdminComment with the higher of its own figures and these, and a site's text as it was.
    pub fn add_to_comment(self, comment: &str) -> String {
        let with_peak = with_figure(comment, PEAK_KEY, self.peak);
        with_figure(&with_peak, NEEDED_KEY, self.needed)
    }

    /// From an AdminComment, which may also hold a site's own text.
    pub fn in_comment(comment: &str) -> Self {
        let figure = |key| figure_in(comment, key).unwrap_or(0);
        Self {
            peak: figure(PEAK_KEY),
            needed: figure(NEEDED_KEY),
        }
    }
}

/// A share as people type it.
pub fn request_for(mib: u64) -> String {
    match mib % 1024 {
        0 => format!("gpu_mem:{}G", mib / 1024),
        _ => format!("gpu_mem:{mib}M"),
    }
}

/// For a job of several cards. Slurm's accounting has only their sum, and the peak is of one.
pub fn add_share_to_comment(mib_on_each: u64, comment: &str) -> String {
    with_figure(comment, EACH_KEY, mib_on_each)
}

pub fn share_in_comment(comment: &str) -> Option<u64> {
    figure_in(comment, EACH_KEY)
}

/// For a job with whole GPUs, whose size Slurm's accounting lacks.
pub fn add_whole_gpu_to_comment(pool_mib: u64, comment: &str) -> String {
    with_figure(comment, WHOLE_KEY, pool_mib)
}

pub fn whole_gpu_in_comment(comment: &str) -> Option<u64> {
    figure_in(comment, WHOLE_KEY)
}

fn with_figure(comment: &str, key: &str, mib: u64) -> String {
    match figure_in(comment, key) {
        Some(old) => comment.replace(&format!("{key}{old}"), &format!("{key}{}", old.max(mib))),
        None if mib == 0 => comment.to_owned(),
        None if comment.is_empty() => format!("{key}{mib}"),
        None => format!("{comment} {key}{mib}"),
    }
}

fn figure_in(comment: &str, key: &str) -> Option<u64> {
    let digits = |rest: &str| {
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    comment.split(key).skip(1).filter_map(digits).max()
}

/// What the watchdog has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Processes,
    Job,
}

impl Ending {
    /// An AdminComment with this ending in place of any earlier one, and the rest as it was.
    pub fn add_to_comment(self, cause: &str, comment: &str) -> String {
        let what = match self {
            Self::Processes => "process",
            Self::Job => "job",
        };
        let ended = format!("{ENDED_KEY}{what}: {cause}]");
        let around_earlier = comment
            .split_once(ENDED_KEY)
            .and_then(|(before, rest)| Some((before, rest.split_once(']')?.1)));
        match around_earlier {
            Some((before, after)) => format!("{before}{ended}{after}"),
            None if comment.is_empty() => ended,
            None => format!("{comment} {ended}"),
        }
    }
}

/// A job's share and use of one card.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CardUse {
    pub share_mib: u64,
    pub figures: Figures,
}

impl CardUse {
    fn share_was_too_small(&self) -> bool {
        self.figures.needed > 0 || self.figures.peak > self.share_mib
    }

    fn describe(&self, place: &str) -> String {
        let requested = format!("the {} MiB requested", self.share_mib);
        match self.figures.peak {
            0 => format!("no GPU memory use was measured{place} in {requested}"),
            peak => format!("peak GPU memory use{place} was {peak} MiB of {requested}"),
        }
    }

    fn describe_refusal(&self) -> String {
        match self.figures.needed {
            0 => String::new(),
            LARGEST_CARD_MIB.. => "; a request larger than any GPU was refused".to_owned(),
            needed => format!("; a request that would have made it {needed} MiB was refused"),
        }
    }
}

/// Names a card only among several, and its node only in a job that has others.
pub(super) fn place_of_card(position: usize, cards: usize, one_of_several: Option<&str>) -> String {
    match (cards, one_of_several) {
        (1, None) => String::new(),
        (1, Some(node)) => format!(" on {node}"),
        (_, None) => format!(" on card {position}"),
        (_, Some(node)) => format!(" on card {position} of {node}"),
    }
}

/// What a job is told of its use of one node, as it ends.
#[derive(Debug, Clone, Copy, Default)]
pub struct Notice<'a> {
    /// In the order in which the job sees them.
    pub cards: &'a [CardUse],
    /// The largest pool of the node.
    pub largest_card_mib: Option<u64>,
    pub ending: Option<Ending>,
    /// This node's name, in a job that has others, whose use it cannot know.
    pub one_of_several: Option<&'a str>,
}

impl Notice<'_> {
    pub fn share_was_too_small(&self) -> bool {
        self.ending.is_some() || self.cards.iter().any(CardUse::share_was_too_small)
    }

    /// A line for each card. One size is requested for all of them, so only the card that needed
    /// most has advice.
    pub fn lines(&self) -> Vec<String> {
        let positions = 0..self.cards.len();
        let neediest = positions.max_by_key(|&at| self.cards[at].figures.enough());
        let line = |(position, card): (usize, &CardUse)| {
            let place = place_of_card(position, self.cards.len(), self.one_of_several);
            let (used, refused) = (card.describe(&place), card.describe_refusal());
            if Some(position) != neediest {
                return used + &refused;
            }
            let ended = match self.ending {
                Some(Ending::Job) => ", so the job was ended",
                Some(Ending::Processes) => ", so a process was ended",
                None => "",
            };
            used + ended + &refused + &self.advice(card)
        };
        self.cards.iter().enumerate().map(line).collect()
    }

    fn advice(&self, neediest: &CardUse) -> String {
        let figures = neediest.figures;
        let Some(suggestion) = figures.suggestion(self.largest_card_mib) else {
            return String::new();
        };
        // The job's other options say how many cards it has.
        let suggestion = match self.cards.len() {
            1 => format!("--gres={suggestion}"),
            _ => suggestion,
        };
        if self.share_was_too_small() {
            let caveat = match self.largest_card_mib {
                Some(largest) if largest < figures.enough() => ", which no card of this node has",
                _ => "",
            };
            format!("; ask for {suggestion} or more{caveat}")
        } else if figures.peak * 2 < neediest.share_mib && self.one_of_several.is_none() {
            format!("; {suggestion} would do")
        } else {
            String::new()
        }
    }
}

//! What people are told of their use.

use crate::size::{LARGEST_CARD_MIB, SMALLEST_SHARE_MIB};

const PEAK_KEY: &str = "gpu_mem_peak=";
const NEEDED_KEY: &str = "gpu_mem_needed=";

/// Rounded up. A user can write any figure in a ledger, so it is also bounded.
pub fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20).min(LARGEST_CARD_MIB)
}

/// A job's use of one node, in MiB. A figure that was not measured is 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Figures {
    pub peak: u64,
    /// The most that it would have held, had a refused request been granted.
    pub needed: u64,
}

impl Figures {
    /// The least share in which all that the job asked for would have fitted.
    pub fn enough(self) -> u64 {
        self.peak.max(self.needed)
    }

    /// A request with a tenth to spare, in round figures, unless only the spare would pass the
    /// largest card. `None` if nothing was measured, or no card could ever do.
    pub fn suggestion(self, largest_card_mib: Option<u64>) -> Option<String> {
        let enough = Some(self.enough()).filter(|mib| (1..LARGEST_CARD_MIB).contains(mib))?;
        let round = match (enough + enough.div_ceil(10)).max(SMALLEST_SHARE_MIB) {
            mib @ ..=4000 => mib.next_multiple_of(100),
            mib => mib.next_multiple_of(1024),
        };
        let most = largest_card_mib.filter(|&card| card >= enough);
        Some(match round.min(most.unwrap_or(LARGEST_CARD_MIB)) {
            mib if mib % 1024 == 0 => format!("gpu_mem:{}G", mib / 1024),
            mib => format!("gpu_mem:{mib}M"),
        })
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

/// What a job's last line is made from.
#[derive(Debug, Clone, Copy, Default)]
pub struct Notice<'a> {
    pub figures: Figures,
    pub share_mib: u64,
    pub largest_card_mib: Option<u64>,
    pub was_stopped: bool,
    /// This node's name, in a job that has others, whose use it cannot know.
    pub one_of_several: Option<&'a str>,
}

impl Notice<'_> {
    pub fn share_was_too_small(&self) -> bool {
        self.was_stopped || self.figures.needed > 0 || self.figures.peak > self.share_mib
    }

    pub fn line(&self) -> String {
        let (Figures { peak, needed }, share) = (self.figures, self.share_mib);
        let place = self
            .one_of_several
            .map_or(String::new(), |node| format!(" on {node}"));
        let mut line = match peak {
            0 => format!("no GPU memory use was measured{place} in the {share} MiB requested"),
            _ => format!("peak GPU memory use{place} was {peak} MiB of the {share} MiB requested"),
        };
        if self.was_stopped {
            line += ", so the job was ended";
        }
        let Some(suggestion) = self.figures.suggestion(self.largest_card_mib) else {
            let refused = "; a request larger than any GPU was refused";
            return line + if needed > 0 { refused } else { "" };
        };
        if needed > 0 {
            line += &format!("; a request that would have made it {needed} MiB was refused");
        }
        if self.share_was_too_small() {
            line += &format!("; ask for --gres={suggestion} or more");
            if self
                .largest_card_mib
                .is_some_and(|card| card < self.figures.enough())
            {
                line += ", which no card of this node has";
            }
        } else if peak * 2 < share && self.one_of_several.is_none() {
            line += &format!("; --gres={suggestion} would do");
        }
        line
    }
}

//! What people are told of their use.

use crate::size::{LARGEST_CARD_MIB, SMALLEST_SHARE_MIB};

const COMMENT_KEY: &str = "gpu_mem_peak=";

/// Rounded up. A user can write any figure in a ledger, so it is also bounded.
pub fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20).min(LARGEST_CARD_MIB)
}

/// A request with a tenth to spare over the peak, in round figures.
pub fn suggestion(peak_mib: u64) -> String {
    match (peak_mib + peak_mib.div_ceil(10)).max(SMALLEST_SHARE_MIB) {
        mib @ ..=4000 => format!("gpu_mem:{}M", mib.next_multiple_of(100)),
        mib => format!("gpu_mem:{}G", mib.div_ceil(1024)),
    }
}

pub fn peak_notice(peak_mib: u64, share_mib: u64, was_stopped: bool) -> String {
    let used = format!("peak GPU memory use was {peak_mib} MiB of the {share_mib} MiB requested");
    let suggestion = suggestion(peak_mib);
    if was_stopped {
        format!("{used}, so the job was ended; ask for --gres={suggestion} or more")
    } else if peak_mib > 0 && peak_mib * 2 < share_mib {
        format!("{used}; --gres={suggestion} would do")
    } else {
        used
    }
}

/// An AdminComment with the higher of its own peak and this one, and a site's text as it was.
pub fn with_peak(comment: &str, peak_mib: u64) -> String {
    match peak_in_comment(comment) {
        Some(old) => comment.replace(
            &format!("{COMMENT_KEY}{old}"),
            &format!("{COMMENT_KEY}{}", old.max(peak_mib)),
        ),
        None if comment.is_empty() => format!("{COMMENT_KEY}{peak_mib}"),
        None => format!("{comment} {COMMENT_KEY}{peak_mib}"),
    }
}

/// The peak in an AdminComment, which may also hold a site's own text.
pub fn peak_in_comment(comment: &str) -> Option<u64> {
    let figures = comment.split(COMMENT_KEY).skip(1);
    figures
        .filter_map(|rest| {
            rest.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse()
                .ok()
        })
        .max()
}

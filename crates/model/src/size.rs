//! Sizes as people type them. The unit is the MiB and suffixes are binary, as for `--mem`.

use crate::{Result, quoted, refuse};

/// No CUDA context fits in less, and a smaller number was probably meant as GB.
pub const SMALLEST_SHARE_MIB: u64 = 100;
/// Far above any card, and far below a count that Slurm multiplied by its own suffix.
pub const LARGEST_CARD_MIB: u64 = 4 << 20;

/// Parses `250`, `8G`, `8 gb`, `8GiB` or `1.5G` to MiB, rounding up.
pub fn parse_mib(text: &str) -> Result<u64> {
    let text = text.trim();
    let shown = quoted(text);
    if text.starts_with('-') {
        refuse!(
            Request,
            "the size {shown} is negative",
            "give a size such as 8G"
        );
    }
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    // Every size up to the limit is exact in an f64, and so is scaling by a power of two.
    let Ok(number) = number.parse::<f64>() else {
        refuse!(
            Request,
            "{shown} is not a size",
            "give one such as 8G or 500M"
        );
    };
    let scale = match unit.trim().to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => 1.0 / 1024.0,
        "" | "m" | "mb" | "mib" => 1.0,
        "g" | "gb" | "gib" => 1024.0,
        "t" | "tb" | "tib" => 1024.0 * 1024.0,
        _ => refuse!(
            Request,
            "the size {shown} has an unknown unit",
            "use K, M, G or T, as in 8G"
        ),
    };
    let mib = (number * scale).ceil();
    if mib > LARGEST_CARD_MIB as f64 {
        refuse!(
            Request,
            "the size {shown} is larger than any GPU",
            "a plain number is MiB, and 8G is 8192"
        );
    }
    Ok(mib as u64)
}

/// Parses the size of a share, which has a lower limit too.
pub fn parse_share_mib(text: &str) -> Result<u64> {
    let mib = parse_mib(text)?;
    if mib >= SMALLEST_SHARE_MIB {
        return Ok(mib);
    }
    let text = text.trim();
    let hint = if mib > 0 && !text.ends_with(char::is_alphabetic) {
        format!("a plain number is MiB: did you mean {text}G?")
    } else {
        format!("ask for {SMALLEST_SHARE_MIB}M or more")
    };
    refuse!(
        Request,
        "{mib} MiB is below the smallest share, {SMALLEST_SHARE_MIB} MiB",
        "{hint}"
    )
}

//! The names of the TRES that count GPUs and shares.

/// `gres/NAME` or `gres/NAME:TYPE`.
pub fn name(gres: &str, gpu_type: Option<&str>) -> String {
    match gpu_type {
        Some(gpu_type) => format!("gres/{gres}:{gpu_type}"),
        None => format!("gres/{gres}"),
    }
}

/// If a TRES counts this GRES, the type that it counts, or `None` for all. Letter case means nothing in a TRES.
pub fn type_counted(tres: &str, gres: &str) -> Option<Option<String>> {
    let tres = tres.trim().to_ascii_lowercase();
    match tres.strip_prefix("gres/")?.strip_prefix(gres)? {
        "" => Some(None),
        rest => Some(Some(rest.strip_prefix(':')?.to_owned())),
    }
}

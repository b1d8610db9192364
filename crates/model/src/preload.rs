//! `LD_PRELOAD`, in which the guard comes first and the user's own libraries stay.

pub const GUARD_FILE: &str = "libgpu_mem_guard.so";

/// The new value, with `guard` in place of any inherited guard. `None` means no change.
pub fn with_guard(old: Option<&str>, guard: Option<&str>) -> Option<String> {
    let old = old.unwrap_or_default();
    let is_guard =
        |library: &&str| library.rsplit('/').next() == Some(GUARD_FILE) || Some(*library) == guard;
    let (inherited, others): (Vec<_>, Vec<_>) = old
        .split([':', ' '])
        .filter(|library| !library.is_empty())
        .partition(is_guard);
    let libraries: Vec<_> = guard.into_iter().chain(others).collect();
    (guard.is_some() || !inherited.is_empty()).then(|| libraries.join(":"))
}

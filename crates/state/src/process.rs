//! What /proc says of a process.

use std::fs;

/// Its name and its parent. A name may hold any character, so the last bracket ends it.
pub fn name_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?).into_owned();
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    Some((name.to_owned(), rest.split(' ').nth(2)?.parse().ok()?))
}

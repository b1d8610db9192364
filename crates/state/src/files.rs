//! Files and folders under /run, and the `flock` locks on them, which the kernel releases however
//! their holder ends.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

pub use rustix::fs::FlockOperation as Lock;
use rustix::io::{Errno, retry_on_intr};

pub const ROOT_ONLY: u32 = 0o600;
pub const READABLE_BY_ALL: u32 = 0o644;

/// Opens a file for writing. If it is new, only its owner can open it.
pub fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(ROOT_ONLY)
        .open(path)
}

/// Writes a file in a folder that nobody reads yet.
pub fn create(path: &Path, mode: u32, contents: &[u8]) -> io::Result<()> {
    let mut file = open_private(path)?;
    file.set_len(0)?;
    file.write_all(contents)?;
    file.set_permissions(Permissions::from_mode(mode))
}

/// Replaces a file in one step, so that a reader never sees half of it.
pub fn replace(path: &Path, mode: u32, contents: &[u8]) -> io::Result<()> {
    let mut draft_path = path.as_os_str().to_owned();
    draft_path.push(".new");
    create(draft_path.as_ref(), mode, contents)?;
    fs::rename(draft_path, path)
}

/// Others cannot list it, but can pass through it to a ledger, whatever the umask.
pub fn make_folder(path: &Path) -> io::Result<()> {
    const MODE: u32 = 0o711;
    if fs::metadata(path).is_ok_and(|folder| folder.permissions().mode() & 0o777 == MODE) {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(MODE))
}

/// Holds the lock for as long as the returned file is open.
pub fn lock(path: &Path, lock: Lock) -> io::Result<File> {
    let file = open_private(path)?;
    retry_on_intr(|| rustix::fs::flock(&file, lock))?;
    Ok(file)
}

/// Whether another holder is in the way of `probe`, which is one of the non-blocking locks.
pub fn is_locked_against(path: &Path, probe: Lock) -> bool {
    File::open(path).is_ok_and(|file| rustix::fs::flock(&file, probe) == Err(Errno::WOULDBLOCK))
}

pub fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

/// The numbers that follow `prefix` in the names in a folder.
pub fn numbers_in_names(folder: &Path, prefix: &str) -> Vec<u32> {
    let number_in = |name: &String| name.strip_prefix(prefix)?.parse().ok();
    names_in(folder).iter().filter_map(number_in).collect()
}

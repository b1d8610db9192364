//! A small file system for one job's folder. The job's user can write to its ledgers, and nothing
//! else can bound the size of a file that way, so without one a job could fill /run.

use std::ffi::CString;
use std::fs;
use std::path::Path;

use rustix::mount::{MountFlags, UnmountFlags};

/// One for each live step, with room to spare. It also bounds the ledgers' extended attributes.
const MOST_FILES: u32 = 16384;

/// It lies under the mount, so whoever sees it is in a namespace that the mount has not reached.
const UNDERNEATH: &str = "enclosed";

/// A mount that was made in a namespace of slurmd's own would be hidden from the watchdog.
fn is_in_hosts_namespace() -> bool {
    let namespace = |process| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    namespace("1").is_some_and(|hosts| namespace("self") == Some(hosts))
}

/// Gives the empty `folder` room for files of these lengths and no more. Where that is not allowed,
/// as in a container with no privileges, it stays a plain folder, whose ledgers each sweep cuts back.
pub fn enclose(folder: &Path, lengths: &[usize]) {
    let marker = folder.join(UNDERNEATH);
    if !is_in_hosts_namespace() || fs::File::create(&marker).is_err() {
        return;
    }
    let in_pages = |length: &usize| length.next_multiple_of(rustix::param::page_size());
    let size: usize = lengths.iter().map(in_pages).sum();
    let options = CString::new(format!("size={size},nr_inodes={MOST_FILES},mode=711"));
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    if rustix::mount::mount("gpu_mem", folder, "tmpfs", flags, options.ok().as_deref()).is_err() {
        let _ = fs::remove_file(marker);
    }
}

/// Such a folder looks like that of a job that has ended, and to remove it would undo the mount.
pub fn is_hidden(folder: &Path) -> bool {
    folder.join(UNDERNEATH).exists() && !is_in_hosts_namespace()
}

/// Removes the folder, enclosed or not. Processes that have a ledger mapped keep it.
pub fn remove(folder: &Path) {
    let _ = rustix::mount::unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
    let _ = fs::remove_dir_all(folder);
}

//! What each process holds, shared by the libraries through the folder `state` beside the
//! description. A process's file counts while that process keeps it locked.

use std::ffi::c_int;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::machine::{Unit, description_path};

pub fn folder() -> PathBuf {
    description_path()
        .expect("SIMULATED_GPUS")
        .with_file_name("state")
}

/// Adds a line to a file that any user can write.
pub fn note(name: &str, line: &str) {
    if let Ok(mut file) = OpenOptions::new()
        .create(true)
        .append(true)
        .open(folder().join(name))
    {
        let _ = file.set_permissions(fs::Permissions::from_mode(0o666));
        let _ = file.write_all(format!("{line}\n").as_bytes());
    }
}

/// While the result is open, no other process takes memory.
pub fn exclusively() -> File {
    let folder = File::open(folder()).expect("state folder");
    // SAFETY: the folder is open.
    unsafe { libc::flock(folder.as_raw_fd(), libc::LOCK_EX) };
    folder
}

/// A file of 8 bytes that stays locked while it is mapped. Like a real driver's resources, that ends
/// at exec and does not pass to a child.
pub struct Held(*mut u64);

// SAFETY: it owns its mapping.
unsafe impl Send for Held {}

impl Held {
    fn new(name: &str, lock: c_int) -> Option<Self> {
        let mut options = OpenOptions::new();
        let file = (options.read(true).write(true).create(true))
            .open(folder().join(name))
            .ok()?;
        let _ = file.set_permissions(fs::Permissions::from_mode(0o666));
        file.set_len(8).ok()?;
        // SAFETY: the file is open and has 8 bytes.
        unsafe {
            libc::flock(file.as_raw_fd(), lock);
            let at = libc::mmap(
                std::ptr::null_mut(),
                8,
                libc::PROT_WRITE,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            );
            libc::madvise(at, 8, libc::MADV_DONTFORK);
            Some(Self(at.cast()))
        }
    }

    /// This process's figure for one card, slice or cap.
    pub fn figure(key: &str) -> Self {
        let name = own_file_name(key);
        let _ = fs::remove_file(folder().join(&name));
        Self::new(&name, libc::LOCK_EX).expect("state folder")
    }

    /// An open NVML session, which blocks a reset of a card. `flock -n` on the file stands for one.
    pub fn nvml_client() -> Option<Self> {
        Self::new("reset", libc::LOCK_SH)
    }

    pub fn set(&self, bytes: u64) {
        // SAFETY: the mapping has 8 bytes.
        unsafe { self.0.write_volatile(bytes) }
    }

    /// Not `Drop`, as a child of fork has the value without the mapping.
    pub fn close(self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0.cast(), 8) };
    }
}

pub fn own_file_name(key: &str) -> String {
    format!("{key} {} {}", *PID_NAMESPACE, std::process::id())
}

pub fn has_nvml_client() -> bool {
    let sessions = File::open(folder().join("reset"));
    sessions.is_ok_and(|file| file.try_lock().is_err())
}

static PID_NAMESPACE: LazyLock<u64> = LazyLock::new(|| pid_namespace_of("self").unwrap_or(0));

fn pid_namespace_of(process: &str) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{process}/ns/pid")).ok()?.ino())
}

/// The caller's pid for a process of another namespace, if the caller can see it.
fn translate(namespace: u64, pid: u32) -> Option<u32> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        pid_namespace_of(&name).filter(|&own| own == namespace)?;
        let status = fs::read_to_string(entry.path().join("status")).ok()?;
        let pids = status.lines().find(|line| line.starts_with("NSpid:"))?;
        pids.ends_with(&format!("\t{pid}"))
            .then(|| name.parse().ok())?
    })
}

/// Each live process on a card or slice: its pid namespace, its pid there, and its bytes.
fn holders(key: &str) -> impl Iterator<Item = (u64, u32, u64)> + use<> {
    let prefix = format!("{key} ");
    let read = move |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (namespace, pid) = name.to_str()?.strip_prefix(&prefix)?.split_once(' ')?;
        let (namespace, pid) = (namespace.parse().ok()?, pid.parse().ok()?);
        let file = File::open(entry.path()).ok()?;
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, 0).ok()?;
        // SAFETY: the file is open.
        if unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_SH | libc::LOCK_NB) } == 0 {
            if namespace == *PID_NAMESPACE && is_ending(pid) {
                let _ = fs::remove_file(entry.path());
            }
            return None;
        }
        Some((namespace, pid, u64::from_ne_bytes(bytes)))
    };
    fs::read_dir(folder())
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read)
}

/// The live processes on a card or slice, with their bytes. As from driver 545, pids are those of the
/// caller's namespace, and a process that has none there is left out.
pub fn processes(unit: Unit) -> Vec<(u32, u64)> {
    let visible = |(namespace, pid, bytes)| match namespace == *PID_NAMESPACE {
        true => Some((pid, bytes)),
        false => Some((translate(namespace, pid)?, bytes)),
    };
    holders(&unit.uuid()).filter_map(visible).collect()
}

/// The kernel drops a dying process's locks one by one, and sets this flag before any of them.
pub fn is_ending(pid: u32) -> bool {
    const PF_EXITING: u64 = 4;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let flags = stat
        .rsplit(')')
        .next()
        .and_then(|rest| rest.split(' ').nth(7)?.parse::<u64>().ok());
    flags.is_none_or(|flags| flags & PF_EXITING != 0)
}

/// The sum of all live processes' figures.
pub fn bytes_under(key: &str) -> u64 {
    holders(key).map(|(.., bytes)| bytes).sum()
}

pub fn used_bytes(unit: Unit) -> u64 {
    bytes_under(&unit.uuid())
}

pub fn free_bytes(unit: Unit) -> u64 {
    let reserved = if unit.slice.is_some() {
        0
    } else {
        unit.gpu().reserved_mib << 20
    };
    (unit.total_bytes() - reserved).saturating_sub(used_bytes(unit))
}

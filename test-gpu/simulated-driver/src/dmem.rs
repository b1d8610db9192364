//! `libdmem.so`: preloaded, it gives the cgroups the files of a `dmem` controller, which no kernel of
//! Debian's has. It is there wherever `misc` is, and the formats are those of Linux's dmem.c.
//!
//! Its link exports these functions as the C library's `open64` and `write`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::path::Path;

use crate::cap::{Group, REAL_CGROUPS, has_controller};
use crate::machine::MACHINE;
use crate::usage;

fn really_open(path: &CStr, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: a C string.
    unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags, mode) as c_int }
}

fn file_with(text: &str) -> c_int {
    // SAFETY: a C string, and then the new descriptor.
    let mut file =
        unsafe { File::from_raw_fd(libc::memfd_create(c"dmem".as_ptr(), libc::MFD_CLOEXEC)) };
    file.write_all(text.as_bytes()).unwrap();
    file.rewind().unwrap();
    file.into_raw_fd()
}

fn for_each_region(figure: impl Fn(&str, u64) -> u64) -> c_int {
    let line = |(region, size): (String, u64)| match figure(&region, size) {
        u64::MAX => format!("{region} max\n"),
        bytes => format!("{region} {bytes}\n"),
    };
    file_with(
        &MACHINE
            .dmem_regions()
            .into_iter()
            .map(line)
            .collect::<String>(),
    )
}

/// `None` leaves the file to the kernel.
fn simulate(path: &str, is_written: bool) -> Option<c_int> {
    let path = Path::new(REAL_CGROUPS).join(path.strip_prefix("/sys/fs/cgroup/")?);
    let (cgroup, name) = (path.parent()?, path.file_name()?.to_str()?);
    let is_root = cgroup == Path::new(REAL_CGROUPS);
    let group = Group::at(cgroup).filter(|_| has_controller(cgroup))?;
    Some(match (name, is_root, is_written) {
        ("cgroup.controllers" | "cgroup.subtree_control", _, false) => {
            file_with(&fs::read_to_string(&path).ok()?.replace("misc", "misc dmem"))
        }
        ("dmem.capacity", true, false) => for_each_region(|_, size| size),
        ("dmem.current", _, false) => for_each_region(|region, _| group.charged(region)),
        ("dmem.max", false, false) => {
            for_each_region(|region, _| group.limit(region).unwrap_or(u64::MAX))
        }
        ("dmem.max", false, true) => {
            let limits = usage::folder().join(group.limits_file());
            let flags = libc::O_WRONLY | libc::O_APPEND | libc::O_CREAT | libc::O_CLOEXEC;
            really_open(&CString::new(limits.to_str()?).ok()?, flags, 0o644)
        }
        _ => return None,
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dmem_open64(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    // SAFETY: the caller passes a C string.
    let path = unsafe { CStr::from_ptr(path) };
    let is_written = flags & libc::O_ACCMODE != libc::O_RDONLY;
    let simulated = path
        .to_str()
        .ok()
        .and_then(|path| simulate(path, is_written));
    simulated.unwrap_or_else(|| really_open(path, flags, mode))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dmem_write(file: c_int, mut bytes: *const c_void, length: usize) -> isize {
    // SAFETY: the caller's bytes, or as many of ours.
    unsafe {
        if length == 5 && *bytes.cast::<[u8; 5]>() == *b"+dmem" {
            bytes = c"+misc".as_ptr().cast();
        }
        libc::syscall(libc::SYS_write, file, bytes, length) as isize
    }
}

//! Small files and folders, read without the standard library.

use alloc::string::String;
use alloc::vec::Vec;

use rustix::fd::OwnedFd;
use rustix::fs::{Dir, Mode, OFlags};

fn open(path: &str) -> Option<OwnedFd> {
    rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()
}

/// Bytes that are not UTF-8, as in a process's name, are replaced.
pub fn read(path: &str) -> Option<String> {
    let file = open(path)?;
    let (mut bytes, mut part) = (Vec::new(), [0; 512]);
    loop {
        match rustix::io::read(&file, &mut part).ok()? {
            0 => return Some(String::from_utf8_lossy(&bytes).into_owned()),
            length => bytes.extend_from_slice(&part[..length]),
        }
    }
}

/// Empty if the folder cannot be read.
pub fn names_in(folder: &str) -> Vec<String> {
    let entries = open(folder).and_then(|folder| Dir::new(folder).ok());
    let entries = entries.into_iter().flatten().map_while(Result::ok);
    entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect()
}

/// The names in a folder that are numbers, rising.
pub fn numbers_in(folder: &str) -> Vec<u32> {
    let names = names_in(folder).into_iter();
    let mut numbers: Vec<_> = names.filter_map(|name| name.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

//! The watchdog's heartbeat: a file whose time is that of its last whole round, and whose text is
//! what keeps it from watching, if anything does. It is written in place, so a full /run does not stop it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::files::{self, READABLE_BY_ALL};

/// A round takes a second. A heartbeat that is older than this is a fault.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Heartbeat {
    pub at: SystemTime,
    pub trouble: Option<String>,
}

impl Heartbeat {
    /// `None` if no watchdog has written one since the node booted.
    pub(crate) fn read(path: &Path) -> Option<Self> {
        Some(Self {
            trouble: fs::read_to_string(path)
                .ok()
                .filter(|text| !text.is_empty()),
            at: fs::metadata(path).ok()?.modified().ok()?,
        })
    }

    /// How long ago it was, if that is too long.
    pub fn silence(&self) -> Option<Duration> {
        self.at.elapsed().ok().filter(|&age| age > LONGEST_SILENCE)
    }
}

pub struct HeartbeatFile(File);

impl HeartbeatFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let file = files::open_private(path)?;
        file.set_permissions(Permissions::from_mode(READABLE_BY_ALL))?;
        Ok(Self(file))
    }

    pub fn write(&self, heartbeat: &Heartbeat) -> io::Result<()> {
        let text = heartbeat.trouble.as_deref().unwrap_or_default();
        self.0.write_all_at(text.as_bytes(), 0)?;
        self.0.set_len(text.len() as u64)?;
        self.0.set_modified(heartbeat.at)
    }
}

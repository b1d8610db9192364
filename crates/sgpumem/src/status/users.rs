//! Users' names and numbers.

use std::ffi::{CStr, CString};

pub fn id_of(user: &str) -> Result<u32, String> {
    let name = CString::new(user).map_err(|error| error.to_string())?;
    // SAFETY: the entry is read at once, and this program looks users up from one thread.
    let found = unsafe { libc::getpwnam(name.as_ptr()).as_ref() }.map(|entry| entry.pw_uid);
    found
        .or(user.parse().ok())
        .ok_or_else(|| "there is no such user".to_owned())
}

pub fn name_of(id: u32) -> String {
    // SAFETY: as in `id_of`.
    let found = unsafe {
        libc::getpwuid(id)
            .as_ref()
            .map(|entry| CStr::from_ptr(entry.pw_name))
    };
    found.map_or(id.to_string(), |name| name.to_string_lossy().into_owned())
}

//! Times as Slurm's commands take them.

use std::ffi::{CString, c_char, c_int};

use libloading::os::unix::Library;

use crate::outcome::Outcome;

type Parse = unsafe extern "C" fn(*const c_char, c_int) -> libc::time_t;

/// Seconds since 1970, or `None` if the text is no time. Call after [`super::controller::snapshot`],
/// which loads Slurm's library.
pub fn parse_past(text: &str) -> Outcome<Option<u64>> {
    const IN_THE_PAST: c_int = 1;
    let text = CString::new(text)?;
    // SAFETY: every release has this signature, and it only reads the string.
    let seconds =
        unsafe { Library::this().get::<Parse>(b"slurm_parse_time")?(text.as_ptr(), IN_THE_PAST) };
    Ok(u64::try_from(seconds).ok().filter(|&seconds| seconds > 0))
}

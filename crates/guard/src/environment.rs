//! The process's variables, and what the kernel has told it of its start.

use alloc::ffi::CString;
use alloc::string::String;
use core::ffi::{CStr, c_char, c_ulong};

unsafe extern "C" {
    /// In preload.c: `getauxval`, or 0 where the C library lacks it.
    safe fn guard_auxiliary_value(kind: c_ulong) -> c_ulong;
}

/// False in a set-user-id program, whose variables and arguments are another user's. Such a program
/// has the guard only through /etc/ld.so.preload, and the guard does nothing there.
pub fn is_trusted() -> bool {
    guard_auxiliary_value(libc::AT_SECURE) == 0
}

/// The path by which the program was started. `None` if the loader itself was run as the program,
/// with options that a second start would lose.
pub fn program_path() -> Option<&'static CStr> {
    let path = guard_auxiliary_value(libc::AT_EXECFN) as *const c_char;
    let has_own_loader = guard_auxiliary_value(libc::AT_BASE) != 0;
    // SAFETY: it is a C string on the process's first stack.
    (has_own_loader && !path.is_null()).then(|| unsafe { CStr::from_ptr(path) })
}

/// Whether [`get`] has replaced some of the bytes of this text, which were not UTF-8.
pub fn is_garbled(text: &str) -> bool {
    text.contains(char::REPLACEMENT_CHARACTER)
}

pub fn get(name: &str) -> Option<String> {
    let name = CString::new(name).ok()?;
    // SAFETY: getenv gives null or a C string, which is copied at once.
    let value = unsafe { CStr::from_ptr(libc::getenv(name.as_ptr()).as_ref()?) };
    Some(value.to_string_lossy().into_owned())
}

/// Sets a variable, or with `None` removes it. False if that fails.
pub fn change(name: &str, value: Option<&str>) -> bool {
    let (Ok(name), Ok(value)) = (CString::new(name), value.map(CString::new).transpose()) else {
        return false;
    };
    // SAFETY: both take C strings, and copy them.
    0 == unsafe {
        match value {
            Some(value) => libc::setenv(name.as_ptr(), value.as_ptr(), 1),
            None => libc::unsetenv(name.as_ptr()),
        }
    }
}

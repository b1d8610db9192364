//! The clock, and the guard's only way to speak to the user.

pub const MIB: u64 = 1 << 20;
/// In the nanoseconds of [`now`].
pub const SECOND: u64 = 1_000_000_000;

unsafe extern "C" {
    /// In preload.c: `clock_gettime`.
    fn guard_read_clock(clock: libc::clockid_t, time: *mut libc::timespec);
}

/// Monotonic nanoseconds. It uses the C library, which has found the kernel's fast clock already.
pub fn now() -> u64 {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: it writes `time`.
    unsafe { guard_read_clock(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

/// Writes to standard error in one call, so that the lines of several processes do not mix.
pub fn tell_user(line: &str) {
    // SAFETY: the pointer and the length are the line's.
    unsafe { libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len()) };
}

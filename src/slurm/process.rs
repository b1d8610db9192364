//! What a plugin may do to the slurmstepd that has loaded it.

use std::sync::OnceLock;

use super::panic_boundary::catch_panics;

/// Keeps this process the ancestor of a process that daemonises.
pub fn adopt_orphans() {
    // SAFETY: it sets a flag of this process, and reads no memory.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) };
}

/// Runs `action` when this process exits, or a fork of it. No GRES hook runs at a step's end.
/// Only the first call counts.
pub fn at_exit(action: fn()) {
    static ACTION: OnceLock<fn()> = OnceLock::new();
    extern "C" fn run() {
        if let Some(action) = ACTION.get() {
            catch_panics("exit", (), action);
        }
    }
    if ACTION.set(action).is_ok() {
        // SAFETY: the plugin is linked so that it is never unloaded, and `run` stays callable.
        unsafe { libc::atexit(run) };
    }
}

//! What a plugin may do to the process that has loaded it.

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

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

/// As the extern step ends, another of slurmstepd's threads closes its X11 forwarding, for which the whole
/// process becomes the job's user for a moment. That happens once, so a second try is root's throughout.
pub fn try_as_root<E>(work: impl Fn() -> Result<(), E>) -> Result<(), E> {
    work().or_else(|_| {
        let deadline = Instant::now() + Duration::from_secs(10);
        // SAFETY: it reads no memory.
        while unsafe { libc::geteuid() } != 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        work()
    })
}

/// Makes each task of the step print `line` and fail, instead of running. A GRES hook cannot return
/// an error, and runs before the step has any output. By the time that slurmstepd forks its tasks, its
/// standard error is the step's.
pub fn fail_tasks(line: String) {
    static LINE: OnceLock<String> = OnceLock::new();
    extern "C" fn in_child() {
        let line = LINE.get().map_or("", String::as_str);
        // SAFETY: the pointer and the length are the line's, and both calls are allowed after a fork.
        unsafe {
            libc::write(libc::STDERR_FILENO, line.as_ptr().cast(), line.len());
            libc::_exit(libc::EXIT_FAILURE)
        }
    }
    if LINE.set(line + "\n").is_ok() {
        // SAFETY: the plugin is linked so that it is never unloaded, and `in_child` stays callable.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// For a command, whose environment becomes its job's or step's. It has one thread while it reads its options.
pub fn set_variable(name: &str, value: &str) {
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::set_var(name, value) }
}

/// For a command, as [`set_variable`].
pub fn unset_variable(name: &str) {
    // SAFETY: no other thread reads the environment.
    unsafe { std::env::remove_var(name) }
}

/// Whether this process may run on a CPU, by the machine's number for it.
pub fn runs_on() -> impl Fn(usize) -> bool {
    // SAFETY: an empty set is all zeros, and the kernel writes no more than its size.
    let set = unsafe {
        let mut set = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set);
        set
    };
    // SAFETY: the CPU is within the set.
    move |cpu| cpu < libc::CPU_SETSIZE as usize && unsafe { libc::CPU_ISSET(cpu, &set) }
}

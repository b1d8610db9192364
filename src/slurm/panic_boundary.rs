//! Keeps a panic from unwinding into Slurm's C, and sends our log lines to Slurm's log.

use std::panic::{AssertUnwindSafe, catch_unwind};

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::memory::c_string;
use super::sys;

struct SlurmLogger;

impl Log for SlurmLogger {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let write = match record.level() {
            Level::Error | Level::Warn => sys::slurm_error,
            Level::Info => sys::slurm_info,
            Level::Debug | Level::Trace => sys::slurm_debug,
        };
        let line = c_string(&record.args().to_string());
        // SAFETY: the format is fixed and takes the one string that follows it.
        unsafe { write(c"gpu_mem: %s".as_ptr(), line.as_ptr()) }
    }

    fn flush(&self) {}
}

/// Runs the body of a hook or a thread. A panic is logged and becomes `on_panic`.
pub fn catch_panics<T>(name: &str, on_panic: T, body: impl FnOnce() -> T) -> T {
    if log::set_logger(&SlurmLogger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let cause = (panic.downcast_ref::<String>().map(String::as_str))
            .or(panic.downcast_ref::<&str>().copied());
        log::error!("internal error in {name}, please report it: {cause:?}");
        on_panic
    })
}

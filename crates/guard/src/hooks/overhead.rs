//! The handlers of calls that cannot be refused, and whose effect only NVML shows.

use crate::abi::Status;
use crate::process::Process;

/// For a call that may add overhead, and cannot be undone.
pub fn may_grow(process: &Process, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    process.current_account().meter.after_possible_growth();
    status
}

/// For a call that may give overhead back.
pub fn may_shrink(process: &Process, call: impl FnOnce() -> Status) -> Status {
    let meter = &process.current_account().meter;
    meter.around_possible_shrinking(call)
}

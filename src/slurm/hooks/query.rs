//! `sgpumem`'s way to the controller, which keeps that program free of Slurm's ABI.

use std::ffi::c_char;
use std::ptr;

use crate::slurm::memory::c_string;
use crate::slurm::panic_boundary::catch_panics;
use crate::slurm::snapshot;

/// `sgpumem`, as any user. Returns the JSON of a `Result<Snapshot, String>`, from malloc.
pub unsafe fn snapshot_as_json(with_jobs: bool) -> *mut c_char {
    catch_panics("query", ptr::null_mut(), || {
        // SAFETY: `sgpumem` is no daemon, and calls nothing else of Slurm's.
        let snapshot = unsafe { snapshot::load(with_jobs) };
        let json = serde_json::to_string(&snapshot).expect("a snapshot is plain data");
        // SAFETY: the argument is a C string.
        unsafe { libc::strdup(c_string(&json).as_ptr()) }
    })
}

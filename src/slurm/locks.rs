//! slurmctld's locks, for our own threads. Hooks are called with theirs held.

use super::sys;

/// Held until this is dropped, which a panic also does.
pub struct Locks(sys::slurmctld_lock_t);

impl Locks {
    /// # Safety
    /// This is slurmctld, and the calling thread holds none of its locks.
    pub unsafe fn take(levels: sys::slurmctld_lock_t) -> Self {
        // SAFETY: the caller's promise.
        unsafe { sys::lock_slurmctld(levels) };
        Self(levels)
    }
}

impl Drop for Locks {
    fn drop(&mut self) {
        // SAFETY: these are the locks that were taken.
        unsafe { sys::unlock_slurmctld(self.0) }
    }
}

//! Asks AMD's kernel driver what this process really holds, which includes what no hook sees.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use gpu_mem_inside::kfd::processes;

/// The id under which the driver lists this process.
#[derive(Default)]
pub struct KfdEntry(AtomicU32);

impl KfdEntry {
    /// Runs the call that opens the driver. In a container with process ids of its own, the entry is
    /// the one that appears meanwhile. If several do, it stays unknown, as a stranger's memory must not count.
    pub fn find_during<T>(&self, open_driver: impl FnOnce() -> T) -> T {
        let own_pid = rustix::process::getpid().as_raw_pid() as u32;
        if self.is_in_use() {
            return open_driver();
        }
        if processes::are_in_own_namespace() {
            self.0.store(own_pid, Relaxed);
            return open_driver();
        }
        let before = processes::pids();
        let result = open_driver();
        let mut new = processes::pids();
        new.retain(|pid| before.binary_search(pid).is_err());
        match new[..] {
            [only] => self.0.store(only, Relaxed),
            _ if new.contains(&own_pid) => self.0.store(own_pid, Relaxed),
            _ => {}
        }
        result
    }

    /// Whether the process is known to have opened the driver.
    pub fn is_in_use(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    /// This process's bytes on the card with that id, or on all cards. `None` if the entry is not known.
    pub fn own_bytes(&self, gpu_id: Option<u32>) -> Option<u64> {
        let pid = Some(self.0.load(Relaxed)).filter(|&pid| pid != 0)?;
        let held = processes::held_by(pid).into_iter();
        held.filter(|&(id, _)| gpu_id.is_none_or(|wanted| wanted == id))
            .map(|(_, bytes)| bytes)
            .reduce(u64::saturating_add)
    }
}

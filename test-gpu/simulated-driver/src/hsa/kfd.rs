//! What the kernel driver keeps of one process: its memory on each card.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use super::{Answer, OUT_OF_RESOURCES};
use crate::cap::Charge;
use crate::machine::{AmdGpu, MACHINE, MIB};
use crate::usage::{self, Held};

pub struct Card {
    pub gpu: &'static AmdGpu,
    bytes: u64,
    /// For other processes' calls, for the file in sysfs, and for the cap.
    published: Held,
    in_sysfs: File,
    charge: Charge,
}

static CONNECTION: AtomicI32 = AtomicI32::new(-1);

extern "C" fn close_parents_connection() {
    // SAFETY: the descriptor is ours, or -1.
    unsafe { libc::close(CONNECTION.swap(-1, Relaxed)) };
}

/// `simulated-kfd`, where it runs, lists the folder under this process's id until the connection ends.
fn show_in_sysfs(folder: &str) {
    static SHOWN_FOR: AtomicU32 = AtomicU32::new(0);
    if SHOWN_FOR.swap(std::process::id(), Relaxed) == std::process::id() {
        return;
    }
    std::mem::forget(File::open("/dev/kfd"));
    if let Ok(mut kernel) = UnixStream::connect(usage::folder().join("kfd")) {
        writeln!(kernel, "{folder}").unwrap();
        kernel.read_exact(&mut [0]).unwrap();
        CONNECTION.store(kernel.into_raw_fd(), Relaxed);
        // SAFETY: the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(close_parents_connection)) };
    }
}

/// The kernel has a figure for each card, also for those that the runtime then hides.
pub fn open(gpus: Vec<&'static AmdGpu>) -> Vec<Card> {
    // Apart from the figures, which every allocation goes through, as nothing removes these.
    let name = format!("processes/{}", usage::own_file_name("kfd"));
    let folder = usage::folder().join(&name);
    fs::create_dir_all(&folder).expect("state folder");
    let figure = |gpu: &AmdGpu| folder.join(format!("vram_{}", gpu.gpu_id));
    for gpu in &MACHINE.amd_gpus {
        fs::write(figure(gpu), "0\n").unwrap();
    }
    show_in_sysfs(&name);
    let open_card = |gpu: &'static AmdGpu| Card {
        gpu,
        bytes: 0,
        published: Held::figure(&gpu.key()),
        in_sysfs: File::options().write(true).open(figure(gpu)).unwrap(),
        charge: Charge::under(gpu.dmem_region()),
    };
    gpus.into_iter().map(open_card).collect()
}

impl Card {
    pub fn free_bytes(&self) -> u64 {
        let usable = (self.gpu.memory_mib - self.gpu.reserved_mib) * MIB;
        usable.saturating_sub(usage::bytes_under(&self.gpu.key()))
    }

    pub fn take(&mut self, bytes: u64) -> Answer {
        let _alone = usage::exclusively();
        if bytes > self.free_bytes() || !self.charge.allows(bytes) {
            return Err(OUT_OF_RESOURCES);
        }
        self.set(self.bytes + bytes);
        Ok(())
    }

    pub fn give_back(&mut self, bytes: u64) {
        self.set(self.bytes - bytes);
    }

    fn set(&mut self, bytes: u64) {
        self.bytes = bytes;
        self.published.set(bytes);
        self.charge.set(bytes);
        // Of one length, so that each write replaces all of the last.
        let figure = format!("{bytes:<20}\n");
        self.in_sysfs.write_all_at(figure.as_bytes(), 0).unwrap();
    }

    pub fn close(mut self) {
        self.set(0);
    }
}

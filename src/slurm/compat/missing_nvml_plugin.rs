//! Under `AutoDetect=nvml`, Debian's and Ubuntu's Slurm load `gpu_nvml.so` wherever there is a
//! driver. Their main packages lack it, and from 23.02 slurmd then stops. Our `gres/gpu` does not
//! need it, so `make install` offers a placeholder: Slurm's generic plugin under that name. Its
//! folder goes last in `PluginDir`, so that a real `gpu_nvml.so` wins.

use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use crate::slurm::conf::Conf;
use crate::slurm::memory::{TextField, name};
use crate::slurm::sys;

/// Does nothing outside slurmd and slurmstepd.
///
/// # Safety
/// Slurm is loading this plugin, which those two do before they start any work.
pub unsafe fn offer_nvml_placeholder() {
    // SAFETY: the caller's promise.
    let is_on_node = unsafe { Conf::stable() }.node_name().is_some();
    let Some(folder) = folder().filter(|_| is_on_node) else {
        return;
    };
    let folder = folder.to_string_lossy();
    let conf = &raw mut sys::slurm_conf;
    // SAFETY: the caller's promise; Slurm's loader is working on a copy of the string.
    let mut folders = unsafe { TextField::new(&mut (*conf).plugindir) };
    // slurmstepd inherits slurmd's config.
    if !folders.get().is_some_and(|all| all.ends_with(&*folder)) {
        folders.append(":", &folder);
    }
}

/// Where `make install` puts the placeholder: beside this plugin.
fn folder() -> Option<PathBuf> {
    let mut found = MaybeUninit::zeroed();
    // SAFETY: the address is within this plugin, whose name lasts as long as it is loaded.
    let plugin = unsafe {
        libc::dladdr(folder as *const _, found.as_mut_ptr());
        name(found.assume_init().dli_fname)
    };
    Some(Path::new(plugin?).with_file_name("stand-in"))
}

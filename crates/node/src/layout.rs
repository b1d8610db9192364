//! Where `make install` has put our files, and which Slurm it has installed them for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// One of our files in `lib/slurm-gpu-mem`, beside this program's `bin`.
pub fn own_library(name: &str) -> PathBuf {
    let program = env::current_exe().unwrap_or_default();
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/usr"));
    prefix.join("lib/slurm-gpu-mem").join(name)
}

/// Where that Slurm looks for slurm.conf. `None` for `/etc/slurm`.
pub fn slurm_config_dir() -> Option<PathBuf> {
    fs::read_link(own_library("slurm-config")).ok()
}

/// The folders in which to look for Slurm's programs. systemd and sudo give a `PATH` of the system's
/// folders alone, so our Slurm goes before those, and after any that the caller has put in front.
pub fn slurm_path() -> OsString {
    const SYSTEM: [&str; 6] = [
        "/usr/local/sbin",
        "/usr/local/bin",
        "/usr/sbin",
        "/usr/bin",
        "/sbin",
        "/bin",
    ];
    let inherited = env::var_os("PATH").unwrap_or_default();
    let mut folders: Vec<_> = env::split_paths(&inherited)
        // An empty entry means the working folder.
        .filter(|folder| folder != Path::new(""))
        .chain(SYSTEM.map(PathBuf::from))
        .collect();
    if let Ok(prefix) = fs::read_link(own_library("slurm")) {
        let is_system = |folder: &PathBuf| SYSTEM.iter().any(|system| folder == Path::new(system));
        let at = folders.iter().position(is_system).unwrap_or_default();
        folders.splice(at..at, [prefix.join("bin"), prefix.join("sbin")]);
    }
    env::join_paths(folders).unwrap_or(inherited)
}

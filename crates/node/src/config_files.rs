//! Finds and reads Slurm's config files.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fs};

use gpu_mem_model::config::file::{ConfigFile, MOST_BYTES};
use gpu_mem_model::config::nodes::{SlurmFiles, nodes_on_host};

use crate::layout::slurm_config_dir;

/// `SLURM_CONF`, our Slurm's own place, the usual ones, or what the controller has sent to a configless node.
pub fn slurm_conf_path() -> PathBuf {
    if let Some(path) = env::var_os("SLURM_CONF") {
        return path.into();
    }
    let usual = [
        "/etc/slurm",
        "/etc/slurm-llnl",
        "/usr/local/etc",
        "/run/slurm/conf",
    ];
    let folders = slurm_config_dir()
        .into_iter()
        .chain(usual.map(PathBuf::from));
    let paths: Vec<_> = folders.map(|folder| folder.join("slurm.conf")).collect();
    let found = paths.iter().find(|path| path.exists());
    found.unwrap_or(&paths[0]).clone()
}

/// A file's text up to just past the limit, or why it cannot be had.
pub fn read_text(path: &Path) -> Result<String, String> {
    let read = || {
        // A pipe or a device could keep us waiting for ever.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        let mut bytes = Vec::new();
        fs::File::open(path)?
            .take(MOST_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    read().map_err(|error| error.to_string())
}

pub fn read_slurm_conf() -> ConfigFile {
    ConfigFile::read(&slurm_conf_path(), "", &read_text)
}

pub fn read_slurm_files() -> SlurmFiles {
    let slurm = read_slurm_conf();
    SlurmFiles {
        gres: read_beside(&slurm, "gres.conf"),
        slurm,
    }
}

/// Another of Slurm's files, which need not exist.
pub fn read_beside(slurm_conf: &ConfigFile, name: &str) -> ConfigFile {
    let path = slurm_conf.path.with_file_name(name);
    if !path.exists() {
        return ConfigFile::empty(&path);
    }
    ConfigFile::read(
        &path,
        slurm_conf.value("ClusterName").unwrap_or_default(),
        &read_text,
    )
}

fn short_host_name() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().split('.').next().unwrap_or_default().to_owned()
}

/// The nodes that run on this host: `SLURMD_NODENAME`, or as slurmd finds its own name.
pub fn own_nodes(slurm_conf: &ConfigFile) -> Vec<String> {
    match env::var("SLURMD_NODENAME") {
        Ok(name) => vec![name],
        Err(_) => nodes_on_host(slurm_conf, &short_host_name()),
    }
}

/// The first of those. A dynamic node is in no file, and goes by its host's name.
pub fn own_node() -> String {
    first_own_node(&read_slurm_conf())
}

pub fn first_own_node(slurm_conf: &ConfigFile) -> String {
    let first = own_nodes(slurm_conf).into_iter().next();
    first.unwrap_or_else(short_host_name)
}

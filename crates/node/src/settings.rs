//! Finds and reads gpu_mem.conf.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use gpu_mem_model::config::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::{Refusal, refuse};

/// Beside slurm.conf. The controller does not send it to a configless node, which keeps its own.
pub fn path(slurm_conf: &Path) -> PathBuf {
    let sent = slurm_conf.starts_with("/proc")
        || slurm_conf.parent().is_some_and(|folder| {
            folder.ends_with("conf-cache") || folder == Path::new("/run/slurm/conf")
        });
    if sent {
        "/etc/slurm/gpu_mem.conf".into()
    } else {
        slurm_conf.with_file_name("gpu_mem.conf")
    }
}

pub fn read(slurm_conf: &Path) -> Result<GpuMemConf, Refusal> {
    let path = path(slurm_conf);
    match fs::read(&path) {
        Ok(bytes) => GpuMemConf::parse(&String::from_utf8_lossy(&bytes))
            .map_err(|(line, refusal)| Refusal(format!("{}:{line}: {refusal}", path.display()))),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(GpuMemConf::default()),
        Err(error) => refuse!("cannot read {}: {error}", path.display()),
    }
}

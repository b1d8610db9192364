//! Finds and reads gpu_mem.conf.

use std::path::{Path, PathBuf};

use gpu_mem_model::config::file::MOST_BYTES;
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::{Result, refuse};

use crate::config_files::read_text;

/// Beside slurm.conf. The controller does not send it to a configless node, which keeps its own.
fn path(slurm_conf: &Path) -> PathBuf {
    let is_cache =
        |folder: &Path| folder.ends_with("conf-cache") || folder == Path::new("/run/slurm/conf");
    if slurm_conf.starts_with("/proc") || slurm_conf.parent().is_some_and(is_cache) {
        "/etc/slurm/gpu_mem.conf".into()
    } else {
        slurm_conf.with_file_name("gpu_mem.conf")
    }
}

/// The defaults, where there is no such file.
pub fn read(slurm_conf: &Path) -> Result<GpuMemConf> {
    let path = path(slurm_conf);
    if matches!(path.try_exists(), Ok(false)) {
        return Ok(GpuMemConf::default());
    }
    match read_text(&path) {
        Ok(text) if text.len() > MOST_BYTES => {
            let (path, mib) = (path.display(), MOST_BYTES >> 20);
            refuse!(
                TooLarge,
                "{path} has more than {mib} MiB",
                "keep only its settings"
            )
        }
        Ok(text) => GpuMemConf::parse(&path, &text),
        Err(why) => {
            let path = path.display();
            refuse!(
                OwnSetting,
                "cannot read {path}: {why}",
                "make it a readable text file, or remove it"
            )
        }
    }
}

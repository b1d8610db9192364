//! The device files of a configured GPU.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use gpu_mem_model::node::cards::{DeviceFile, DeviceKind};
use gpu_mem_model::node::plan::Configured;
use gpu_mem_model::{Refusal, refuse};

pub fn inspect(paths: Vec<String>, gpu_type: Option<String>) -> Result<Configured, Refusal> {
    let mut gpu = Configured {
        gpu_type,
        ..Configured::default()
    };
    for path in paths {
        let (metadata, real_path) =
            match fs::metadata(&path).and_then(|found| Ok((found, fs::canonicalize(&path)?))) {
                Ok(found) => found,
                Err(error) => refuse!(
                    "cannot use {path}: {error}; load the driver, or mend File= in gres.conf"
                ),
            };
        let kind = match metadata.file_type() {
            kind if kind.is_char_device() => DeviceKind::Character,
            kind if kind.is_block_device() => DeviceKind::Block,
            _ => DeviceKind::Other,
        };
        let (major, minor) = (libc::major(metadata.rdev()), libc::minor(metadata.rdev()));
        gpu.files.push(DeviceFile {
            path,
            kind,
            major,
            minor,
        });
        gpu.real_paths
            .push(real_path.to_string_lossy().into_owned());
    }
    Ok(gpu)
}

//! Reads a file only if this release knows its version.

use std::fs;
use std::path::Path;

use gpu_mem_model::error::Place;
use gpu_mem_model::{Error, Result, error};
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Of the JSON records. One that names no version has version 1.
pub const RECORD_VERSION: u32 = 2;

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

fn in_file(error: Error, path: &Path) -> Error {
    error.at(&Place::whole_file(path))
}

pub fn check(path: &Path, version: u32, newest_known: u32) -> Result {
    if version <= newest_known {
        return Ok(());
    }
    let too_new = error!(
        Installation,
        "it has version {version}, which is too new for this program's {newest_known}",
        "install the release of slurm-gpu-mem that wrote it, and restart slurmd and sgpumem-watch"
    );
    Err(in_file(too_new, path))
}

/// `None` if the file cannot be opened.
pub fn read_record<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Ok(json) = fs::read(path) else {
        return Ok(None);
    };
    let damaged = |cause: serde_json::Error| {
        let error = error!(
            Syntax,
            "the record cannot be read: {cause}",
            "leave the files in that folder as Slurm writes them"
        );
        in_file(error, path)
    };
    let Versioned { version } = serde_json::from_slice(&json).map_err(damaged)?;
    check(path, version.unwrap_or(1), RECORD_VERSION)?;
    serde_json::from_slice(&json).map_err(damaged)
}

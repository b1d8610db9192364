//! Asks the controller, through the library that was built for the installed Slurm.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use gpu_mem_model::report::snapshot::Snapshot;
use gpu_mem_node::config_files::{read_slurm_conf, slurm_conf_path};
use gpu_mem_node::layout::own_library;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::installation::{built_for, slurm_plugin_dir, slurm_version};
use crate::outcome::Outcome;

type Query = extern "C" fn(bool) -> *mut c_char;

fn load() -> Outcome<Query> {
    let (Some(folder), Some(installed)) = (slurm_plugin_dir(), slurm_version()) else {
        return Err("cannot find Slurm's commands; put them in PATH".into());
    };
    // Slurm's library has no limits: it crashes on includes that loop, and may never finish those that fan out.
    read_slurm_conf().check_size()?;
    // Slurm then looks for a controller in DNS, and ends the process obscurely if there is none.
    if !slurm_conf_path().exists() && std::io::IsTerminal::is_terminal(&std::io::stderr()) {
        eprintln!(
            "sgpumem: there is no {}; unless this host is configless, set SLURM_CONF",
            slurm_conf_path().display()
        );
    }
    let ours = own_library("libgpu_mem_query.so");
    match built_for(&ours) {
        Some(built) if built == installed => {}
        Some(built) => Err(format!(
            "{} is built for Slurm {built}, and this is {installed}; install the matching build",
            ours.display()
        ))?,
        None => Err(format!(
            "{} is missing; install slurm-gpu-mem again",
            ours.display()
        ))?,
    }
    // SAFETY: the versions agree, the signature is that of `export_query!`, and neither library is ever closed.
    unsafe {
        Library::open(Some(folder.join("libslurmfull.so")), RTLD_NOW | RTLD_GLOBAL)?.into_raw();
        let library = Box::leak(Box::new(Library::new(ours)?));
        Ok(*library.get::<Query>(b"gpu_mem_query")?)
    }
}

pub fn snapshot(with_jobs: bool) -> Outcome<Snapshot> {
    static QUERY: OnceLock<Result<Query, String>> = OnceLock::new();
    let json = QUERY
        .get_or_init(|| load().map_err(|error| error.to_string()))
        .clone()?(with_jobs);
    if json.is_null() {
        return Err("the query failed".into());
    }
    // SAFETY: a string from malloc, which is ours to free.
    let answer: Result<Result<Snapshot, String>, _> = unsafe {
        let answer = serde_json::from_slice(CStr::from_ptr(json).to_bytes());
        libc::free(json.cast());
        answer
    };
    Ok(answer?.map_err(|error| format!("cannot ask the controller: {error}"))?)
}

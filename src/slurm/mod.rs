//! Slurm's ABI: raw in `sys`, and made safe, a topic to a file, in the rest.

pub mod bitmap;
pub mod buffer;
pub mod conf;
pub mod controller;
pub mod detect;
pub mod edge;
pub mod env;
pub mod list;
pub mod memory;
pub mod nvml_stand_in;
pub mod options;
pub mod records;
pub mod rpc;
pub mod spank;
pub mod step;
pub mod stub;
pub mod version;
#[cfg(slurm_keeps_requeued_gres)]
mod watcher;

#[allow(dead_code, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub const SUCCESS: std::ffi::c_int = 0;
pub const ERROR: std::ffi::c_int = -1;

//! The raw declarations, which build-script/ generates from slurm-headers/. They are public only for
//! the macros in `exports.rs`.
#![allow(
    dead_code,
    nonstandard_style,
    clippy::all,
    clippy::undocumented_unsafe_blocks
)]

include!(concat!(env!("OUT_DIR"), "/bindings.rs"));

pub const SUCCESS: std::ffi::c_int = 0;
pub const ERROR: std::ffi::c_int = -1;
/// `NO_VAL64`.
pub const NOT_SET: u64 = u64::MAX - 1;

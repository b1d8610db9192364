//! The two formats that the guard shares with slurmstepd, the watchdog and `sgpumem`: the terms,
//! which tell a process its limits, and the ledger, in which a job's processes count their memory.
//!
//! They are apart from `gpu-mem-state` because the guard has no standard library.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod layout;
pub mod terms;

/// The variable that tells a step its share of the node in MiB, over all cards.
pub const SHARE_VARIABLE: &core::ffi::CStr = c"SLURM_GPU_MEM_ON_NODE";
/// The same for each of its cards.
pub const PER_GPU_VARIABLE: &core::ffi::CStr = c"SLURM_GPU_MEM_PER_GPU";

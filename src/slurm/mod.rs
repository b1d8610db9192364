//! Slurm's ABI, made safe. This is the only part of the plugins that has `unsafe` or names `sys`,
//! and it imports nothing from the rest. A hook's raw arguments become safe types in `hooks/`.
#![allow(unsafe_code)]

pub mod accounting;
mod bitmap;
mod buffer;
mod card_table;
pub mod compat;
pub mod conf;
pub mod config_load;
pub mod devices;
pub mod env;
mod exports;
mod gres_state;
pub mod hooks;
mod imports;
pub mod job_desc;
pub mod job_record;
mod list;
mod memory;
pub mod node_table;
pub mod options;
mod panic_boundary;
pub mod partitions;
pub mod process;
mod prolog;
pub mod records;
mod registration;
pub mod reservations;
pub mod rpc;
pub mod scheduling;
mod self_check;
pub mod snapshot;
pub mod spank;
pub mod step;
#[doc(hidden)]
pub mod sys;

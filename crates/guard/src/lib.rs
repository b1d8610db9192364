//! `libgpu_mem_guard.so`: makes each GPU look as large as the job's share of it, and fails
//! allocations past that.
//!
//! It has no thread or signal handler, and does nothing until a process calls CUDA, NVML or HSA, unless
//! that process is Apptainer or Singularity. Kernel launches and copies go straight to the driver.
//!
//! Each module imports only from the rows below its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `lookup`, `apptainer` | Hands out the hooks through `dlsym` and `cuGetProcAddress`; carries the share into a container |
//! | `hooks` | The exported functions that stand in front of the driver's |
//! | `process` | Chooses the account of the card that a call is about |
//! | `account` | Grants or refuses memory on one card |
//! | `meter`, `patience` | When to ask the driver what the process holds; waiting for room on a full card |
//! | `holdings` | Keeps the books and the ledger in step |
//! | `share` | One card's limits, from the terms |
//! | `books`, `capture`, `card`, `ledger_slot` | What the process holds; its stream captures; which device a card is; its part of the ledger |
//! | `nvml`, `kfd`, `hsa` | NVIDIA's and AMD's figures for this process; ROCm's cards |
//! | `driver`, `spin_lock` | The real driver's functions; a lock |
//! | `abi`, `hsa_abi`, `environment`, `system` | NVIDIA's and AMD's layouts and constants; variables; the clock and standard error |

// All of it stands between C callers and a C driver.
#![allow(unsafe_code)]
// Only the `guard` profile makes a library to use; the others let the workspace be checked.
#![cfg_attr(panic = "abort", no_std)]

extern crate alloc;

mod abi;
mod account;
mod apptainer;
mod books;
mod capture;
mod card;
mod driver;
mod environment;
mod holdings;
mod hooks;
mod hsa;
mod hsa_abi;
mod kfd;
mod ledger_slot;
mod lookup;
mod meter;
mod nvml;
mod patience;
mod process;
#[cfg(panic = "abort")]
mod runtime;
mod share;
mod spin_lock;
mod system;

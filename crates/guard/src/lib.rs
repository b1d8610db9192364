//! `libgpu_mem_guard.so`: makes each GPU look as large as the job's share of it, and fails
//! allocations past that.
//!
//! It has no constructor, thread or signal handler, and does nothing until a process calls
//! CUDA or NVML. Kernel launches and copies go straight to the driver.
//!
//! Each module imports only from the rows below its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `lookup` | Hands out the hooks through `dlsym` and `cuGetProcAddress` |
//! | `hooks` | The exported functions that stand in front of the driver's |
//! | `process` | Chooses the account of the card that a call is about |
//! | `account` | Grants or refuses memory on one card |
//! | `meter`, `patience` | When to ask NVML; waiting for room on a full card |
//! | `holdings` | Keeps the books and the ledger in step |
//! | `share` | One card's limits, from the terms |
//! | `books`, `capture`, `card`, `ledger_slot` | What the process holds; its stream captures; which device a card is; its part of the ledger |
//! | `nvml` | NVML's figure for this process |
//! | `driver`, `spin_lock` | The real driver's functions; a lock |
//! | `abi`, `system` | NVIDIA's layouts and constants; the clock and standard error |

// All of it stands between C callers and a C driver.
#![allow(unsafe_code)]
// Only the `guard` profile makes a library to use; the others let the workspace be checked.
#![cfg_attr(panic = "abort", no_std)]

extern crate alloc;

mod abi;
mod account;
mod books;
mod capture;
mod card;
mod driver;
mod holdings;
mod hooks;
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

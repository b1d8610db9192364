//! Simulated drivers for tests and the demo: NVIDIA's `libnvidia-ml.so.1` and `libcuda.so.1`, AMD's
//! `libhsa-runtime64.so.1`, and the kernel's caps.
//!
//! The product loads them as it would the real ones. `SIMULATED_GPUS` names a JSON file that
//! describes the machine (see `machine.rs`). Memory is counted and never backed.

// It is a C library to its callers.
#![allow(unsafe_code)]
#![allow(non_snake_case)]

mod cap;
mod cuda;
mod dmem;
mod hsa;
mod machine;
mod nvml;
mod process;
mod usage;

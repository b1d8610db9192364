//! A simulated NVIDIA driver for tests and the demo: `libnvidia-ml.so.1` and `libcuda.so.1`.
//!
//! The product loads them as it would the real ones. `SIMULATED_GPUS` names a JSON file that
//! describes the machine (see `machine.rs`). Memory is counted and never backed.

// It is a C library to its callers.
#![allow(unsafe_code)]
#![allow(non_snake_case)]

mod cuda;
mod machine;
mod nvml;
mod process;
mod usage;

//! The two GRES plugins. `gres_gpu_mem.so` turns each GPU into a pool of MiB, and our
//! `gres_gpu.so` finds GPUs and gives out whole ones. Both tell jobs their true cards.

mod cards;
mod enforce;
mod gpu;
mod gpu_mem;

pub use gpu::Gpu;
pub use gpu_mem::GpuMem;

//! A site that has plain `gres/gpu` takes up `gpu_mem`.

//! What the file in plugin-stub/ tells the code that it is linked with.

use std::ffi::c_char;

use super::memory::text;

unsafe extern "C" {
    safe static stub_serves_gpu_mem: bool;
    static stub_guard_path: c_char;
}

/// True in `gres_gpu_mem.so`, and false in our `gres_gpu.so`.
pub fn serves_gpu_mem() -> bool {
    stub_serves_gpu_mem
}

/// Where `make install` puts the guard.
pub fn installed_guard() -> String {
    // SAFETY: the stub defines a constant string.
    unsafe { text(&raw const stub_guard_path) }
        .unwrap_or_default()
        .into_owned()
}

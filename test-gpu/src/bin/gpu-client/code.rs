//! Words that load code, launch it, and set the context's limits.

use test_gpu::ptx;

use crate::{Answer, Client};

/// Of `CUlimit`.
const STACK_SIZE: u64 = 0;
const MALLOC_HEAP_SIZE: u64 = 2;

impl Client {
    fn load_kernel(&mut self, frame_bytes: u64) -> Answer<()> {
        let module =
            self.call_for_value("cuModuleLoadData", &[ptx(0, frame_bytes).as_ptr() as u64])?;
        self.kernel =
            self.call_for_value("cuModuleGetFunction", &[module, c"work".as_ptr() as u64])?;
        Ok(())
    }

    /// The number is KiB for `kernel` and `stack`.
    pub fn code_word(&mut self, word: &str, number: u64) -> Option<Answer<()>> {
        let with_data = || ptx(number << 20, 0);
        Some(match word {
            "module" => self.create(
                "cuModuleLoadData",
                &[with_data().as_ptr() as u64],
                "cuModuleUnload",
            ),
            "library" => self.create(
                "cuLibraryLoadData",
                &[with_data().as_ptr() as u64],
                "cuLibraryUnload",
            ),
            "uselibrary" => self
                .call_for_value("cuLibraryGetModule", &[self.last_handle()])
                .map(drop),
            "kernel" => self.load_kernel(number << 10),
            "launch" => self.call(
                "cuLaunchKernel",
                &[self.kernel, 1, 1, 1, 1, 1, 1, 0, self.stream],
            ),
            "stack" => self.call("cuCtxSetLimit", &[STACK_SIZE, number << 10]),
            "heap" => self.call("cuCtxSetLimit", &[MALLOC_HEAP_SIZE, number << 20]),
            _ => return None,
        })
    }
}

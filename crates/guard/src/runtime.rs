//! The allocator and the panic handler, which the standard library would otherwise provide.

use core::alloc::{GlobalAlloc, Layout};

struct Malloc;

// SAFETY: malloc aligns to 16, which is the most that any of our collections asks.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: malloc has no preconditions.
        unsafe { libc::malloc(layout.size()).cast() }
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        // SAFETY: the block came from `alloc`.
        unsafe { libc::free(block.cast()) }
    }
}

#[global_allocator]
static ALLOCATOR: Malloc = Malloc;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::system::tell_user("gpu_mem: internal error in the guard, please report it\n");
    // SAFETY: abort has no preconditions.
    unsafe { libc::abort() }
}

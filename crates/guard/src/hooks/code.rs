//! Modules and libraries. A load that does not fit is undone. With lazy loading, which is CUDA's
//! default, code reaches the card only when it is first asked for; that can only be counted.

use super::export::hooks;
use super::overhead::{may_grow, may_shrink};
use crate::abi::{Handle, Opaque, Status};
use crate::driver;
use crate::process::Process;

hooks! {
    2000 fn cuModuleLoad(module: *mut Handle, file: Opaque) => load_module(module);
    2000 fn cuModuleLoadData(module: *mut Handle, image: Opaque) => load_module(module);
    2010 fn cuModuleLoadDataEx(module: *mut Handle, image: Opaque, count: u32, options: Opaque, values: Opaque)
        => load_module(module);
    2000 fn cuModuleLoadFatBinary(module: *mut Handle, image: Opaque) => load_module(module);
    12000 fn cuLibraryLoadData(
        library: *mut Handle, image: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32
    ) => load_library(library);
    12000 fn cuLibraryLoadFromFile(
        library: *mut Handle, file: Opaque, jit_options: Opaque, jit_values: Opaque, jit_count: u32,
        options: Opaque, values: Opaque, count: u32
    ) => load_library(library);

    2000 fn cuModuleGetFunction(function: Opaque, module: Handle, name: Opaque) => may_grow();
    3020 fn cuModuleGetGlobal_v2(pointer: Opaque, bytes: Opaque, module: Handle, name: Opaque) => may_grow();
    12000 fn cuLibraryGetModule(module: Opaque, library: Handle) => may_grow();
    12000 fn cuLibraryGetGlobal(pointer: Opaque, bytes: Opaque, library: Handle, name: Opaque) => may_grow();
    12000 fn cuLibraryGetManaged(pointer: Opaque, bytes: Opaque, library: Handle, name: Opaque) => may_grow();
    12000 fn cuLibraryGetUnifiedFunction(function: Opaque, library: Handle, name: Opaque) => may_grow();
    12000 fn cuKernelGetFunction(function: Opaque, kernel: Handle) => may_grow();
    12040 fn cuFuncLoad(function: Handle) => may_grow();

    2000 fn cuModuleUnload(module: Handle) => may_shrink();
    12000 fn cuLibraryUnload(library: Handle) => may_shrink();
}

fn load(process: &Process, what: &str, call: impl Fn() -> Status, unload: impl FnOnce()) -> Status {
    let account = process.current_account();
    let load_and_check = || {
        let status = call();
        account.meter.check_overhead(0);
        status
    };
    account.make_or_undo(what, load_and_check, unload)
}

unsafe fn load_module(process: &Process, module: *mut Handle, call: impl Fn() -> Status) -> Status {
    // SAFETY: the driver has written the handle by then, and the program does not have it yet.
    let unload = || _ = unsafe { driver::cuModuleUnload(*module) };
    load(process, "a module", call, unload)
}

unsafe fn load_library(
    process: &Process,
    library: *mut Handle,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the driver has written the handle by then, and the program does not have it yet.
    let unload = || _ = unsafe { driver::cuLibraryUnload(*library) };
    load(process, "a library", call, unload)
}

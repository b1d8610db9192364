//! Modules, libraries and launches. An image is PTX, of which only the size of one global array and
//! of one local array are read.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};

use super::{api, put};
use crate::machine::{MACHINE, taking};
use crate::process::{Answer, INVALID_VALUE, Process, in_pages};

#[derive(Clone, Copy)]
struct Image {
    data: u64,
    frame: u64,
}

#[derive(Default)]
pub struct Code {
    /// Each module's stack frame. Its handle also serves for its one function.
    frames: BTreeMap<u64, u64>,
    /// With its module, once it has been loaded into a context.
    libraries: BTreeMap<u64, (Image, Option<u64>)>,
}

unsafe fn read(ptx: *const c_char) -> Answer<Image> {
    // SAFETY: the caller passes a string.
    let ptx = unsafe { CStr::from_ptr(ptx) }.to_string_lossy();
    let array_in = |space: &str| {
        let (_, declaration) = ptx.split_once(space)?;
        declaration
            .split_once('[')?
            .1
            .split_once(']')?
            .0
            .parse()
            .ok()
    };
    Ok(Image {
        data: array_in(".global ").ok_or(INVALID_VALUE)?,
        frame: array_in(".local ").unwrap_or(0),
    })
}

impl Process {
    fn load_module(&mut self, image: Image) -> Answer<u64> {
        let module = taking(MACHINE.microseconds.load, || {
            self.allocate(in_pages(image.data)?)
        })?;
        self.code.frames.insert(module, image.frame);
        Ok(module)
    }

    fn module_of(&mut self, library: u64) -> Answer<u64> {
        let (image, module) = *self.code.libraries.get(&library).ok_or(INVALID_VALUE)?;
        let module = module.map_or_else(|| self.load_module(image), Ok)?;
        self.code.libraries.insert(library, (image, Some(module)));
        Ok(module)
    }

    /// By default a library reaches the card only when it is first used.
    fn load_library(&mut self, image: Image) -> Answer<u64> {
        let library = self.new_handle();
        self.code.libraries.insert(library, (image, None));
        if std::env::var("CUDA_MODULE_LOADING").as_deref() == Ok("EAGER") {
            self.module_of(library)?;
        }
        Ok(library)
    }

    /// The driver waits for the code's kernels first.
    fn unload(&mut self, module: u64) -> Answer {
        self.streams.wait_for_context()?;
        self.let_go(module)
    }
}

api! {
    2000 fn cuModuleLoadData(module: *mut u64, image: *const c_char) |process| { put(module, process.load_module(read(image)?)?) }
    2000 fn cuModuleUnload(module: u64) |process| { process.unload(module) }
    2000 fn cuModuleGetFunction(function: *mut u64, module: u64, name: usize) |process| { put(function, module) }
    12000 fn cuLibraryLoadData(
        library: *mut u64, image: *const c_char, jit_options: usize, jit_values: usize, jit_count: u32,
        options: usize, values: usize, count: u32
    ) |process| {
        put(library, process.load_library(read(image)?)?)
    }
    12000 fn cuLibraryGetModule(module: *mut u64, library: u64) |process| { put(module, process.module_of(library)?) }
    12000 fn cuLibraryUnload(library: u64) |process| {
        let (_, module) = process.code.libraries.remove(&library).ok_or(INVALID_VALUE)?;
        module.map_or(Ok(()), |module| process.unload(module))
    }
    4000 fn cuLaunchKernel(
        function: u64, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared: u32, stream: u64, arguments: usize, extra: usize
    ) |process| {
        process.grow_stack(*process.code.frames.get(&function).ok_or(INVALID_VALUE)?)
    }
}

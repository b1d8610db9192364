//! Carries the share into a container. As Apptainer or Singularity starts, the guard sets the
//! variables that [`gpu_mem_inside::apptainer`] asks for, and starts the program again: it is written
//! in Go, which reads only the environment that the kernel gave it.

use alloc::string::String;
use alloc::vec::Vec;
use core::ffi::{CStr, c_char};

use gpu_mem_inside::apptainer::{self, Runtime};
use gpu_mem_inside::job::Job;

use crate::environment;
use crate::system::tell_user;

fn runtime() -> Runtime {
    match rustix::fs::readlink(c"/proc/self/exe", Vec::new()) {
        Ok(path) if path.to_bytes().ends_with(b"/singularity") => Runtime::Singularity,
        _ => Runtime::Apptainer,
    }
}

/// preload.c calls this before `main`, so the process has one thread.
///
/// # Safety
/// `arguments` is the program's `argv`.
#[unsafe(no_mangle)]
unsafe extern "C" fn guard_before_apptainer(arguments: *const *const c_char) {
    let Some(program) = environment::program_path().filter(|_| environment::is_trusted()) else {
        return;
    };
    let Some(job) = Job::own(&environment::get) else {
        return;
    };
    // SAFETY: the caller's promise: C strings, up to a null pointer.
    let words: Vec<_> = unsafe {
        let pointers = (1..).map_while(|at| (*arguments.add(at)).as_ref());
        pointers
            .map(|word| CStr::from_ptr(word).to_str().unwrap_or_default())
            .collect()
    };
    let changes = apptainer::changes(runtime(), &words, &job, &environment::get);
    let mut values = changes.iter().filter_map(|(_, value)| value.as_deref());
    if values.any(environment::is_garbled) {
        return tell_user(
            "gpu_mem: a variable for the container is not UTF-8, so only the watchdog holds it to the share\n",
        );
    }
    let change =
        |(name, value): &(String, Option<String>)| environment::change(name, value.as_deref());
    if !changes.is_empty() && changes.iter().all(change) {
        // SAFETY: both are as the kernel gave them. If it fails, the program goes on as it is.
        unsafe { libc::execv(program.as_ptr(), arguments) };
    }
}

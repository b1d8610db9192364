//! The two ways in which programs find the driver's functions without linking to them: `dlsym`,
//! and the driver's own resolver, `cuGetProcAddress`. Both must answer with the guard's hooks.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr;

use crate::abi::{CUDA_SUCCESS, Opaque, Status};
use crate::driver::{self, Dlsym};
use crate::hooks;
use crate::hooks::export::{Hook, Wanted, hooks};
use crate::process::Process;

hooks! {
    11030 fn cuGetProcAddress(name: *const c_char, found: *mut Opaque, version: c_int, flags: u64)
        => resolve(name, found);
    12000 fn cuGetProcAddress_v2(name: *const c_char, found: *mut Opaque, version: c_int, flags: u64, detail: Opaque)
        => resolve(name, found);
}

fn any_hook(is_wanted: Wanted) -> Option<Hook> {
    find_hook(is_wanted).or_else(|| hooks::find_hook(is_wanted))
}

fn hook_named(name: &CStr) -> Option<Hook> {
    // Every dlsym of the process comes here, so other libraries' names skip the search.
    let bytes = name.to_bytes();
    if !bytes.starts_with(b"cu") && !bytes.starts_with(b"nvml") && !bytes.starts_with(b"hsa_") {
        return None;
    }
    any_hook(&|hook| hook.name == name)
}

/// Tells the `dlsym` in preload.c which function is to answer. A lookup with `RTLD_NEXT` comes from
/// another interposer, which wants the real function.
#[unsafe(no_mangle)]
unsafe extern "C" fn guard_choose_dlsym(handle: *mut c_void, name: *const c_char) -> Dlsym {
    let is_for_a_hook = handle != libc::RTLD_NEXT
        && !name.is_null()
        // SAFETY: dlsym's name is a C string.
        && hook_named(unsafe { CStr::from_ptr(name) }).is_some();
    if is_for_a_hook {
        dlsym_with_hooks
    } else {
        driver::real_dlsym()
    }
}

/// Answers with the hook only where the real `dlsym` would answer with the driver's function.
unsafe extern "C" fn dlsym_with_hooks(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    let real_dlsym = driver::real_dlsym();
    // SAFETY: the caller's arguments, passed on.
    unsafe {
        let Some(hook) = hook_named(CStr::from_ptr(name)) else {
            return real_dlsym(handle, name);
        };
        // The program's own lookup comes last, so that it is the one that sets dlerror.
        let drivers_own = driver::find(hook.name);
        match real_dlsym(handle, name) {
            // With no driver loaded, a program must not find our export and think there is one.
            // As a tail call this would search after our caller instead of after us.
            found if found == hook.export && drivers_own.is_null() => {
                core::hint::black_box(real_dlsym(libc::RTLD_NEXT, name))
            }
            found if found == drivers_own && !found.is_null() => hook.export,
            found => found,
        }
    }
}

/// Whether `function` is the form of `name` that `hook` stands for. One name has several, by CUDA
/// version and stream mode, so the resolver is asked again with the hook's own. It answers for a
/// version that it does not know with an older form, so the driver must also export the hook's.
fn is_form_of(hook: &Hook, name: &CStr, function: Opaque) -> bool {
    if hook.base_name() != name.to_bytes() {
        return false;
    }
    let mut answer = ptr::null_mut();
    // SAFETY: it reads a C string and writes one pointer. Every driver with a resolver has this one.
    unsafe { driver::cuGetProcAddress(name.as_ptr(), &mut answer, hook.since, hook.stream_flag()) };
    answer == function && function != hook.export && !driver::find(hook.name).is_null()
}

/// Replaces the function that the resolver has found by its hook, if it has one.
unsafe fn resolve(
    _: &Process,
    name: *const c_char,
    found: *mut Opaque,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status != CUDA_SUCCESS {
        return status;
    }
    // SAFETY: the resolver has succeeded, so the name is a C string and `found` has been written.
    let (name, found) = unsafe { (CStr::from_ptr(name), &mut *found) };
    let function = *found;
    if function.is_null() {
        return status;
    }
    if let Some(hook) = any_hook(&|hook| is_form_of(hook, name, function)) {
        hook.real.get_or_find(|| function);
        *found = hook.export;
    }
    status
}

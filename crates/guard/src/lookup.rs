//! The two ways in which programs find the driver's functions without linking to them.

use core::ffi::{CStr, c_char, c_int, c_void};

use crate::driver::{self, Dlsym, OK, Status};
use crate::hooks::{self, Hook, hooks};

/// Called by the `dlsym` in preload.c. Only our exact names come to us. `RTLD_NEXT` comes from
/// another interposer, which wants the real function.
#[unsafe(no_mangle)]
unsafe extern "C" fn guard_choose_dlsym(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: dlsym's name is a C string.
    let ours = handle != libc::RTLD_NEXT
        && !name.is_null()
        && exported(unsafe { CStr::from_ptr(name) }).is_some();
    if ours {
        wrapping_dlsym
    } else {
        driver::real_dlsym()
    }
}

fn exported(name: &CStr) -> Option<&'static Hook> {
    let bytes = name.to_bytes();
    (bytes.starts_with(b"cu") || bytes.starts_with(b"nvml"))
        .then(|| hooks::all().find(|hook| hook.name == name))?
}

unsafe extern "C" fn wrapping_dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the caller's arguments, passed on. The last lookup is the one that leaves dlerror.
    unsafe {
        let real_dlsym = driver::real_dlsym();
        let Some(hook) = exported(CStr::from_ptr(name)) else {
            return real_dlsym(handle, name);
        };
        let drivers_own = driver::find(hook.name);
        match real_dlsym(handle, name) {
            // With no driver loaded, a program must not find our export and think there is one.
            // As a tail call this would search after our caller instead of after us.
            found if found == hook.wrapper && drivers_own.is_null() => {
                core::hint::black_box(real_dlsym(libc::RTLD_NEXT, name))
            }
            found if found == drivers_own && !found.is_null() => hook.wrapper,
            found => found,
        }
    }
}

/// Replaces what the resolver found by our wrapper. One name has several functions, by version
/// and stream mode; ours is the one for which the resolver gives the same answer.
unsafe fn wrap_resolved(
    name: *const c_char,
    found: *mut *mut c_void,
    resolve: impl Fn(c_int, u64) -> *mut c_void,
) {
    // SAFETY: the resolver has succeeded, so the name is a string and `found` has been written.
    let (name, found) = unsafe { (CStr::from_ptr(name).to_bytes(), &mut *found) };
    let real = *found;
    let mut candidates = hooks::all().filter(|hook| hook.base_name() == name && !real.is_null());
    if let Some(hook) = candidates
        .find(|hook| real != hook.wrapper && resolve(hook.since, hook.stream_flag()) == real)
    {
        hook.real.get(|| real);
        *found = hook.wrapper;
    }
}

hooks! {
    11030 fn cuGetProcAddress(name: *const c_char, found: *mut *mut c_void, version: c_int, flags: u64) |real| {
        let status: Status = real(name, found, version, flags);
        if status == OK {
            wrap_resolved(name, found, |version, flags| {
                let mut other = core::ptr::null_mut();
                real(name, &raw mut other, version, flags);
                other
            });
        }
        status
    }

    12000 fn cuGetProcAddress_v2(
        name: *const c_char, found: *mut *mut c_void, version: c_int, flags: u64, detail: *mut c_int
    ) |real| {
        let status = real(name, found, version, flags, detail);
        if status == OK {
            wrap_resolved(name, found, |version, flags| {
                let (mut other, mut detail) = (core::ptr::null_mut(), 0);
                real(name, &raw mut other, version, flags, &raw mut detail);
                other
            });
        }
        status
    }
}

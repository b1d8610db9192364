//! The driver's functions that we wrap, a kind of memory to a file. The signatures, versions
//! and layouts are those of cuda.h, cudaTypedefs.h and nvml.h.
#![allow(non_snake_case)]

mod arrays;
mod contexts;
mod graphs;
mod linear;
mod physical;
pub mod pools;
mod sizes;

use core::ffi::{CStr, c_int, c_void};

use crate::driver::Cached;

pub struct Hook {
    pub name: &'static CStr,
    /// The CUDA version that introduced this form of the function.
    pub since: c_int,
    pub wrapper: *mut c_void,
    pub real: &'static Cached,
}

// SAFETY: `wrapper` points to code.
unsafe impl Sync for Hook {}

impl Hook {
    /// The name by which `cuGetProcAddress` knows it: no `_v2` or `_ptsz`.
    pub fn base_name(&self) -> &[u8] {
        self.name
            .to_bytes()
            .split(|&byte| byte == b'_')
            .next()
            .unwrap_or_default()
    }

    /// The resolver's flag for the per-thread default stream, or for the legacy one.
    pub fn stream_flag(&self) -> u64 {
        if self.name.to_bytes().ends_with(b"_ptsz") {
            2
        } else {
            1
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Hook> {
    let (lookup, graphs) = (crate::lookup::HOOKS, graphs::HOOKS);
    [
        lookup,
        linear::HOOKS,
        pools::HOOKS,
        physical::HOOKS,
        arrays::HOOKS,
        graphs,
        contexts::HOOKS,
        sizes::HOOKS,
    ]
    .into_iter()
    .flatten()
}

/// Exports wrappers, and lists them in `HOOKS`. A body gets the real function, and the account if
/// it names one; with no account the call is passed on. The body is `unsafe`: its arguments are
/// valid as the driver demands, and what they point to is read only after it has checked them.
macro_rules! hooks {
    ($(
        $since:literal fn $name:ident($($argument:ident: $type:ty),*) |$real:ident $(, $account:ident)?| $body:block
    )*) => {
        pub static HOOKS: &[$crate::hooks::Hook] = &[$({
            static REAL: $crate::driver::Cached = $crate::driver::Cached::new();
            #[unsafe(no_mangle)]
            #[allow(non_snake_case)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $crate::driver::Status {
                type Real = unsafe extern "C" fn($($type),*) -> $crate::driver::Status;
                let found = REAL.get(|| $crate::driver::find($crate::driver::c_name!($name)));
                // SAFETY: as above; the driver's function of this name has this signature.
                unsafe {
                    let Some($real) = core::mem::transmute::<*mut core::ffi::c_void, Option<Real>>(found) else {
                        return $crate::driver::NO_DRIVER;
                    };
                    let _pass_on = || $real($($argument),*);
                    $(let Some($account) = $crate::account::current() else { return _pass_on() };)?
                    $body
                }
            }
            $crate::hooks::Hook {
                name: $crate::driver::c_name!($name),
                since: $since,
                wrapper: $name as *mut core::ffi::c_void,
                real: &REAL,
            }
        }),*];
    };
}
pub(crate) use hooks;

/// `CUmemLocation`, with the two members that precede it wherever we meet it.
#[repr(C)]
pub struct Placement {
    kinds: [u32; 2],
    location_kind: u32,
}

impl Placement {
    pub fn is_on_host(&self) -> bool {
        (2..=4).contains(&self.location_kind)
    }
}

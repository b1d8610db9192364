//! How a hook is exported, and how it is described to `dlsym` and the resolver.

use core::ffi::{CStr, c_int, c_void};

use crate::abi::{
    CU_GET_PROC_ADDRESS_LEGACY_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
};
use crate::driver::CachedAddress;

#[derive(Clone, Copy)]
pub struct Hook {
    pub name: &'static CStr,
    /// The CUDA version that introduced this form of the function, or 0 for one of NVML's or HSA's.
    pub since: c_int,
    /// The guard's function of that name.
    pub export: *mut c_void,
    /// The driver's.
    pub real: &'static CachedAddress,
}

/// Tells whether a hook is the one that is looked for.
pub type Wanted<'a> = &'a dyn Fn(&Hook) -> bool;

impl Hook {
    /// The name by which `cuGetProcAddress` knows it, which has no `_v2` or `_ptsz`.
    pub fn base_name(&self) -> &[u8] {
        let mut parts = self.name.to_bytes().split(|&byte| byte == b'_');
        parts.next().unwrap_or_default()
    }

    /// The flag with which `cuGetProcAddress` gives this form.
    pub fn stream_flag(&self) -> u64 {
        if self.name.to_bytes().ends_with(b"_ptsz") {
            CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
        } else {
            CU_GET_PROC_ADDRESS_LEGACY_STREAM
        }
    }
}

/// Exports a function for each line, and gives the calling module a `find_hook` that goes through them.
/// It is code and not a table, whose pointers the loader would have to fill in as each process starts.
///
/// ```text
/// 3020 fn cuMemAlloc_v2(pointer: *mut Handle, bytes: u64) => allocate(pointer, bytes);
/// ```
///
/// That is the version and the signature from cudaTypedefs.h, and the handler. It is called as
/// `allocate(process, pointer, bytes, call)`, where `call` passes the program's call to the driver.
/// A process with no share goes straight to the driver.
///
/// A handler that takes pointers is `unsafe`, and they all have one contract: each pointer is the
/// program's, so null or valid for the driver. The handler checks for null before it reads one,
/// unless the driver has accepted the call.
macro_rules! hooks {
    ($(
        $since:literal fn $name:ident($($argument:ident: $type:ty),*)
            => $handler:ident($($passed:ident),*);
    )*) => {
        pub fn find_hook(is_wanted: $crate::hooks::export::Wanted) -> Option<$crate::hooks::export::Hook> { $({
            use $crate::abi::Status;
            use $crate::driver::{Api, CachedAddress, c_name};

            static REAL: CachedAddress = CachedAddress::new();

            #[unsafe(no_mangle)]
            #[allow(non_snake_case)]
            unsafe extern "C" fn $name($($argument: $type),*) -> Status {
                type Real = unsafe extern "C" fn($($type),*) -> Status;
                let address = REAL.get_or_find(|| $crate::driver::find(c_name!($name)));
                // SAFETY: the driver's function of this name has this signature, and the arguments
                // are the program's.
                unsafe {
                    let Some(real) = core::mem::transmute::<$crate::abi::Opaque, Option<Real>>(address) else {
                        return const { Api::of(c_name!($name)).not_initialized() };
                    };
                    let call = || real($($argument),*);
                    match $crate::process::Process::get() {
                        Some(process) => $handler(process, $($passed,)* call),
                        None => call(),
                    }
                }
            }

            let hook = $crate::hooks::export::Hook {
                name: c_name!($name),
                since: $since,
                export: $name as $crate::abi::Opaque,
                real: &REAL,
            };
            if is_wanted(&hook) {
                return Some(hook);
            }
        })* None }
    };
}
pub(crate) use hooks;

/// The same for HSA's functions. They are exported under HSA's own symbol version, and not as the default.
/// So only code that is linked to HSA finds them, and no program takes them for a sign of ROCm.
macro_rules! hsa_hooks {
    ($(fn $name:ident $parameters:tt => $handler:ident $passed:tt;)*) => {
        $crate::hooks::export::hooks! { $(0 fn $name $parameters => $handler $passed;)* }
        $(
            #[cfg(panic = "abort")]
            core::arch::global_asm!(concat!(
                ".symver ", stringify!($name), ", ", stringify!($name), "@ROCR_1, remove"
            ));
        )*
    };
}
pub(crate) use hsa_hooks;

//! The macros with which each crate in plugin-stub/ exports its symbols. They hold only signatures.
//! A `cfg` inside a macro would be read in the stub's crate, so each that differs between Slurm's
//! releases is defined once for each.

/// Exports each function as a call of its entry in `hooks/`.
#[doc(hidden)]
#[macro_export]
macro_rules! export {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? = $entry:expr;)*) => {
        const _: () = {
            #[allow(unused_imports)]
            use ::std::ffi::*;
            #[allow(unused_imports)]
            use $crate::slurm::{hooks::*, sys::*};
            $(
                #[unsafe(no_mangle)]
                #[allow(unused_unsafe)]
                unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
                    // SAFETY: these are Slurm's arguments for the hook that the entry serves.
                    unsafe { $entry($($argument),*) }
                }
            )*
            $($crate::check_signature!($name);)*
        };
    };
}

/// An array has one element type, so this compiles only if the signature is slurm-headers/hooks.h's.
#[doc(hidden)]
#[macro_export]
macro_rules! check_signature {
    // Every plugin's is `int init(void)`, and the other is ours.
    (init) => {};
    (gpu_mem_query) => {};
    ($name:ident) => {
        let _ = [$name, $crate::slurm::sys::$name];
    };
}

/// What Slurm reads before it calls anything. It loads only what was built for its exact version.
#[macro_export]
macro_rules! export_identity {
    ($type:literal, $name:literal) => {
        #[unsafe(no_mangle)]
        static plugin_type: [u8; $type.len() + 1] = $crate::slurm::hooks::with_nul($type);
        #[unsafe(no_mangle)]
        static plugin_name: [u8; $name.len() + 1] = $crate::slurm::hooks::with_nul($name);
        #[unsafe(no_mangle)]
        static plugin_version: u32 = $crate::slurm::sys::SLURM_VERSION_NUMBER;
    };
}

/// Exports a [`crate::slurm::hooks::gres::GresPlugin`].
#[macro_export]
macro_rules! export_gres {
    ($plugin:ty) => {
        $crate::export! {
            init() -> c_int = gres::init::<$plugin>;
            gres_p_node_config_load(records: *mut xlist, node: *mut node_config_load_t) -> c_int = gres::load_config::<$plugin>;
            gres_p_send_stepd(buffer: *mut buf_t) = gres::send_table::<$plugin>;
            gres_p_recv_stepd(buffer: *mut buf_t) = gres::receive_table::<$plugin>;
            gres_p_get_devices() -> *mut xlist = gres::devices;
            gres_p_job_set_env(env: gres::RawEnv, cards: *mut bitstr_t, count: u64, flags: u32) = gres::set_job_env::<$plugin>;
            gres_p_step_set_env(env: gres::RawEnv, cards: *mut bitstr_t, count: u64, flags: u32) = gres::set_step_env::<$plugin>;
            gres_p_task_set_env(env: gres::RawEnv, cards: *mut bitstr_t, count: u64, bound: *mut bitstr_t, flags: u32) = gres::set_task_env::<$plugin>;
            gres_p_step_hardware_init(cards: *mut bitstr_t, frequencies: *mut c_char) = gres::set_clocks::<$plugin>;
            gres_p_step_hardware_fini() = gres::reset_clocks::<$plugin>;
        }
        $crate::export_gres_prolog!($plugin);
        $crate::export_gres_info!();
    };
}

#[cfg(slurm_since_23_2_0)]
#[doc(hidden)]
#[macro_export]
macro_rules! export_gres_prolog {
    ($plugin:ty) => {
        $crate::export! {
            gres_p_prep_build_env(job: *mut gres_job_state_t) -> *mut gres_prep_t = gres::copy_allocation;
            gres_p_prep_set_env(env: gres::RawEnv, job: *mut gres_prep_t, node: c_int) = gres::set_prolog_env::<$plugin>;
        }
    };
}

#[cfg(not(slurm_since_23_2_0))]
#[doc(hidden)]
#[macro_export]
macro_rules! export_gres_prolog {
    ($plugin:ty) => {
        $crate::export! {
            gres_p_epilog_build_env(job: *mut gres_job_state_t) -> *mut gres_prep_t = gres::copy_allocation;
            gres_p_epilog_set_env(env: gres::RawEnv, job: *mut gres_prep_t, node: c_int) = gres::set_prolog_env::<$plugin>;
        }
    };
}

#[cfg(slurm_since_24_11_0)]
#[doc(hidden)]
#[macro_export]
macro_rules! export_gres_info {
    () => {};
}

#[cfg(not(slurm_since_24_11_0))]
#[doc(hidden)]
#[macro_export]
macro_rules! export_gres_info {
    () => {
        $crate::export! {
            gres_p_get_job_info(job: *mut gres_job_state_t, node: u32, kind: u32, answer: *mut c_void) -> c_int = gres::no_info;
            gres_p_get_step_info(step: *mut gres_step_state_t, node: u32, kind: u32, answer: *mut c_void) -> c_int = gres::no_info;
        }
    };
}

/// Exports a [`crate::slurm::hooks::job_submit::JobSubmitPlugin`], which as it is loaded installs a
/// [`crate::slurm::hooks::scheduler::SchedulerPlugin`].
#[macro_export]
macro_rules! export_job_submit {
    ($plugin:ty, $scheduler:ty) => {
        $crate::export! {
            init() -> c_int = job_submit::init::<$scheduler>;
            job_submit(job: *mut job_desc_msg_t, user: u32, message: *mut *mut c_char) -> c_int = job_submit::submit::<$plugin>;
        }
        $crate::export_job_modify!($plugin);
    };
}

#[cfg(slurm_since_23_2_0)]
#[doc(hidden)]
#[macro_export]
macro_rules! export_job_modify {
    ($plugin:ty) => {
        $crate::export! {
            job_modify(update: *mut job_desc_msg_t, job: *mut job_record_t, user: u32, message: *mut *mut c_char) -> c_int = job_submit::modify::<$plugin>;
        }
    };
}

#[cfg(not(slurm_since_23_2_0))]
#[doc(hidden)]
#[macro_export]
macro_rules! export_job_modify {
    ($plugin:ty) => {
        $crate::export! {
            job_modify(update: *mut job_desc_msg_t, job: *mut job_record_t, user: u32) -> c_int = job_submit::modify_without_message::<$plugin>;
        }
    };
}

/// Exports a [`crate::slurm::hooks::cli_filter::CliFilterPlugin`].
#[macro_export]
macro_rules! export_cli_filter {
    ($plugin:ty) => {
        $crate::export! {
            cli_filter_p_setup_defaults(options: *mut slurm_opt_t, early: bool) -> c_int = cli_filter::set_defaults::<$plugin>;
            cli_filter_p_pre_submit(options: *mut slurm_opt_t, component: c_int) -> c_int = cli_filter::before_submit::<$plugin>;
            cli_filter_p_post_submit(component: c_int, job: u32, step: u32) = cli_filter::after_submit;
        }
    };
}

/// Exports a [`crate::slurm::hooks::spank::SpankPlugin`] and a [`crate::slurm::hooks::spank::SpankOption`].
#[macro_export]
macro_rules! export_spank {
    ($plugin:ty, $option:ty) => {
        $crate::export! {
            slurm_spank_init(context: spank_t, count: c_int, arguments: *mut *mut c_char) -> c_int = spank::init::<$plugin, $option>;
            slurm_spank_exit(context: spank_t, count: c_int, arguments: *mut *mut c_char) -> c_int = spank::exit::<$plugin>;
            slurm_spank_task_exit(context: spank_t, count: c_int, arguments: *mut *mut c_char) -> c_int = spank::task_exit::<$plugin, $option>;
        }
    };
}

/// Exports the one function that `sgpumem` calls.
#[macro_export]
macro_rules! export_query {
    () => {
        $crate::export! {
            gpu_mem_query(with_jobs: bool) -> *mut c_char = query::snapshot_as_json;
        }
    };
}

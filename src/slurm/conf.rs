//! The config that this process has loaded. Slurm frees and replaces it on a reconfigure.

use std::marker::PhantomData;
use std::path::PathBuf;

use gpu_mem_model::config::slurm_conf::SlurmConf;
use gpu_mem_model::version::SlurmVersion;

use super::memory::{name, owned};
use super::{self_check, sys};

/// The release that this is built for, and so the only one that can load it.
pub const SLURM_VERSION: SlurmVersion = SlurmVersion::from_number(sys::SLURM_VERSION_NUMBER);

/// Proof that the config cannot change for `'a`.
#[derive(Clone, Copy)]
pub struct Conf<'a>(PhantomData<&'a ()>);

impl<'a> Conf<'a> {
    /// # Safety
    /// The config is loaded, and for `'a` it is locked or no other thread could load it again.
    pub(super) unsafe fn stable() -> Self {
        Self(PhantomData)
    }

    pub(super) fn raw(self) -> &'a sys::slurm_conf_t {
        let conf = &raw const sys::slurm_conf;
        // SAFETY: promised to `stable`.
        unsafe { &*conf }
    }

    pub fn settings(self) -> SlurmConf {
        let conf = self.raw();
        // SAFETY: each member is null or a string, and the accessor only reads.
        unsafe {
            SlurmConf {
                select_type: owned(conf.select_type),
                gres_types: owned(conf.gres_plugins),
                job_submit_plugins: owned(conf.job_submit_plugins),
                cli_filter_plugins: owned(conf.cli_filter_plugins),
                scatters_shares: sys::scatters_shares(conf),
            }
        }
    }

    pub fn has_gres_type(self, name: &str) -> bool {
        self.settings().gres_types.split(',').any(|own| own == name)
    }

    /// Where slurm.conf is.
    pub fn path(self) -> PathBuf {
        // SAFETY: the member is null or a string.
        unsafe { owned(self.raw().slurm_conf) }.into()
    }

    /// `LL_SHARED_GRES`.
    pub fn spreads_shared_gres(self) -> bool {
        // SAFETY: the accessor only reads.
        unsafe { sys::spreads_shared_gres(self.raw()) }
    }

    /// slurmd and slurmstepd have this symbol and the controller has not, hence dlsym.
    pub(super) fn of_slurmd(self) -> Option<&'a sys::slurmd_conf_t> {
        // SAFETY: where it exists, `conf` is null or points to slurmd's part of the config.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"conf".as_ptr());
            symbol
                .cast::<*const sys::slurmd_conf_t>()
                .as_ref()?
                .as_ref()
                .filter(|&conf| self_check::slurmd_conf(conf))
        }
    }

    /// `None` outside slurmd and slurmstepd.
    pub fn node_name(self) -> Option<&'a str> {
        // SAFETY: the member is null or a string.
        unsafe { name(sys::slurmd_conf_t_node_name(self.of_slurmd()?)) }
    }
}

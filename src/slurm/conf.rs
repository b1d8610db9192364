//! The config that this process has loaded. Hooks run while it is locked or not yet shared.

use gpu_mem_model::setup::Settings;

use super::memory::{c_string, name};
use super::sys;

pub fn slurm_conf() -> &'static sys::slurm_conf_t {
    let conf = &raw const sys::slurm_conf;
    // SAFETY: the global lives as long as the process, and no reload overlaps a hook.
    unsafe { &*conf }
}

/// Passes the settings to `read`, which must not keep them past a reconfigure.
pub fn with_settings<T>(read: impl FnOnce(Settings) -> T) -> T {
    let conf = slurm_conf();
    // SAFETY: these members are null or strings, which last until the next reload.
    let value = |member| unsafe { name(member) }.unwrap_or_default();
    read(Settings {
        select_type: value(conf.select_type),
        gres_types: value(conf.gres_plugins),
        job_submit_plugins: value(conf.job_submit_plugins),
        slurmctld_parameters: value(conf.slurmctld_params),
        // SAFETY: it only reads the config.
        multiple_sharing_gres_per_job: unsafe { sys::scatters_shares(conf) },
    })
}

/// A node's `Gres=` value in slurm.conf.
pub fn configured_gres(node: &sys::node_record_t) -> &str {
    // SAFETY: a node's config record, if it has one, lives as long as the node.
    unsafe {
        let config = sys::node_record_t_config_ptr(node).as_ref();
        config
            .and_then(|config| name(sys::config_record_t_gres(config)))
            .unwrap_or_default()
    }
}

/// The node that this slurmd runs.
pub struct OwnNode {
    /// Its `Gres=` value.
    pub gres: String,
    /// The number of cores that it will register with.
    pub cores: u32,
}

/// `None` in any process but slurmd.
pub fn own_node() -> Option<OwnNode> {
    // SAFETY: in slurmd, `conf` is a pointer to its config, whose node has been looked up
    // by this name just before the hook. Other daemons lack the symbol, hence dlsym.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"conf".as_ptr());
        let slurmd = symbol
            .cast::<*const sys::slurmd_conf_t>()
            .as_ref()?
            .as_ref()?;
        let node_name = c_string(name(sys::slurmd_conf_t_node_name(slurmd))?);
        let node = sys::find_node_record2(node_name.as_ptr().cast_mut()).as_ref()?;
        let sockets = u32::from(sys::slurmd_conf_t_sockets(slurmd));
        Some(OwnNode {
            gres: configured_gres(node).to_owned(),
            cores: sockets * u32::from(sys::slurmd_conf_t_cores(slurmd)),
        })
    }
}

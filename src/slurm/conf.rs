//! The config that this process has loaded. Hooks run while it is locked or not yet shared.

use std::path::PathBuf;

use gpu_mem_model::config::slurm_conf::SlurmConf;

use super::memory::{c_string, name};
use super::sys;

pub fn slurm_conf() -> &'static sys::slurm_conf_t {
    let conf = &raw const sys::slurm_conf;
    // SAFETY: the global lives as long as the process, and no reload overlaps a hook.
    unsafe { &*conf }
}

/// Passes the settings to `read`, which must not keep them past a reconfigure.
pub fn with_settings<T>(read: impl FnOnce(SlurmConf) -> T) -> T {
    let conf = slurm_conf();
    // SAFETY: these members are null or strings, which last until the next reload.
    let value = |member| unsafe { name(member) }.unwrap_or_default();
    read(SlurmConf {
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
    pub name: String,
    /// Its `Gres=` value.
    pub gres: String,
    /// As it will register them.
    pub sockets: u32,
    pub cores_per_socket: u32,
    /// As the hardware has them.
    pub machine_cpus: usize,
}

/// slurmd and slurmstepd have this symbol and the controller has not, hence dlsym.
fn slurmd_conf() -> Option<&'static sys::slurmd_conf_t> {
    // SAFETY: where it exists, `conf` is a pointer to a config that lasts as long as the process.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"conf".as_ptr());
        symbol
            .cast::<*const sys::slurmd_conf_t>()
            .as_ref()?
            .as_ref()
    }
}

/// In slurmd or slurmstepd.
pub fn node_name() -> Option<String> {
    // SAFETY: the member is null or a string.
    unsafe { name(sys::slurmd_conf_t_node_name(slurmd_conf()?)) }.map(String::from)
}

/// In slurmd, during a config load.
pub fn own_node() -> Option<OwnNode> {
    let (slurmd, name) = (slurmd_conf()?, node_name()?);
    // SAFETY: slurmd has looked its node up by this name just before the hook.
    unsafe {
        let node = sys::find_node_record2(c_string(&name).as_ptr().cast_mut()).as_ref()?;
        Some(OwnNode {
            name,
            gres: configured_gres(node).to_owned(),
            sockets: sys::slurmd_conf_t_sockets(slurmd).into(),
            cores_per_socket: sys::slurmd_conf_t_cores(slurmd).into(),
            machine_cpus: sys::slurmd_conf_t_block_map_size(slurmd).into(),
        })
    }
}

pub fn slurm_conf_path() -> PathBuf {
    // SAFETY: the member is null or a string.
    unsafe { name(slurm_conf().slurm_conf) }
        .unwrap_or_default()
        .into()
}

//! Ways to hold processes to a share of GPU memory. slurmstepd and `sgpumem run` work out the
//! [`terms`], and hand them to a [`Limiter`] before the processes start.
#![forbid(unsafe_code)]

mod limiter;
pub mod preload;
pub mod terms;

use gpu_mem_model::gpu_mem_conf::GpuMemConf;

pub use limiter::{Environment, Limiter};
use preload::Preload;

/// The way to limit that the site has chosen. With none, only the watchdog holds a job.
pub fn configured(conf: &GpuMemConf) -> Option<impl Limiter + use<>> {
    let library = conf.guard_path.clone().filter(|_| conf.guard)?;
    Some(Preload { library })
}

/// Removes any limit that was copied in with the environment, as when a job is submitted from inside
/// one that has a share. That limit may have been set under other settings than this node's.
pub fn lift_inherited(environment: &mut dyn Environment) {
    Preload::lift(environment);
}

//! Ways to hold processes to a share of GPU memory. slurmstepd and `sgpumem run` work out the
//! [`terms`], and hand them to a [`Limiter`] before the processes start. The [`kernel_cap`] needs
//! nothing of the processes, and is set on their job's cgroup instead.
#![forbid(unsafe_code)]

pub mod kernel_cap;
mod limiter;
pub mod preload;
pub mod terms;

use gpu_mem_inside::job::Job;
use gpu_mem_model::gpu_mem_conf::GpuMemConf;

pub use limiter::{Environment, Limiter};
use preload::Preload;

/// What the processes must be given, by the site's choice. With none, they do not learn of their share.
pub fn configured(conf: &GpuMemConf) -> Option<impl Limiter + use<>> {
    let library = conf.guard_path.clone().filter(|_| conf.guard)?;
    Some(Preload { library })
}

/// Removes any limit that was copied in with the environment, as when a job is submitted from inside
/// one that has a share. That limit may have been set under other settings than this node's.
pub fn lift_inherited(environment: &mut dyn Environment) {
    Preload::lift(environment);
}

/// Gives a process that enters a running job, such as a login, the job's cards and its limits.
pub fn admit(job: &Job, environment: &mut dyn Environment) {
    for (name, value) in job.variables() {
        environment.set(name, value);
    }
    if let (Some(guard), Some(terms)) = (job.guard(), job.terms()) {
        let library = guard.to_owned();
        Preload { library }.hold(&terms, environment);
    }
}

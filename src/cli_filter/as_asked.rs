//! The variables with which Slurm tells a job of its GPU options, such as `SLURM_GPUS_PER_NODE`.
//!
//! Scripts read them, and Slurm does not set them for options that we have replaced, so we do. srun reads
//! them too, as a step's own options. But a step is to inherit the share, so there we take them out again.

use std::env;

use gpu_mem_model::Result;

use crate::slurm::options::Options;
use crate::slurm::process;

/// Lists what we have set, as `NAME=value` with spaces between.
const RECORD: &str = "SLURM_GPU_MEM_AS_ASKED";

/// Each option that we replace, and its variable.
const VARIABLES: [(&str, &str); 6] = [
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("mem-per-gpu", "SLURM_MEM_PER_GPU"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
];

/// The values of those options, before any is replaced.
pub struct AsAsked([Option<String>; VARIABLES.len()]);

impl AsAsked {
    pub fn read(options: &Options) -> Self {
        Self(VARIABLES.map(|(option, _)| match option {
            "mem-per-gpu" => options.mib(option).map(|mib| mib.to_string()),
            _ => options.get(option),
        }))
    }

    /// Sets the variables of those that have gone, for a new job.
    pub fn export(self, options: &Options) {
        let mut record = Vec::new();
        for ((option, variable), value) in VARIABLES.into_iter().zip(self.0) {
            if let Some(value) = value.filter(|_| options.get(option).is_none()) {
                process::set_variable(variable, &value);
                record.push(format!("{variable}={value}"));
            }
        }
        if !record.is_empty() {
            process::set_variable(RECORD, &record.join(" "));
        }
    }
}

/// Those that still have the value that we gave them.
fn ours() -> impl Iterator<Item = (&'static str, &'static str)> {
    let record = env::var(RECORD).unwrap_or_default();
    VARIABLES.into_iter().filter(move |(_, variable)| {
        let is_recorded = |value| {
            record
                .split(' ')
                .any(|own| own == format!("{variable}={value}"))
        };
        !record.is_empty() && env::var(variable).is_ok_and(is_recorded)
    })
}

/// For a job that is submitted from another, or a further part of a heterogeneous one.
pub fn forget() {
    for (_, variable) in ours() {
        process::unset_variable(variable);
    }
    process::unset_variable(RECORD);
}

pub fn leave_out_of_step(options: &mut Options) -> Result {
    for (option, _) in ours() {
        if options.is_from_environment(option) {
            // On 23.11, clearing `--gpus-per-task` also clears this.
            let per_task = options.get("tres-per-task");
            options.clear(option);
            if let Some(list) = per_task {
                options.set("tres-per-task", &list)?;
            }
        }
    }
    Ok(())
}

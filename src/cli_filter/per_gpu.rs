//! Reads `--cpus-per-gpu` and its like, and writes what takes their place.

use gpu_mem_model::request::{Host, HostAmounts, PerGpu};
use gpu_mem_model::{Result, refuse};

use crate::slurm::options::Options;

const MEMORY_OPTIONS: [&str; 2] = ["mem", "mem-per-cpu"];
/// The second is Slurm's other name for the first.
const TASK_OPTIONS: [&str; 2] = ["ntasks-per-gpu", "ntasks-per-tres"];

/// As Slurm does, this lets an option that was typed overrule a variable.
pub fn read(options: &Options) -> (PerGpu, Host) {
    let stands = |option: &str, rivals: &[&str]| {
        !rivals.iter().any(|rival| options.is_typed(rival)) || options.is_typed(option)
    };
    let tasks = TASK_OPTIONS
        .into_iter()
        .find_map(|name| options.number(name));
    let per_gpu = PerGpu {
        cpus: (options.number("cpus-per-gpu"))
            .filter(|_| stands("cpus-per-gpu", &["cpus-per-task"])),
        mem_mib: (options.mib("mem-per-gpu")).filter(|_| stands("mem-per-gpu", &MEMORY_OPTIONS)),
        tasks,
        sets_frequency: options.get("gpu-freq").is_some(),
    };
    let host = Host {
        cpus_per_task: options.number("cpus-per-task"),
        has_cpus_per_node: options.get("mincpus").is_some(),
        has_memory: MEMORY_OPTIONS
            .iter()
            .any(|name| options.get(name).is_some()),
    };
    (per_gpu, host)
}

pub fn replace(options: &mut Options, amounts: HostAmounts) -> Result {
    for (option, rivals) in [
        ("cpus-per-gpu", &["cpus-per-task"][..]),
        ("mem-per-gpu", &MEMORY_OPTIONS),
        ("ntasks-per-gpu", &["ntasks-per-node"]),
    ] {
        let rival = || rivals.iter().find(|rival| options.is_typed(rival));
        if let Some(rival) = options.is_typed(option).then(rival).flatten() {
            refuse!(
                Request,
                "--{option} and --{rival} exclude each other",
                "leave one of them out"
            );
        }
    }
    for name in ["cpus-per-gpu", "mem-per-gpu"]
        .into_iter()
        .chain(TASK_OPTIONS)
    {
        options.clear(name);
    }
    if amounts
        .mem_per_node_mib
        .or(amounts.mem_per_cpu_mib)
        .is_some()
    {
        MEMORY_OPTIONS
            .into_iter()
            .for_each(|name| options.clear(name));
    }
    let least_cpus = options.number("mincpus").unwrap_or(0);
    for (name, amount) in [
        ("cpus-per-task", amounts.cpus_per_task),
        (
            "mincpus",
            amounts.cpus_per_node.map(|cpus| cpus.max(least_cpus)),
        ),
        ("mem", amounts.mem_per_node_mib),
        ("mem-per-cpu", amounts.mem_per_cpu_mib),
        (
            "ntasks",
            amounts.tasks.filter(|_| options.get("ntasks").is_none()),
        ),
        ("ntasks-per-node", amounts.tasks_per_node),
    ] {
        if let Some(amount) = amount {
            // So that it counts as typed, and overrules what the step has from its job.
            options.clear(name);
            options.set(name, &amount.to_string())?;
        }
    }
    Ok(())
}

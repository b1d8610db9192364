//! What a container is given. The real runtimes are run by test-cluster/tests/containers.

use std::collections::BTreeMap;

use gpu_mem_inside::apptainer::{self, Runtime};
use gpu_mem_inside::job::Job;

const TERMS: &str =
    "version:2,step:0,card:GPU-1,job_mib:9,step_mib:9,ledger:/run/slurm-gpu-mem/n1/7/ledger";
const BINDS: &str = "/lib/guard.so:/lib/guard.so:ro,/run/slurm-gpu-mem/n1/7:/run/slurm-gpu-mem/n1/7:rw,\
                     /run/slurm-gpu-mem/n1/7:/.gpu_mem_job:rw,/run/slurm-gpu-mem/n1/7/preload:/etc/ld.so.preload:ro";

fn job() -> Job {
    Job::new(format!(
        "CUDA_VISIBLE_DEVICES=1\nLD_PRELOAD=/lib/guard.so\nSLURM_GPU_MEM_GUARD={TERMS}\n"
    ))
}

/// The runtime's environment once it is changed.
fn started(
    runtime: Runtime,
    command: &str,
    variables: &[(&str, &str)],
) -> BTreeMap<String, String> {
    let arguments: Vec<_> = command.split(' ').collect();
    let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    let mut environment: BTreeMap<_, _> = variables.iter().map(owned).collect();
    let changes = |environment: &BTreeMap<String, String>| {
        apptainer::changes(runtime, &arguments, &job(), &|name| {
            environment.get(name).cloned()
        })
    };
    for (name, value) in changes(&environment) {
        match value {
            Some(value) => environment.insert(name, value),
            None => environment.remove(&name),
        };
    }
    assert_eq!(changes(&environment), [], "it would start itself for ever");
    environment
}

#[test]
fn each_runtime_gets_its_own_variables_and_keeps_the_users_binds() {
    let users = [
        ("SINGULARITY_BINDPATH", "/data,"),
        ("CUDA_VISIBLE_DEVICES", ""),
    ];
    for (runtime, prefix) in [
        (Runtime::Apptainer, "APPTAINER"),
        (Runtime::Singularity, "SINGULARITY"),
    ] {
        let environment = started(runtime, "-q -c site.conf exec -e a.sif true", &users);
        let expected = [
            ("CUDA_VISIBLE_DEVICES".to_owned(), String::new()),
            (format!("{prefix}ENV_CUDA_VISIBLE_DEVICES"), String::new()),
            (format!("{prefix}ENV_SLURM_GPU_MEM_GUARD"), TERMS.to_owned()),
            (format!("{prefix}_BINDPATH"), format!("/data,{BINDS}")),
        ];
        assert_eq!(environment, expected.into());
    }
}

#[test]
fn only_commands_that_can_take_binds_get_them() {
    for (command, expected) in [
        ("run --nv a.sif -w 3", Some("_BINDPATH")),
        ("exec -B/work --nv box python -w", Some("_BINDPATH")),
        ("shell --writable-tmpfs box", Some("_BINDPATH")),
        ("instance start a.sif name", Some("_BINDPATH")),
        ("exec -B /data --writable box true", Some("_CONTAINLIBS")),
        ("shell -fw box", Some("_CONTAINLIBS")),
        ("build a.sif exec", None),
        ("instance stop name", None),
        ("--version", None),
    ] {
        let environment = started(Runtime::Apptainer, command, &[]);
        let found = environment.keys().find_map(|name| {
            name.strip_prefix("APPTAINER")
                .filter(|key| key.starts_with('_'))
        });
        assert_eq!(found, expected, "{command}");
    }
}

#[test]
fn a_container_that_may_lack_cards_gets_the_cards_uuid() {
    for (command, card) in [
        ("exec --nv a.sif true", "1"),
        ("exec --nvccli a.sif true", "GPU-1"),
    ] {
        let environment = started(Runtime::Apptainer, command, &[]);
        assert_eq!(environment["APPTAINERENV_CUDA_VISIBLE_DEVICES"], card);
    }
}

#[test]
fn the_guard_is_named_in_ld_preload_only_where_the_user_binds_etc() {
    for (options, variable, expected) in [
        ("-B /etc/slurm,/etc/munge", "", false),
        ("-B /data,/etc", "", true),
        ("-B/etc/", "", true),
        ("--mount=type=bind,src=own,dst=/etc", "", true),
        ("-e", "own:/etc/ld.so.preload:ro", true),
    ] {
        let command = format!("exec {options} a.sif true");
        let environment = started(
            Runtime::Apptainer,
            &command,
            &[("APPTAINER_BIND", variable)],
        );
        assert_eq!(
            environment.contains_key("APPTAINERENV_LD_PRELOAD"),
            expected,
            "{options}"
        );
        assert_eq!(
            environment["APPTAINER_BINDPATH"].contains("ld.so.preload"),
            !expected
        );
    }
}

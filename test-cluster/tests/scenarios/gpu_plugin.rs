//! One suite against Slurm's `gres/gpu` and ours. They may differ only as docs/gpu-plugin.md lists.

use test_cluster::{Cluster, Hosts, ROOT, Setup, slurm_lacks_hwloc};

use crate::confinement::openable;

const VARIABLES: &str = "env | grep -E \"^(CUDA|ROCR|ZE_|GPU_DEV|SLURM_(JOB_|STEP_)?GPUS(_ON_NODE)?=|SLURM_SHARDS)\" | sort | xargs echo $SLURM_PROCID";

/// Everything that the requests and their prologs are told, and what the controller knows.
fn transcript(cluster: &Cluster, requests: &[&str]) -> Vec<String> {
    let mut lines = vec![cluster.admin("sinfo -h -o %G").ok()];
    for request in requests {
        let step = cluster
            .user(&format!(
                "CUDA_VISIBLE_DEVICES=9 srun {request} sh -c '{VARIABLES}' 2>&1 | sort"
            ))
            .stdout;
        cluster.wait_for_empty_queue();
        let scripts = cluster.admin("cat scripts; rm -f scripts").stdout;
        lines.push(format!("{request}\n{step}\n{scripts}"));
    }
    let batch = cluster.submit_script("--gres=gpu:1", VARIABLES);
    lines.push(batch.runs().output());
    lines
}

#[track_caller]
fn both_agree(setup: Setup, requests: &[&str], also: impl Fn(&Cluster) -> String + Sync) {
    let script = format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{VARIABLES} >>{ROOT}/work/scripts\n");
    let setup = setup
        .file("script", &script)
        .with(&format!("Prolog={ROOT}/script"))
        .with(&format!("Epilog={ROOT}/script"));
    let run = |setup: Setup| {
        let cluster = setup.start();
        let extra = also(&cluster);
        cluster.wait_for_empty_queue();
        cluster.admin("rm -f scripts");
        [transcript(&cluster, requests), vec![extra]].concat()
    };
    let (stock, ours) = (run(setup.clone()), run(setup.our_gpu_plugin()));
    assert!(stock.concat().contains("SLURM_STEP_GPUS"), "{stock:#?}");
    for (stock, ours) in stock.iter().zip(&ours) {
        assert_eq!(
            *stock,
            ours.replace(" CUDA_DEVICE_ORDER=PCI_BUS_ID", "")
                .replace("CUDA_DEVICE_ORDER=PCI_BUS_ID ", "")
        );
    }
}

fn four_cards(extra: &str) -> Setup {
    let line = |card: usize| {
        let links = ["-1,0,0,2", "0,-1,2,0", "0,2,-1,0", "2,0,0,-1"][card];
        format!(
            "Name=gpu Type={} File=/dev/nvidia{card} Cores={} Links={links} {extra}\n",
            ["a", "b"][card / 2],
            ["0-3", "4-7"][card / 2]
        )
    };
    Setup::one_node("", &(0..4).map(line).collect::<String>())
        .node("n1", "Sockets=2 CoresPerSocket=4 Gres=gpu:a:2,gpu:b:2")
        .stock("gpu")
}

const REQUESTS: &[&str] = &[
    "",
    "--gres=gpu:2",
    "--gres=gpu:b:1",
    "--gpus=3",
    "--gpus-per-node=a:2",
    "--gpus-per-socket=1 --sockets-per-node=2 -n2",
    "--gres=gpu:1 --gpu-freq=high,verbose",
];

const BINDINGS: &[&str] = &[
    "-n2 --gpus-per-task=2",
    "-n2 --gres=gpu:4 --gpu-bind=map_gpu:3,1",
    "-n2 --gres=gpu:4 --gpu-bind=verbose,mask_gpu:0x3,0xc",
    "-n4 --gres=gpu:4 --gpu-bind=single:1",
    "-n2 --gres=gpu:4 --gpu-bind=closest",
];

#[test]
fn types_cores_links_and_every_option() {
    both_agree(four_cards(""), &[REQUESTS, BINDINGS].concat(), |_| {
        String::new()
    });
}

#[test]
fn flags() {
    for flags in [
        "Flags=amd_gpu_env",
        "Flags=no_gpu_env",
        "Flags=nvidia_gpu_env,opencl_env",
    ] {
        both_agree(four_cards(flags), &REQUESTS[..2], |_| String::new());
    }
}

#[test]
fn constrain_devices() {
    let opened = |cluster: &Cluster| {
        ["--gres=gpu:b:1"]
            .iter()
            .chain(&BINDINGS[..2])
            .map(|request| openable(cluster, request))
            .collect()
    };
    both_agree(four_cards("").constrain_devices(), &REQUESTS[..4], opened);
}

/// The one difference in confined tasks: Slurm's plugin names the step's first cards for them all.
#[test]
fn a_confined_task_is_told_its_own_position() {
    let seen = |setup: Setup| {
        setup.constrain_devices().start().srun_sees(
            "-n2 --gpus-per-task=1",
            &["CUDA_VISIBLE_DEVICES", "SLURM_STEP_GPUS"],
        )
    };
    let two = Setup::one_node("gpu:2", "Name=gpu File=/dev/nvidia[0-1]").stock("gpu");
    assert_eq!(
        [seen(two.clone()), seen(two.our_gpu_plugin())],
        ["0 0\n0 0", "0 0\n0 1"]
    );
}

/// Slurm 22.05's plugin clears the variables of such a task.
#[test]
fn a_task_with_no_binding_keeps_its_gpus() {
    let seen = |setup: Setup| {
        setup.start().srun_sees(
            "-n2 --gres=gpu:2 --gpu-bind=none",
            &["CUDA_VISIBLE_DEVICES"],
        )
    };
    let two = Setup::one_node("gpu:2", "Name=gpu File=/dev/nvidia[0-1]").stock("gpu");
    assert_eq!(
        [seen(two.clone()), seen(two.our_gpu_plugin())],
        [
            if test_cluster::slurm_is_at_least("23.11") {
                "0,1\n0,1"
            } else {
                "unset\nunset"
            },
            "0,1\n0,1"
        ]
    );
}

#[test]
fn another_vendors_files() {
    let gres_conf = "Name=gpu Flags=amd_gpu_env MultipleFiles=/dev/card0,/dev/renderD128\nName=gpu Flags=amd_gpu_env MultipleFiles=/dev/card1,/dev/renderD129";
    let devices = [
        "/dev/card0 c 226 0",
        "/dev/card1 c 226 1",
        "/dev/renderD128 c 226 128",
        "/dev/renderD129 c 226 129",
    ];
    let setup = devices.into_iter().fold(
        Setup::one_node("gpu:2", gres_conf).stock("gpu"),
        Setup::device,
    );
    both_agree(setup, &["--gres=gpu:2", "-n2 --gpus-per-task=1"], |_| {
        String::new()
    });
}

#[test]
fn shard_and_mps_on_top() {
    for (name, count) in [("shard", 8), ("mps", 200)] {
        let gres_conf = format!("Name=gpu File=/dev/nvidia[0-1]\nName={name} Count={count}");
        let setup = Setup::one_node(&format!("gpu:2,{name}:{count}"), &gres_conf)
            .stock(&format!("gpu,{name}"));
        both_agree(
            setup,
            &[&format!("--gres={name}:2"), "--gres=gpu:2"],
            |_| String::new(),
        );
    }
}

/// From 24.11, Slurm can detect GPUs from /proc with a plugin of its own, as it does other vendors'.
#[test]
fn slurms_own_detection() {
    if slurm_lacks_hwloc() {
        return;
    }
    if !test_cluster::slurm_is_at_least("24.11") {
        test_cluster::skipped("detection itself, as Slurm has no AutoDetect=nvidia before 24.11");
        let setup = Setup::one_node("gpu:2", "AutoDetect=rsmi\nName=gpu File=/dev/nvidia[0-1]")
            .stock("gpu");
        return both_agree(setup, &["--gres=gpu:2"], |_| String::new());
    }
    let card = |minor| {
        let (proc, sys) = (
            format!("/proc/driver/nvidia/gpus/0000:0{minor}:00.0"),
            format!("/sys/bus/pci/drivers/nvidia/0000:0{minor}:00.0"),
        );
        format!(
            "mkdir -p {proc} {sys}; printf 'Model: \\t\\t Tesla T4\\nDevice Minor: \\t {minor}\\n' >{proc}/information; echo 0-7 >{sys}/local_cpulist\n"
        )
    };
    let kernel = format!("mount -t tmpfs tmpfs /sys/bus\n{}{}", card(0), card(1));
    let setup = Setup::one_node("", "AutoDetect=nvidia")
        .node("n1", "Sockets=1 CoresPerSocket=8 Gres=gpu:t4:2")
        .topology(1, 8, 1)
        .stock("gpu");
    both_agree(
        setup.kernel_files(&kernel),
        &["--gres=gpu:t4:2", "-n2 --gpus-per-task=1"],
        |_| String::new(),
    );
}

//! What jobs, steps, prologs and epilogs are told.

use test_cluster::{Hosts, ROOT, Setup};

use crate::cards;

const EVERYTHING: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "SLURM_GPUS_ON_NODE",
    "SLURM_STEP_GPUS",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "GPU_DEVICE_ORDINAL",
];

fn two_cards(files: &str) -> Setup {
    Setup::one_node(
        "gpu:2,gpu_mem:2000",
        &format!("Name=gpu File={files}\nName=gpu_mem Count=2000"),
    )
}

#[test]
fn files_that_do_not_start_at_zero_keep_their_numbers() {
    let cluster = two_cards("/dev/nvidia[1-2]").start();
    // In both orders, as numbering by position would send the second job to the first one's card.
    for order in [["gpu_mem:600", "gpu:1"], ["gpu:1", "gpu_mem:600"]] {
        let first = cluster.submit(&format!("--gres={}", order[0]));
        assert_eq!(first.card(), "1");
        assert_eq!(
            cluster.srun_sees(&format!("--gres={}", order[1]), &["CUDA_VISIBLE_DEVICES"]),
            "2"
        );
        cluster.submit(&format!("--gres={}", order[1])).finish();
        first.finish();
    }
}

#[test]
fn numbers_with_gaps_reach_each_step_without_gres_conf() {
    let cluster = two_cards("/dev/nvidia3,/dev/nvidia7").start();
    cluster.admin(&format!("rm {ROOT}/gres.conf")).ok();
    assert_eq!(
        cluster.srun_sees("--gres=gpu:2", &["CUDA_VISIBLE_DEVICES"]),
        "3,7"
    );
    let bound = cluster.srun_sees(
        "-n2 --gres=gpu:2 --gpu-bind=map_gpu:0,1",
        &["SLURM_PROCID", "CUDA_VISIBLE_DEVICES"],
    );
    assert_eq!(bound, "0 3\n1 7");
    let shares = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(cards(&shares), ["3", "7"]);
}

#[test]
fn files_with_no_number_go_by_position() {
    let cluster = two_cards("/dev/left,/dev/right")
        .device("/dev/left c 195 0")
        .device("/dev/right c 195 1")
        .start();
    let shares = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(cards(&shares), ["0", "1"]);
}

#[test]
fn a_share_sees_what_a_whole_gpu_sees() {
    let cluster = two_cards("/dev/nvidia[4-5]").start();
    let first = cluster.submit("--gres=gpu_mem:1000");
    assert_eq!(first.variable("SLURM_JOB_GPUS").unwrap(), "0");
    assert_eq!(first.variable("SLURM_GPU_MEM_ON_NODE").unwrap(), "1000");
    for options in [
        "--gres=gpu:1",
        "--gres=gpu_mem:250",
        "--gres=gpu_mem:250 --gpu-bind=closest",
    ] {
        assert_eq!(
            cluster.srun_sees(options, EVERYTHING),
            "5 PCI_BUS_ID 1 1 1 1 1",
            "{options}"
        );
    }
}

#[test]
fn flags_choose_the_vendors_variables() {
    let cluster = two_cards("/dev/nvidia[4-5] Flags=amd_gpu_env").start();
    for gres in ["gpu:1", "gpu_mem:250"] {
        assert_eq!(
            cluster.srun_sees(&format!("--gres={gres}"), EVERYTHING),
            "unset unset 1 0 0 unset unset"
        );
    }
}

#[test]
fn a_job_with_no_share_inherits_nothing_of_ours() {
    let cluster = Setup::equal(1, 2, 1000)
        .node("n2", "")
        .gres_conf(
            "NodeName=n1 Name=gpu File=/dev/nvidia[0-1]\nNodeName=n1 Name=gpu_mem Count=2000",
        )
        .start();
    let inherited = "export SLURM_GPU_MEM_ON_NODE=500 SLURM_JOB_GPUS=1 SLURM_STEP_GPUS=1";
    let show = "'echo ${CUDA_VISIBLE_DEVICES-unset} ${SLURM_GPU_MEM_ON_NODE-unset}'";
    for (options, expected) in [
        ("-w n1", "unset unset"),
        ("-w n2", "unset unset"),
        ("--gres=gpu:1", "0 unset"),
        ("--gres=gpu_mem:100", "0 100"),
    ] {
        let step = format!("{inherited}; srun {options} sh -c {show}");
        assert_eq!(cluster.user(&step).ok(), expected, "{options}");
        let batch = format!("{inherited}; sbatch -QW -o out {options} --wrap={show}; cat out");
        assert_eq!(cluster.user(&batch).ok(), expected, "{options}");
    }
}

#[test]
fn prologs_and_epilogs_see_the_share() {
    let script = format!(
        "#!/bin/sh\necho $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS $SLURM_GPU_MEM_ON_NODE \
         >{ROOT}/work/$SLURM_JOB_ID.$SLURM_SCRIPT_CONTEXT\n"
    );
    for flags in ["", "Alloc"] {
        let cluster = two_cards("/dev/nvidia[4-5]")
            .file("script", &script)
            .with(&format!("Prolog={ROOT}/script"))
            .with(&format!("Epilog={ROOT}/script"))
            .with(&format!("PrologFlags={flags}"))
            .start();
        cluster.submit("--gres=gpu_mem:900").runs();
        let job = cluster.submit("--gres=gpu_mem:300");
        job.finish();
        for context in ["prolog_slurmd", "epilog_slurmd"] {
            assert_eq!(
                cluster.wait_for(&format!("cat {}.{context}", job.id)),
                "5 1 300",
                "{flags}"
            );
        }
    }
}

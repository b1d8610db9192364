//! Steps divide their job's share.

use test_cluster::{Hosts, Setup};

use crate::CARD_AND_SHARE;

#[test]
fn steps_divide_the_share_and_one_more_waits() {
    let cluster = Setup::equal(1, 2, 1000).start();
    assert_eq!(cluster.submit("--gres=gpu_mem:500").card(), "0");
    let job = cluster.submit("-n4 --gres=gpu_mem:800");
    assert_eq!(job.card(), "1");
    let step = |name: &str| {
        let task = format!(
            "echo $CUDA_VISIBLE_DEVICES $SLURM_GPU_MEM_ON_NODE; until [ -e {name}.end ]; do sleep 0.1; done"
        );
        let srun = format!("srun --jobid={} -n1 --exact --gres=gpu_mem:400", job.id);
        cluster
            .user(&format!("{srun} sh -c '{task}' >{name}.out 2>{name}.err &"))
            .ok();
    };
    for name in ["a", "b"] {
        step(name);
        assert_eq!(cluster.wait_for(&format!("cat {name}.out")), "1 400");
    }
    step("c");
    cluster.wait_for("scontrol show step | grep State=PENDING");
    assert_eq!(cluster.admin("cat c.out").ok(), "");
    cluster.user("touch a.end").ok();
    assert_eq!(cluster.wait_for("cat c.out"), "1 400");
}

#[test]
fn a_step_larger_than_its_job_is_refused() {
    let cluster = Setup::equal(1, 1, 1000).start();
    let job = cluster.submit("--gres=gpu_mem:500");
    let srun = format!("srun --jobid={} --gres=gpu_mem:600 true", job.runs().id);
    cluster.user(&srun).refused("its job has 500 MiB");
}

#[test]
fn steps_may_repeat_what_their_job_typed() {
    let cluster = Setup::equal(1, 2, 8192).start();
    let show = "sh -c 'echo ${CUDA_VISIBLE_DEVICES-unset} ${SLURM_GPU_MEM_ON_NODE-unset}'";
    let steps = [
        "",
        "--gres=gpu:1,gpu_mem:4G",
        "--gres=gpu:1",
        "--gres=gpu_mem:1g --exclusive",
        "--gres=none",
    ];
    let script = steps
        .map(|options| format!("srun {options} {show}"))
        .join("\n");
    let job = cluster.submit_script("--gres=gpu:1,gpu_mem:4G", &script);
    assert_eq!(
        job.runs().output(),
        "0 4096\n0 4096\n0 4096\n0 1024\nunset unset"
    );

    let in_salloc = cluster
        .user(&format!("salloc -Q --gres=gpu_mem:6G srun {show}"))
        .ok();
    assert_eq!(in_salloc, "1 6144");
}

#[test]
fn a_step_that_asks_for_a_share_of_a_whole_gpu_gets_that_gpu() {
    let cluster = Setup::equal(1, 2, 8192).start();
    let job = cluster.submit("--gres=gpu:1");
    let options = format!("--jobid={} --gres=gpu_mem:2G", job.id);
    assert_eq!(job.card(), "0");
    assert_eq!(cluster.srun_sees(&options, CARD_AND_SHARE), "0 unset");
}

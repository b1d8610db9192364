//! `--gpu-mem-retry`.

use test_cluster::driver::equal_cards;
use test_cluster::{Cluster, Hosts, Job, ROOT, Setup};

/// Prints its share, and fails unless it gets all that it is told to allocate, one piece after another.
const TRAIN: &str = r#"#!/bin/bash
echo "run with $SLURM_GPU_MEM_PER_GPU"
! gpu-client "$@" | grep -q oom"#;

fn start() -> Cluster {
    Setup::equal(2, 4, 8000)
        .driver(equal_cards(4, 8192))
        .spank()
        .file("train", TRAIN)
        .with("JobRequeue=0")
        // A requeued job waits this long.
        .with("AuthInfo=cred_expire=5")
        .start()
}

fn submit<'a>(cluster: &'a Cluster, options: &str, script: &str) -> Job<'a, Cluster> {
    cluster.submit_script(options, &format!("PATH={ROOT}:$PATH; {script}; exit"))
}

/// The shares of its runs, once it has ended so.
#[track_caller]
fn runs_until(job: &Job<Cluster>, state: &str) -> String {
    job.reaches(state);
    let output = job.output();
    let shares = output
        .lines()
        .filter_map(|line| line.strip_prefix("run with "));
    Vec::from_iter(shares).join(" ")
}

#[test]
fn a_job_that_fails_for_want_of_memory_runs_again_with_more() {
    let cluster = start();
    let usual = "--gres=gpu_mem:1000 --gpu-mem-retry=6000";
    let enough = submit(&cluster, usual, "train alloc:3000");
    let elsewhere = submit(
        &cluster,
        &format!("-N2 {usual}"),
        "srun -r1 -N1 -n1 train alloc:1100",
    );
    let growing = submit(
        &cluster,
        "--gres=gpu_mem:200 --gpu-mem-retry=7000",
        "train alloc:$((SLURM_GPU_MEM_PER_GPU + 1))",
    );
    let past_option = submit(&cluster, usual, "train alloc:6001");
    let past_cards = submit(
        &cluster,
        "--gres=gpu_mem:1000 --gpu-mem-retry=40G",
        "train alloc:8001",
    );
    let coping = submit(&cluster, usual, "train alloc:3000 || true");
    let broken = submit(&cluster, usual, "train alloc:100; false");
    let unasked = submit(&cluster, "--gres=gpu_mem:1000", "train alloc:3000");
    let cancelled = submit(
        &cluster,
        usual,
        "train alloc:3000; scancel $SLURM_JOB_ID; sleep 600",
    );
    let array = submit(
        &cluster,
        &format!("-a 1-2 -o task.%a {usual}"),
        "train alloc:$((SLURM_ARRAY_TASK_ID * 600))",
    );
    let after = cluster.submit(&format!(
        "--dependency=afterok:{} --kill-on-invalid-dep=yes",
        enough.id
    ));
    let per_task = crate::has_several_cards().then(|| {
        submit(
            &cluster,
            &format!("-n1 --gpus-per-task=2 {usual}"),
            "srun train alloc:1100",
        )
    });

    assert_eq!(runs_until(&enough, "COMPLETED"), "1000 3300");
    enough.says("the job failed after it needed 3000 MiB in a share of 1000 MiB, so it is requeued with gpu_mem:3300M (retry 1 of 3)");
    after.runs();
    assert_eq!(runs_until(&elsewhere, "COMPLETED"), "1000 2000");
    assert_eq!(runs_until(&past_option, "FAILED"), "1000");
    past_option.says("is not tried again, as --gpu-mem-retry allows only 6000 MiB");
    assert_eq!(runs_until(&past_cards, "FAILED"), "1000");
    past_cards.says("allow only 8000 MiB");
    for (job, state) in [
        (coping, "COMPLETED"),
        (broken, "FAILED"),
        (unasked, "FAILED"),
        (cancelled, "CANCELLED"),
    ] {
        assert_eq!(runs_until(&job, state), "1000");
        assert!(!job.output().contains("the job failed"), "{}", job.output());
    }
    cluster.wait_for(&format!(
        "squeue -h -t completed -j {} | wc -l | grep -x 2",
        array.id
    ));
    assert_eq!(
        cluster.user("grep 'run with' task.? | xargs").ok(),
        "task.1:run with 1000 task.2:run with 1000 task.2:run with 2000"
    );
    if let Some(job) = per_task {
        assert_eq!(runs_until(&job, "COMPLETED"), "1000 2000");
    }
    assert_eq!(runs_until(&growing, "FAILED"), "200 400 800 7000");
    growing.says("it has been tried again 3 times");
}

#[test]
fn a_job_that_the_watchdog_has_ended_runs_again_too() {
    let cluster = start();
    cluster.start_watchdog("n1");
    let options = "-w n1 --gres=gpu_mem:1000 --gpu-mem-retry=6000";
    let (is_enough, unguarded) = (
        "[ $SLURM_GPU_MEM_PER_GPU -ge 3000 ]",
        "LD_PRELOAD= train alloc:3000 hold",
    );
    let trimmed = submit(
        &cluster,
        options,
        &format!("{is_enough} || {{ {unguarded}; false; }}"),
    );
    let cancelled = submit(
        &cluster,
        options,
        &format!("until {is_enough}; do {unguarded}; done"),
    );
    for job in [trimmed, cancelled] {
        job.says("requeued with gpu_mem:3300M (retry 1 of 3)");
        job.reaches("COMPLETED");
    }
}

#[test]
fn the_option_is_refused_where_it_could_do_nothing_and_is_not_inherited() {
    let cluster = start();
    let share = "--gres=gpu_mem:1G --gpu-mem-retry";
    for (command, words) in [
        (format!("srun {share}=2G true"), "only for batch jobs"),
        (format!("salloc {share}=2G true"), "only for batch jobs"),
        (
            format!("sbatch {share}=1G --wrap=true"),
            "has 1024 MiB already",
        ),
        (
            format!("sbatch {share}=40 --wrap=true"),
            "did you mean 40G?",
        ),
        (
            format!("sbatch {share}=2G --no-requeue --wrap=true"),
            "--no-requeue forbids",
        ),
        (
            format!("sbatch {share}=2G : -n1 --wrap=true"),
            "heterogeneous",
        ),
        (
            "sbatch --gpus=1 --gpu-mem-retry=2G --wrap=true".to_owned(),
            "needs a share",
        ),
    ] {
        cluster.user(&command).refused(words);
    }
    let job = cluster.submit_script(
        "",
        "#SBATCH --gres=gpu_mem:1G --gpu-mem-retry=2g\nsrun true && sbatch -Q -o inner --wrap='echo [$SLURM_GPU_MEM_RETRY]'",
    );
    assert_eq!(job.variable("SLURM_GPU_MEM_RETRY").unwrap(), "2048");
    assert!(!job.output().contains("error"), "{}", job.output());
    assert_eq!(cluster.wait_for("cat inner"), "[]");
}

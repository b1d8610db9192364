//! The watchdog ends processes before it cancels a job, and the job's user learns why.

use test_cluster::{Cluster, Hosts, Job, Vendor, for_each_vendor};

use crate::enforcement::{holding, is_ended_with, loses_a_process, setup, setup_for, watched};

for_each_vendor!(
    the_process_that_took_the_job_over_ends_and_the_others_never_notice,
    a_job_that_keeps_coming_back_is_cancelled_and_one_in_bursts_is_caught,
    a_job_with_no_share_is_stopped_only_on_a_shared_card,
    a_whole_gpu_is_its_jobs_even_while_a_share_lingers_on_it,
);

const GREEDY: &str = "gpu-client bypass alloc:700 hold";
const CAUSE: &str = "it uses 800 MiB of GPU memory, and its share is 500 MiB";

/// `name` is as squeue gives it, such as `7_2` or `7+1`.
fn admin_comment(cluster: &Cluster, name: &str) -> String {
    cluster.wait_for(&format!(
        "squeue -hr -t all -O JobArrayID:20,admin_comment: | sed -n 's/^{name}  *//p'"
    ))
}

/// A process that does what each line that is written to the pipe `name` says.
fn taking_orders(name: &str, how: &str) -> String {
    format!(
        "mkfifo {name}; {how} - <>{name} >{name}.out & until [ -s {name}.out ]; do sleep 0.05; done"
    )
}

fn the_process_that_took_the_job_over_ends_and_the_others_never_notice(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1));
    let script = [
        taking_orders("trainer", "gpu-client alloc:100"),
        taking_orders("helper", "gpu-client bypass alloc:500"),
    ];
    let job = cluster.submit_script("--gres=gpu_mem:1G", &script.join("\n"));
    let id = &job.runs().id;
    cluster
        .admin(&format!(
            "scontrol update JobId={id} AdminComment=$'the  site\\nsays'"
        ))
        .ok();
    cluster.wait_for("sgpumem usage -- 1 | awk '$4 == 800'");

    let newcomer = format!(
        "cp $(command -v gpu-client) $'a\\nb%s'; srun --jobid={id} --overlap env -u LD_PRELOAD ./a?b%s alloc:300 hold"
    );
    cluster.user(&newcomer).refused("Killed");
    loses_a_process(&job, r#""a\nb%s", which took"#);
    assert_eq!(
        cluster
            .admin(&format!("squeue -h -j {id} -O admin_comment:"))
            .ok(),
        "the  site\nsays gpu_mem_ended=[process: it uses 1200 MiB of GPU memory, and its share is 1024 MiB]"
    );
    for process in ["trainer", "helper"] {
        cluster.user(&format!("echo alloc:100 >{process}")).ok();
        cluster.wait_for(&format!("xargs <{process}.out | grep -x 'ok ok'"));
    }
    job.finish();
    job.says("was 1200 MiB of the 1024 MiB requested, so a process was ended");
}

fn a_job_that_keeps_coming_back_is_cancelled_and_one_in_bursts_is_caught(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1));
    let again = cluster.submit_script("--gres=gpu_mem:500", &format!("while :; do {GREEDY}; done"));
    let bursts = "while :; do echo alloc:4000; sleep 1.8; echo free; sleep 1.1; done | gpu-client bypass - >/dev/null";
    let bursting = cluster.submit_script("--gres=gpu_mem:500", bursts);
    loses_a_process(&bursting, "it uses 4100 MiB");
    is_ended_with(&again, &format!("job {} is being ended: {CAUSE}", again.id));
    assert_eq!(again.output().matches("ending process").count(), 2);
    assert_eq!(
        admin_comment(&cluster, &again.id),
        format!("gpu_mem_ended=[job: {CAUSE}]")
    );
    bursting.finish();
}

#[test]
fn the_reason_reaches_srun_and_only_the_guilty_task_of_an_array() {
    let cluster = watched(setup(1));
    // The last task has the id of the whole array.
    let wrap = "while :; do gpu-client bypass alloc:$((SLURM_ARRAY_TASK_ID * 350)) hold; done";
    let sbatch = format!("sbatch --parsable -a 1-2 --gres=gpu_mem:500 --wrap='{wrap}'");
    let array = cluster.user(&sbatch).ok();
    cluster
        .user(&format!("srun --gres=gpu_mem:500 {GREEDY}"))
        .refused(CAUSE);
    cluster.wait_for(&format!(
        "squeue -h -t all -j {array} -o '%K %T' | sort | xargs | grep -x '1 RUNNING 2 CANCELLED'"
    ));
    assert_eq!(
        cluster.user(&format!("grep -l '{CAUSE}' *.out")).ok(),
        format!("slurm-{array}_2.out")
    );
    assert_eq!(admin_comment(&cluster, &format!("{array}_1")), "(null)");
    assert_eq!(
        admin_comment(&cluster, &format!("{array}_2")),
        format!("gpu_mem_ended=[job: {CAUSE}]")
    );
}

#[test]
fn the_reason_reaches_a_heterogeneous_job_from_its_second_part() {
    let cluster = watched(setup(2));
    let parts = "-w n2 : -w n1 --gres=gpu_mem:500";
    let job = cluster.submit_script(parts, &format!("srun --het-group=1 {GREEDY}"));
    job.says(CAUSE);
    let comments = [0, 1]
        .map(|part| format!("{}+{part}", job.runs().id))
        .map(|name| admin_comment(&cluster, &name));
    assert_eq!(
        comments,
        [
            "(null)".to_owned(),
            format!("gpu_mem_ended=[process: {CAUSE}]")
        ]
    );
    cluster.user(&format!("scancel {}", job.id)).ok();
    cluster
        .user(&format!(
            "srun -w n2 true : -w n1 --gres=gpu_mem:500 {GREEDY}"
        ))
        .refused(CAUSE);
}

/// `card` is from [`Vendor::on_card`].
fn on_card<'a>(cluster: &'a Cluster, options: &str, card: &str, mib: u32) -> Job<'a, Cluster> {
    let script = format!("export {card}; {}", holding(&format!("alloc:{mib}")));
    let job = cluster.submit_script(options, &script);
    job.runs();
    job
}

fn a_job_with_no_share_is_stopped_only_on_a_shared_card(vendor: Vendor) {
    const TRESPASS: &str = "on a GPU that is not its own";
    let cluster = watched(setup_for(vendor, 1));
    let squatter = on_card(&cluster, "", &vendor.on_card(0), 8000);
    let elsewhere = on_card(&cluster, "", &vendor.on_card(1), 1000);
    // It finds its card full, and waits for the watchdog.
    let share = cluster.submit_script("--gres=gpu_mem:4G", &holding("alloc:3000"));
    loses_a_process(&squatter, TRESPASS);
    assert_eq!(
        cluster.user(&format!("cat {}.held", share.runs().id)).ok(),
        "ok"
    );
    assert!(admin_comment(&cluster, &squatter.id).contains(TRESPASS));

    let script = format!(
        "{}\nwhile :; do {} {GREEDY}; done",
        holding("alloc:5000"),
        vendor.on_card(0)
    );
    let whole = cluster.submit_script("--gres=gpu:1", &script);
    is_ended_with(&whole, TRESPASS);
    assert!(!whole.output().contains("5100 MiB"), "{}", whole.output());
    // With no cgroups, Slurm can lose a process that the loop starts just as the job is cancelled.
    cluster.wait_for(&format!(
        "ps -o args= -C gpu-client | grep -vF '{GREEDY}' | sort | xargs |
           grep -x '.*alloc:1000 hold .*alloc:3000 hold'"
    ));
    assert_eq!(elsewhere.output(), "");
    share.finish();
}

/// As when the steps of a job with a share are slow to end, and Slurm has given its card away.
fn a_whole_gpu_is_its_jobs_even_while_a_share_lingers_on_it(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1));
    let (share, whole) = (
        cluster.submit("--gres=gpu_mem:1G"),
        on_card(&cluster, "--gres=gpu:1", &vendor.on_card(1), 5000),
    );
    let grant = format!("/run/slurm-gpu-mem/n1/{}/share", share.runs().id);
    let [first, second] = [0, 1].map(|card| vendor.uuid(card));
    let moved =
        format!("sed s/{first}/{second}/g {grant} >grant && dd conv=notrunc if=grant of={grant}");
    cluster.admin(&moved).ok();
    loses_a_process(
        &on_card(&cluster, "", &vendor.on_card(1), 200),
        "on a GPU that is not its own",
    );
    assert_eq!(whole.output(), "");
    cluster.admin("pgrep -f 'alloc:5000 hol[d]'").ok();
}

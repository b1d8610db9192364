//! Preemption and backfill, which work on copies of the nodes.

use test_cluster::{Hosts, Setup, churn};

#[test]
fn churn_of_300_jobs_overbooks_no_card() {
    let cluster = Setup::equal(2, 4, 1000).preemption().start();
    churn::submit(&cluster, 1, 300, 1000);
    let stays = churn::stays(&cluster);
    let preempted = cluster.admin("squeue -h -t preempted -o %i").ok();
    let ran = stays.iter().map(|stay| stay.job.as_str());
    let accounted: std::collections::BTreeSet<_> = ran.chain(preempted.lines()).collect();
    assert_eq!(accounted.len(), 300);
    churn::verify(&cluster, &stays, 8, 1000);
}

#[test]
fn nobody_is_preempted_for_nothing() {
    let cluster = Setup::equal(2, 4, 1000).preemption().start();
    test_cluster::preemption::verify_in_turns(&cluster, 1, 6, 8, 1000);
}

#[test]
fn a_job_that_can_preempt_too_little_ends_nobody() {
    let cluster = Setup::equal(1, 1, 1000).preemption().start();
    let [stays, low] = ["-p urgent", ""]
        .map(|partition| cluster.submit(&format!("{partition} --gres=gpu_mem:400")));
    stays.runs();
    low.runs();
    for gres in ["gpu:1", "gpu_mem:700"] {
        let urgent = cluster.submit(&format!("-p urgent --gres={gres}"));
        urgent.waits();
        cluster.wait_for_scheduler();
        urgent.cancel();
    }
    low.finish();
}

#[test]
fn backfill_keeps_a_card_for_a_waiting_whole_gpu_job() {
    let cluster = Setup::equal(1, 1, 1000).start();
    let running = cluster.submit("-t 30 --gres=gpu_mem:400");
    running.runs();
    let whole = cluster.submit("-t 30 --gres=gpu:1");
    let long = cluster.submit("-t 60 --gres=gpu_mem:100");
    // It passes both, as it ends before the card can be empty.
    let short = cluster.submit("-t 5 --gres=gpu_mem:100");
    short.runs();
    long.waits();
    let seconds = |job: &test_cluster::Job<_>, field| -> i64 {
        let time = cluster.wait_for(&format!(
            "SLURM_TIME_FORMAT=%s squeue -h -j {} -o {field} | grep '^[0-9]'",
            job.id
        ));
        time.parse().unwrap()
    };
    let after_the_share = seconds(&whole, "%S") - seconds(&running, "%e");
    assert!((-60..=120).contains(&after_the_share), "{after_the_share}");
    short.finish();
    running.finish();
    whole.runs();
}

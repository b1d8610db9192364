//! Jobs that are over their share through growth that nothing could refuse, or by only a little.

use test_cluster::{Cluster, Hosts, Job, Vendor, for_each_vendor};

use crate::enforcement::{holding, is_ended_with, loses_a_process, watched};

for_each_vendor!(
    a_job_whose_calls_all_succeeded_stays_until_a_neighbour_needs_the_room,
    a_job_that_frees_its_excess_goes_on_as_before,
    twenty_small_excesses_leave_a_neighbour_its_whole_share,
);

const WARNING: &str = "Its next allocation will be refused";

fn one_card(vendor: Vendor, context_mib: u64) -> Cluster {
    watched(vendor.setup(1, 1, 8192, context_mib).spank())
}

/// Once the watchdog has ended this job's process, it has also judged every job that was over before it.
fn wait_for_a_verdict(cluster: &Cluster) {
    let evader = cluster.submit_script("--gres=gpu_mem:100", &holding("bypass alloc:200"));
    loses_a_process(&evader, "its share is 100 MiB");
    evader.finish();
}

fn wait_for_warning(job: &Job<Cluster>) {
    job.says(WARNING);
}

/// It holds 3,602 MiB of a share of 4,096, and then its launch takes about 800 for the stack.
fn a_job_whose_calls_all_succeeded_stays_until_a_neighbour_needs_the_room(vendor: Vendor) {
    let cluster = one_card(vendor, 100);
    let script = "mkfifo grown sibling
                  gpu-client alloc:2 - <>sibling >sibling.out 2>/dev/null &
                  until [ -s sibling.out ]; do sleep 0.05; done
                  gpu-client kernel:4 alloc:3400 launch - <>grown >grown.out 2>/dev/null &";
    let job = cluster.submit_script("--gres=gpu_mem:4G", script);
    let neighbour = cluster.submit("--gres=gpu_mem:3500");
    wait_for_warning(&job);
    // CUDA's module takes a few bytes more.
    let grown = 3602 + vendor.stack_mib() + u64::from(vendor == Vendor::Nvidia);
    let warning = job.says(WARNING);
    assert!(
        warning.contains(&format!("has grown to {grown} MiB")),
        "{warning}"
    );
    for (process, answers) in [("sibling", "ok oom"), ("grown", "ok ok ok oom")] {
        cluster.user(&format!("echo tiny >{process}")).ok();
        cluster.wait_for(&format!("xargs <{process}.out | grep -x '{answers}'"));
    }

    cluster.signal("watch-n1", "KILL");
    cluster.start_watchdog("n1");
    wait_for_a_verdict(&cluster);
    assert_eq!(job.runs().output().matches(WARNING).count(), 1);

    let newcomer = cluster.submit("--gres=gpu_mem:500");
    is_ended_with(
        &job,
        "its share is 4096 MiB; other jobs on the card need that room",
    );
    neighbour.finish();
    newcomer.finish();
}

fn a_job_that_frees_its_excess_goes_on_as_before(vendor: Vendor) {
    let cluster = one_card(vendor, 100);
    let script =
        "mkfifo words; gpu-client kernel:4 alloc:3500 launch - <>words >answers 2>/dev/null &";
    let job = cluster.submit_script("--gres=gpu_mem:4G", script);
    wait_for_warning(&job);
    // As PyTorch does at a refusal, it empties its cache and tries again at once.
    cluster
        .user("printf '%s\\n' alloc:2 free alloc:3100 >words")
        .ok();
    cluster.wait_for("xargs <answers | grep -x 'ok ok ok oom ok ok'");
    let neighbour = cluster.submit("--gres=gpu_mem:3996");
    wait_for_a_verdict(&cluster);
    neighbour.finish();
    job.finish();
    assert!(
        job.output().ends_with("ask for --gres=gpu_mem:5G or more"),
        "{}",
        job.output()
    );
}

fn twenty_small_excesses_leave_a_neighbour_its_whole_share(vendor: Vendor) {
    let cluster = one_card(vendor, 0);
    let small = |_| cluster.submit_script("--gres=gpu_mem:100", &holding("bypass alloc:228"));
    let jobs: Vec<_> = (0..20).map(small).collect();
    jobs.iter().for_each(|job| _ = job.runs());
    // It asks at once, before the watchdog has made room.
    let neighbour = cluster.submit_script("--gres=gpu_mem:6192", &holding("alloc:6192"));
    let answer = format!("cat {}.held", neighbour.runs().id);
    assert_eq!(cluster.user(&answer).ok(), "ok");
    // The card is booked in full, and each job keeps its claim, so none has room for its excess.
    for job in &jobs {
        loses_a_process(job, "other jobs on the card need that room");
    }
}

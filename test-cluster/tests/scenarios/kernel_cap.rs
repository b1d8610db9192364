//! `KernelCap=yes`. All but the fallbacks need cgroup v2, which `make test-cgroup-v2` gives them.

use serde_json::{Value, json};
use test_cluster::driver::{equal_cards, machine, sliced_card, with};
use test_cluster::{
    Cluster, Hosts, ROOT, Setup, Vendor, for_each_vendor, has_cgroup_v2, lacks_cgroup_v2,
};

use crate::enforcement::{holding, loses_a_process, watched};

for_each_vendor!(
    a_job_that_drops_the_guard_is_refused_and_goes_on,
    a_cap_lasts_until_the_last_step_and_nothing_is_left_after_any_end,
    a_cap_that_is_accepted_and_not_applied_is_a_fault,
    the_kits_check_passes_and_finds_a_cap_that_does_nothing,
    without_cgroup_v2_the_other_layers_hold_and_say_so,
);

const CHECK: &str = "SLURMD_NODENAME=n1 sgpumem check 2>&1";

fn new_driver(machine: Value) -> Value {
    with(machine, "driver_version", json!("615.71.09"))
}

/// Two cards of 8 GiB, on which a context takes 100 MiB. `KernelCap` is yet to be set.
fn able(vendor: Vendor, change: impl FnOnce(Value) -> Value) -> Setup {
    let machine = change(new_driver(vendor.machine(2, 8192, 100)));
    let setup = vendor.setup(1, 2, 8192, 100).driver(machine).spank();
    let setup = setup.site(&format!("MetricsFile={ROOT}/work/gpu.prom"));
    match vendor {
        Vendor::Nvidia => setup.cgroups(),
        Vendor::Amd => setup.cgroups().dmem(),
    }
}

fn capped(vendor: Vendor) -> Setup {
    able(vendor, |machine| machine).site("KernelCap=yes")
}

#[track_caller]
fn check_says(cluster: &Cluster, words: &str) {
    cluster.wait_for(&format!("{CHECK} | grep -F \"{words}\""));
}

#[track_caller]
fn check_finds_fault(cluster: &Cluster, words: &str) {
    cluster.admin(&format!("({CHECK}) >&2")).refused(words);
}

/// The last limit that each cgroup was given, and any reservation.
fn limits(cluster: &Cluster) -> String {
    let script = "for file in limits.*; do grep ^reserved $file; tail -n 1 $file | cut -d' ' -f2; done | sort | xargs";
    cluster
        .admin(&format!("cd {ROOT}/driver/state; {script}"))
        .ok()
}

fn wait_for_no_record(cluster: &Cluster) {
    cluster.wait_for("ls /run/slurm-gpu-mem/n1 | grep -c ^cap | grep -x 0");
}

fn a_job_that_drops_the_guard_is_refused_and_goes_on(vendor: Vendor) {
    if lacks_cgroup_v2() {
        return;
    }
    let cluster = able(vendor, |machine| machine).start();
    check_says(&cluster, "held by the guard. The kernel's cap is available");
    let unguarded =
        "srun --gres=gpu_mem:1G env -u LD_PRELOAD gpu-client alloc:1000 alloc:924 alloc:2";
    assert_eq!(cluster.user(unguarded).ok(), "ok\nok\nok");

    cluster.edit(|setup| setup.site("KernelCap=yes"));
    check_finds_fault(&cluster, "older config");
    cluster.restart_node("n1");
    // With no watchdog, only slurmstepd keeps the driver from forgetting the limit.
    assert_eq!(cluster.user(unguarded).ok(), "oom\nok\noom");

    cluster.start_watchdog("n1");
    let script = format!(
        "{}\nsrun gpu-client bypass alloc:426 alloc:424\n{}",
        holding("alloc:400"),
        "gpu-client bypass alloc:2000 alloc:424 hold >greedy &"
    );
    let job = cluster.submit_script("--gres=gpu_mem:1G", &script);
    assert_eq!(job.runs().output(), "oom\nok");
    cluster.wait_for("xargs <greedy | grep -x 'oom ok'");
    cluster.wait_for("grep '^slurm_gpu_mem_caps_confirmed_total [1-9]' gpu.prom");
    cluster
        .admin("grep -x 'slurm_gpu_mem_processes_ended_total 0' gpu.prom")
        .ok();
    let checked = cluster.admin(CHECK).ok();
    let all = "On n1, shares are held by the guard, the kernel's cap and the watchdog.\n";
    assert!(checked.starts_with(all), "{checked}");
    assert_eq!(
        cluster.user("srun --gres=gpu:1 gpu-client alloc:8000").ok(),
        "ok"
    );
    job.finish();
}

fn a_cap_lasts_until_the_last_step_and_nothing_is_left_after_any_end(vendor: Vendor) {
    if lacks_cgroup_v2() {
        return;
    }
    let cluster = capped(vendor).with("PrologFlags=Contain").start();
    let job = cluster.submit_script(
        "--gres=gpu_mem:1G",
        "srun true; gpu-client bypass alloc:2000",
    );
    assert_eq!(job.runs().output(), "oom");
    assert_eq!(limits(&cluster), "1073741824");
    job.finish();
    cluster.submit("--gres=gpu_mem:2G").runs().cancel();
    wait_for_no_record(&cluster);
    assert_eq!(limits(&cluster), "max max");

    // What outlives its slurmstepds stays capped, and then the watchdog lifts the cap.
    cluster.start_watchdog("n1");
    let job = cluster.submit_script("--gres=gpu_mem:1G", "");
    let id = &job.runs().id;
    let stepds = format!("$(ls /run/slurm-gpu-mem/n1/{id} | sed -n 's/^step.//p')");
    cluster.admin(&format!("kill -KILL {stepds}")).ok();
    cluster.wait_for(&format!("test -e /run/slurm-gpu-mem/n1/{id} || echo swept"));
    assert_eq!(limits(&cluster), "1073741824 max max");
    let kill_the_rest = "find /sys/fs/cgroup -path '*/step_*' -name cgroup.kill -execdir sh -c 'echo 1 >cgroup.kill' ';'";
    cluster.admin(kill_the_rest).ok();
    wait_for_no_record(&cluster);
    assert_eq!(limits(&cluster), "max max max");
}

fn a_cap_that_is_accepted_and_not_applied_is_a_fault(vendor: Vendor) {
    if lacks_cgroup_v2() {
        return;
    }
    let ignoring = |machine| with(machine, "ignores_limits", json!(true));
    let cluster = watched(able(vendor, ignoring).site("KernelCap=yes"));
    let within = cluster.submit_script("--gres=gpu_mem:1G", &holding("alloc:400"));
    let greedy = cluster.submit_script("--gres=gpu_mem:500", &holding("bypass alloc:700"));
    loses_a_process(&greedy, "it uses 800 MiB");
    cluster.wait_for("grep '^slurm_gpu_mem_cap_faults_total [1-9]' gpu.prom");
    within.finish();
    let fault = "the driver has accepted it and does not apply it";
    check_finds_fault(&cluster, fault);
    check_says(&cluster, "held by the guard and the watchdog.");
    assert!(cluster.log("watch-n1").contains(fault));
}

#[test]
fn a_cap_that_nothing_sets_or_that_loses_its_controller_is_a_fault() {
    if lacks_cgroup_v2() {
        return;
    }
    let cluster = watched(capped(Vendor::Nvidia));
    let job = cluster.submit_script("--gres=gpu_mem:1G", &holding("alloc:400"));
    job.runs();
    let scope = "$(find /sys/fs/cgroup -name '*slurmstepd.scope')";
    cluster
        .admin(&format!("echo -misc >{scope}/cgroup.subtree_control"))
        .ok();
    check_says(&cluster, "lacks the misc controller");
    job.finish();

    cluster.edit(|setup| setup.file("plugstack.conf", ""));
    check_finds_fault(
        &cluster,
        "spank_gpu_mem.so, which sets the cap, is not loaded",
    );
    cluster.restart_node("n1");
    cluster.submit("--gres=gpu_mem:1G").runs();
    check_says(&cluster, "slurmstepd has not set it");
}

#[test]
fn an_intel_card_has_the_cap_alone() {
    if lacks_cgroup_v2() {
        return;
    }
    let intel = json!([{ "minor": 128, "bus": 3, "memory_mib": 8192 }]);
    let setup = Setup::one_node(
        "gpu:1,gpu_mem:8000",
        "Name=gpu File=/dev/dri/renderD128\nName=gpu_mem Count=8000",
    );
    let setup = setup.driver(json!({ "fault": "not_loaded", "intel_gpus": intel }));
    let cluster = setup.cgroups().dmem().spank().site("KernelCap=yes").start();
    check_says(&cluster, "On n1, shares are held by the kernel's cap.");
    cluster.user("srun --gres=gpu_mem:1G true").ok();
    wait_for_no_record(&cluster);
    assert_eq!(
        cluster
            .admin(&format!("cat {ROOT}/driver/state/limits.*"))
            .ok(),
        "drm/0000:03:00.0/vram0 1073741824\ndrm/0000:03:00.0/vram0 max"
    );
}

fn the_kits_check_passes_and_finds_a_cap_that_does_nothing(vendor: Vendor) {
    if lacks_cgroup_v2() {
        return;
    }
    for (is_ignored, outcomes) in [(false, "ok ok ok ok ok"), (true, "ok FAILED FAILED ok ok")] {
        let change = |machine| with(machine, "ignores_limits", json!(is_ignored));
        let cluster = able(vendor, change).prepare();
        let check = format!("{} check-cap | cut -d: -f1 | xargs", vendor.on_card(0));
        assert_eq!(cluster.admin(&check).ok(), outcomes);
    }
}

/// The guard and the watchdog hold the job, and `sgpumem check` and slurmd's log give the reason.
fn falls_back(setup: Setup, reason: &str) {
    let cluster = watched(setup.site("KernelCap=yes"));
    let script = format!(
        "gpu-client alloc:700 2>/dev/null\n{}",
        holding("bypass alloc:700")
    );
    let job = cluster.submit_script("--gres=gpu_mem:500", &script);
    loses_a_process(&job, "its share is 500 MiB");
    assert!(job.output().starts_with("oom\n"), "{}", job.output());
    job.finish();
    let checked = cluster.admin(CHECK).ok();
    for words in [
        "held by the guard and the watchdog. The kernel's cap is not available:",
        "warning: on n1, KernelCap=yes leaves shares to the other layers:",
    ] {
        assert!(checked.contains(&format!("{words} {reason}")), "{checked}");
    }
    cluster
        .admin(&format!(
            "grep \"job {} goes without the kernel's cap: {reason}\" {ROOT}/log/n1",
            job.id
        ))
        .ok();
    wait_for_no_record(&cluster);
}

fn without_cgroup_v2_the_other_layers_hold_and_say_so(vendor: Vendor) {
    let setup = vendor.setup(1, 2, 8192, 100).spank();
    let setup = setup.driver(new_driver(vendor.machine(2, 8192, 100)));
    // Where the cluster has cgroup v2, Slurm then makes no cgroup for a job.
    let setup = match has_cgroup_v2() {
        true => setup
            .with("ProctrackType=proctrack/linuxproc")
            .with("TaskPlugin=task/none"),
        false => setup.cgroups(),
    };
    falls_back(setup, "Slurm does not track jobs by version 2 of cgroups");
}

#[test]
fn an_old_driver_falls_back_and_says_so() {
    let setup = Setup::equal(1, 1, 8192).driver(equal_cards(1, 8192));
    falls_back(
        setup.cgroups().spank(),
        "the NVIDIA driver is 580.00.00, which has no cap",
    );
}

#[test]
fn a_mig_slice_falls_back_and_says_so() {
    let files = "/dev/nvidia0,/dev/nvidia-caps/nvidia-cap12,/dev/nvidia-caps/nvidia-cap13";
    let setup = Setup::one_node(
        "gpu:1,gpu_mem:4864",
        &format!("Name=gpu MultipleFiles={files}\nName=gpu_mem Count=4864"),
    );
    let setup = setup.driver(new_driver(machine([sliced_card(0, 1, "1g.5gb", 4864)])));
    falls_back(setup.cgroups().spank(), "the card is in MIG mode");
}

//! Processes that have lost the job's variables, at sites that list the guard in /etc/ld.so.preload
//! and at those that do not.

use test_cluster::driver::cards_named;
use test_cluster::{Cluster, Hosts, ROOT, Setup, Vendor, for_each_vendor};

use crate::enforcement::{holding, loses_a_process, setup, setup_for, watched};

for_each_vendor!(
    without_the_sites_help_only_that_process_is_ended,
    with_it_they_have_their_card_and_one_limit_and_others_are_untouched,
    a_process_that_is_moved_into_the_jobs_cgroup_finds_its_guard,
);

/// It keeps only what a real driver would not need.
const CLEARED: &str = "env -i SIMULATED_GPUS=$SIMULATED_GPUS LD_LIBRARY_PATH=$LD_LIBRARY_PATH";

fn with_the_guard_in_every_process(setup: Setup) -> Cluster {
    let cluster = setup.prepare();
    cluster.own_etc();
    let guard = format!("$(ls {ROOT}/lib/slurm-gpu-mem/libgpu_mem_guard.so)");
    cluster
        .admin(&format!("echo {guard} >/etc/ld.so.preload"))
        .ok();
    cluster.start_controller();
    cluster.start_nodes();
    cluster.start_watchdog("n1");
    cluster
}

fn without_the_sites_help_only_that_process_is_ended(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1));
    let jobs = [
        &format!("{CLEARED} CUDA_DEVICE_ORDER=PCI_BUS_ID"),
        "export LD_PRELOAD=libm.so.6;",
    ]
    .map(|loss| {
        let script = format!(
            "{}\n{loss} {ROOT}/bin/gpu-client alloc:900 hold",
            holding("alloc:100")
        );
        cluster.submit_script("--gres=gpu_mem:1G", &script)
    });
    for job in &jobs {
        loses_a_process(job, "it uses 1200 MiB");
        job.finish();
    }
}

fn with_it_they_have_their_card_and_one_limit_and_others_are_untouched(vendor: Vendor) {
    for setup in [setup_for(vendor, 1), setup_for(vendor, 1).cgroups()] {
        let cluster = with_the_guard_in_every_process(setup);
        cluster.submit("--gres=gpu_mem:8000").runs();
        let probe = format!("{ROOT}/bin/gpu-client alloc:600 alloc:400 uuids 2>/dev/null | xargs");
        let script = format!(
            "{}
             {CLEARED} {probe}
             LD_PRELOAD=libm.so.6 {probe}
             ({CLEARED} setsid {probe} >daemon &); until [ -s daemon ]; do sleep 0.05; done; cat daemon",
            holding("alloc:400")
        );
        let job = cluster.submit_script("--gres=gpu_mem:1G", &script);
        let output = job.runs().output();
        let answers = output.lines().map(|line| line.rsplit_once(' ').unwrap());
        let answers: Vec<_> = answers
            .map(|(words, uuid)| (words, cards_named(uuid)))
            .collect();
        assert_eq!(answers, vec![("oom ok", "1".to_owned()); 3]);

        let outside = "gpu-client alloc:4000 uuids";
        let of_the_node = cluster.user(&format!("CUDA_DEVICE_ORDER=PCI_BUS_ID {outside}"));
        assert_eq!(of_the_node.stderr, "");
        assert_eq!(
            cards_named(of_the_node.ok().strip_prefix("ok\n").unwrap()),
            "0,1"
        );
    }
}

fn a_process_that_is_moved_into_the_jobs_cgroup_finds_its_guard(vendor: Vendor) {
    let cluster = with_the_guard_in_every_process(setup_for(vendor, 1).cgroups());
    let job = cluster.submit("--gres=gpu_mem:1G");
    let login = "(until [ -e go ]; do sleep 0.05; done; gpu-client alloc:1000 alloc:900) >answers 2>/dev/null & echo $!";
    job.adopt(&cluster.user(login).ok());
    cluster.wait_for("touch go; xargs <answers | grep -x 'oom ok'");
}

/// There, the variables are another user's, and name a file that the guard would write to.
#[test]
fn a_set_user_id_program_ignores_the_guard() {
    let cluster = with_the_guard_in_every_process(setup(1));
    cluster
        .admin(&format!(
            "set -e; ldconfig -X {ROOT}/driver; install -m 4755 {ROOT}/bin/gpu-client privileged
             cp {ROOT}/bin/gpu-client plain; head -c 70000 /dev/zero | tee copy >roots"
        ))
        .ok();
    let terms = "SLURM_GPU_MEM_GUARD=version:2,step:0,card:,job_mib:200,step_mib:200,ledger:roots";
    let answers = ["plain", "privileged"]
        .map(|program| cluster.user(&format!("{terms} ./{program} alloc:900")).ok());
    assert_eq!(answers, ["oom", "ok"]);
    cluster.admin("cmp roots copy").ok();
}

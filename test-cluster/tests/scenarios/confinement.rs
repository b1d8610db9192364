//! With `ConstrainDevices`, a job can open its own device and no other.

use test_cluster::{Cluster, Hosts, Setup};

/// With no driver an allowed open fails too, but not with the cgroup's error.
pub fn openable(cluster: &Cluster, options: &str) -> String {
    let probe = "for file in $(find /dev -name \"nvidia*\" -type c | sort); do \
                   head -c0 $file 2>&1 | grep -q \"not permitted\" || printf \"%s \" ${file##*/}; \
                 done; echo as ${CUDA_VISIBLE_DEVICES-none}";
    cluster
        .user(&format!(
            "set -o pipefail; srun {options} sh -c '{probe}' | sort"
        ))
        .ok()
}

#[test]
fn a_share_opens_its_own_card_only() {
    let cluster = Setup::equal(1, 8, 1000).constrain_devices().start();
    assert_eq!(openable(&cluster, "--gres=gpu_mem:600"), "nvidia0 as 0");
    let first = cluster.submit("--gres=gpu_mem:600");
    first.runs();
    assert_eq!(openable(&cluster, "--gres=gpu_mem:600"), "nvidia1 as 0");
    assert_eq!(openable(&cluster, "--gres=gpu:2"), "nvidia1 nvidia2 as 0,1");
    assert_eq!(openable(&cluster, ""), "as none");
    assert_eq!(
        openable(
            &cluster,
            &format!("--jobid={} --gres=gpu_mem:100", first.id)
        ),
        "nvidia0 as 0"
    );
    assert_eq!(
        openable(&cluster, &format!("--jobid={} --gres=none", first.id)),
        "as none"
    );
}

#[test]
fn a_card_of_several_files_is_opened_whole() {
    let cluster = Setup::one_node(
        "gpu:2,gpu_mem:2000",
        "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia[2-3],/dev/nvidia4\n\
         Name=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia[5-7]\nName=gpu_mem Count=2000",
    )
    .constrain_devices()
    .start();
    cluster.submit("--gres=gpu_mem:600").runs();
    assert_eq!(
        openable(&cluster, "--gres=gpu_mem:600"),
        "nvidia1 nvidia5 nvidia6 nvidia7 as 0"
    );
}

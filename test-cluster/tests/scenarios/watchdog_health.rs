//! The watchdog cannot fail in silence.

use std::os::unix::net::UnixDatagram;

use test_cluster::{Cluster, Hosts, ROOT, eventually};

use crate::enforcement::{holding, loses_a_process, setup};

/// With the socket on which systemd would listen to the watchdog.
fn under_systemd() -> (Cluster, UnixDatagram) {
    let cluster = setup(1)
        .site("DriverTimeout=3")
        .site(&format!("MetricsFile={ROOT}/work/gpu.prom"))
        .start();
    let socket = UnixDatagram::bind(cluster.path("/run/notify")).unwrap();
    cluster.spawn(
        "watch-n1",
        "env NOTIFY_SOCKET=/run/notify sgpumem watch --node n1",
    );
    (cluster, socket)
}

/// Hears the watchdog as systemd does, which never lets its messages pile up.
fn listen(socket: UnixDatagram) -> std::sync::mpsc::Receiver<String> {
    let (sender, heard) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let mut message = [0; 512];
        while let Ok(length) = socket.recv(&mut message) {
            let _ = sender.send(
                String::from_utf8_lossy(&message[..length])
                    .trim()
                    .to_owned(),
            );
        }
    });
    heard
}

#[track_caller]
fn check_says(cluster: &Cluster, words: &str) {
    cluster.wait_for(&format!(
        "SLURMD_NODENAME=n1 sgpumem check | grep '{words}'"
    ));
}

#[test]
fn a_driver_that_hangs_or_fails_is_shown_everywhere_and_recovered_from() {
    let (cluster, socket) = under_systemd();
    let heard = listen(socket);
    let hears = |words: &str| {
        eventually(words, || {
            heard.try_iter().find(|message| message.contains(words))
        })
    };
    cluster.submit("--gres=gpu_mem:1G").runs();
    for (fault, words) in [
        ("hanging", "did not answer within 3 seconds"),
        ("failing", "NVML failed to list"),
    ] {
        cluster
            .admin(&format!("touch {ROOT}/driver/state/{fault}"))
            .ok();
        let greedy = cluster.submit_script("--gres=gpu_mem:500", &holding("bypass alloc:700"));
        hears(words);
        if fault == "hanging" {
            let next = heard.recv().unwrap();
            assert!(
                next.contains(words),
                "a heartbeat while it sees nothing: {next}"
            );
        }
        check_says(
            &cluster,
            &format!("the watchdog cannot see everything.*{words}"),
        );
        cluster.wait_for("grep -x 'slurm_gpu_mem_watchdog_healthy 0' gpu.prom");
        assert!(cluster.log("watch-n1").contains(words));

        cluster
            .admin(&format!("rm {ROOT}/driver/state/{fault}"))
            .ok();
        loses_a_process(&greedy, "it uses 800 MiB");
        hears("STATUS=watching");
        hears("WATCHDOG=1");
        check_says(&cluster, "No fault found");
        cluster.wait_for("grep -x 'slurm_gpu_mem_watchdog_healthy 1' gpu.prom");
    }
    cluster.wait_for("grep 'driver_failures_total [1-9]' gpu.prom");
    cluster.wait_for("pgrep -cf 'serve-sample[s] n1$' | grep -x 1");
}

#[test]
fn a_watchdog_that_stands_still_has_no_heartbeat() {
    let (cluster, socket) = under_systemd();
    let _heard = listen(socket);
    let beat =
        || cluster.wait_for("awk '/^slurm_gpu_mem_watchdog_heartbeat/ { print $2 }' gpu.prom");
    let first = beat();
    // Its next sweep waits for this lock.
    let block = "flock /run/slurm-gpu-mem/n1/lock sh -c 'until [ -e go ]; do sleep 0.1; done'";
    cluster.admin(&format!("{block} &>/dev/null &")).ok();
    cluster.wait_for(&format!(
        "grep -e \"-> FLOCK.* $(cat {ROOT}/watch-n1.pid) \" /proc/locks"
    ));
    // As after a minute.
    cluster
        .admin("touch -d '1 minute ago' /run/slurm-gpu-mem/n1/heartbeat")
        .ok();
    check_says(&cluster, "the watchdog has had no heartbeat for 6. seconds");
    cluster.admin("touch go").ok();
    check_says(&cluster, "No fault found");
    eventually("the metrics have a later heartbeat", || {
        (beat() > first).then_some(())
    });
}

/// As in a container that was given the folder with no propagation.
#[test]
fn a_watchdog_that_cannot_see_the_jobs_folders_says_so_and_leaves_them() {
    let cluster = setup(1).start();
    cluster.spawn("watch-n1", "unshare --mount sgpumem watch --node n1");
    cluster.wait_for(&format!("grep watching {ROOT}/log/watch-n1.stderr"));
    let job = cluster.submit_script("--gres=gpu_mem:500", &holding("bypass alloc:700"));
    check_says(&cluster, "do not reach this mount namespace");
    cluster.stop("watch-n1");
    cluster.start_watchdog("n1");
    loses_a_process(&job, "it uses 800 MiB");
}

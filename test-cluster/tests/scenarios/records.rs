//! A /run that is full or read-only, and a job that tries to make it so.

use test_cluster::{Cluster, Hosts, Setup};

use crate::enforcement::{holding, loses_a_process, setup, watched};

const FOLDER: &str = "/run/slurm-gpu-mem";
const LEDGER: &str = "${SLURM_GPU_MEM_GUARD##*ledger:}";

/// It stands for a small /run.
fn with_small_folder(setup: Setup) -> Cluster {
    let cluster = setup.prepare();
    cluster
        .admin(&format!(
            "mkdir {FOLDER} && mount -t tmpfs -o size=4M tmpfs {FOLDER}"
        ))
        .ok();
    cluster.start_controller();
    cluster
}

fn check(cluster: &Cluster) -> String {
    cluster.user("SLURMD_NODENAME=n1 sgpumem check").stdout
}

#[test]
fn a_job_cannot_grow_its_ledger() {
    let cluster = with_small_folder(setup(1));
    cluster.start_nodes();
    let script = format!(
        "cat /dev/zero >>{LEDGER}; fallocate -n -l 3M {LEDGER}; ln {LEDGER} {FOLDER}/n1/link; du -k {LEDGER} | cut -f 1
         srun gpu-client alloc:100"
    );
    let job = cluster.submit_script("--gres=gpu_mem:1G", &script);
    let output = job.runs().output();
    assert_eq!(
        output.matches("No space left on device").count(),
        2,
        "{output}"
    );
    let [.., kib, step] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}");
    };
    assert!(
        kib.parse::<u32>().unwrap() <= 128 && step == "ok",
        "{output}"
    );

    cluster.start_watchdog("n1");
    let next = cluster.submit_script("--gres=gpu_mem:1G", &holding("bypass alloc:2000"));
    loses_a_process(&next, "it uses 2100 MiB");
}

/// A mount by this slurmd would be hidden from the watchdog, so it makes none.
#[test]
fn where_a_job_gets_no_file_system_its_ledger_is_cut_back_and_a_full_run_harms_no_neighbour() {
    let cluster = with_small_folder(setup(1));
    cluster.spawn("n1", "unshare --mount slurmd -D -N n1");
    cluster.wait_for_node("n1");
    let late =
        "until [ -e go ]; do sleep 0.05; done; gpu-client alloc:900 alloc:900 >answers 2>/dev/null";
    cluster
        .submit_script("--gres=gpu_mem:1G", &format!("({late}) &"))
        .runs();
    let fill = format!("cat /dev/zero >>{LEDGER}");
    let is_full = format!("df --output=avail {FOLDER} | grep -w 0");
    cluster.submit_script("--gres=gpu_mem:1G", &fill).runs();
    cluster.admin(&is_full).ok();
    cluster.wait_for("touch go; xargs <answers | grep -x 'ok oom'");

    cluster.submit_script("--gres=gpu_mem:1G", "").runs();
    cluster.start_watchdog("n1");
    cluster
        .submit_script("--gres=gpu_mem:1G", &fill)
        .says("No space left");
    cluster.wait_for(&format!("df --output=avail {FOLDER} | awk '$1 + 0 > 3000'"));
}

#[test]
fn a_share_that_cannot_be_recorded_fails_with_the_cause_and_drains_the_node() {
    let read_only = format!("mount -o remount,ro,bind {FOLDER}");
    let full = format!("! cat /dev/zero >{FOLDER}/filler");
    let mend = format!("mount -o remount,rw,bind {FOLDER}; rm -f {FOLDER}/filler");
    let plain = setup(1);
    let contained = setup(1).constrain_devices().with("PrologFlags=contain");
    // With a file system for each job, a full /run takes the last inode.
    let no_inodes = format!(
        "mount -o remount,nr_inodes=$(df --output=iused {FOLDER} | tail -n 1 | xargs) {FOLDER}; {full}"
    );
    for (setup, damage, cause) in [
        (plain.clone(), &read_only, "Read-only file system"),
        (contained, &read_only, "Read-only file system"),
        (plain, &no_inodes, "No space left on device"),
    ] {
        let cluster = with_small_folder(setup);
        cluster.start_nodes();
        cluster.admin(damage).ok();
        assert!(check(&cluster).contains(cause), "{}", check(&cluster));
        let resume = || {
            cluster.wait_for(&format!("sinfo -hR -o %E | grep 'gpu_mem: .*{cause}'"));
            cluster.wait_for_empty_queue();
            cluster
                .admin("scontrol update NodeName=n1 State=RESUME")
                .ok();
        };
        assert_eq!(
            cluster.srun_sees("--gres=gpu:1", &["CUDA_VISIBLE_DEVICES"]),
            "0"
        );

        for options in ["-n2", "--pty"] {
            let srun = format!(
                "SHELL=/bin/sh script -qec 'srun {options} --gres=gpu_mem:1G touch ran' /dev/null >&2"
            );
            cluster.user(&srun).refused(cause);
            resume();
        }
        let job = cluster.submit_script("--gres=gpu_mem:1G", "touch ran");
        job.reaches("FAILED");
        job.says(cause);
        resume();
        assert!(!cluster.admin("test -e ran").success);

        cluster
            .admin(&format!("{mend}; mount -o remount,nr_inodes=1000 {FOLDER}"))
            .ok();
        assert!(!check(&cluster).contains(cause));
        cluster.submit("--gres=gpu_mem:1G").finish();
    }
}

#[test]
fn a_job_with_a_private_tmp_reaches_its_ledger() {
    let setup = setup(1)
        .cgroups()
        .with("PrologFlags=contain")
        .with("JobContainerType=job_container/tmpfs");
    let cluster = watched(setup.file(
        "job_container.conf",
        "AutoBasePath=true\nBasePath=/run/cluster/tmp\n",
    ));
    let script = format!(
        "{}\ngpu-client alloc:500 alloc:300 2>/dev/null; findmnt -no FSROOT /tmp | tail -n 1",
        holding("alloc:500")
    );
    let output = cluster
        .submit_script("--gres=gpu_mem:1G", &script)
        .runs()
        .output();
    assert!(output.starts_with("oom\nok\n/cluster/tmp/"), "{output}");
}

//! A share inside real container runtimes and real logins, as an ordinary user.
//! `make test-containers` provides the programs, and the folder that `TEST_TOOLS` names.

mod apptainer;
mod logins;
mod oci;

use test_cluster::driver::cards_named;
use test_cluster::{Cluster, Hosts, Job, ROOT, Setup, Vendor};

/// Two cards of 8 GiB, on which a context takes 100 MiB.
pub fn setup_for(vendor: Vendor) -> Setup {
    vendor.setup(1, 2, 8192, 100).cgroups().spank()
}

pub fn setup() -> Setup {
    setup_for(Vendor::Nvidia)
}

/// With a watchdog, and with a job that fills the first card, so that the next share is on the second.
/// The user gets a home and a shell, and the folder `image` has a small system with `gpu-client`.
pub fn start(setup: Setup) -> Cluster {
    let cluster = setup.prepare();
    cluster.own_etc();
    cluster
        .admin(&format!(
            "set -e; install -d -o bin {ROOT}/home; usermod -d {ROOT}/home -s /bin/bash bin
             # The kernel lets a user mount /proc only where one is mounted with nothing over it.
             mkdir {ROOT}/proc; mount -t proc proc {ROOT}/proc
             mknod -m 666 /dev/fuse c 10 229
             mkdir -p image/{{bin,dev,etc,proc,run,sys,tmp,var/tmp,data}} data; touch data/file
             for program in $(type -P sh env ls gpu-client); do
               cp $program image/bin; ldd $program | grep -o '/[^ ]*' | xargs cp -L --parents -t image
             done
             cp -L --parents /lib/*/libdl.so.2 image
             chown -R bin image"
        ))
        .ok();
    cluster.start_controller();
    cluster.start_nodes();
    cluster.start_watchdog("n1");
    cluster.submit("--gres=gpu_mem:8000").runs();
    cluster
}

/// A job with 1,024 MiB, of which a process outside any container holds 500.
pub fn half_full<'a>(cluster: &'a Cluster, options: &str, script: &str) -> Job<'a, Cluster> {
    let hold = "gpu-client alloc:400 hold >$SLURM_JOB_ID.held & until [ -s $SLURM_JOB_ID.held ]; do sleep 0.05; done";
    let job = cluster.submit_script(
        &format!("--gres=gpu_mem:1G {options}"),
        &format!("{hold}\n{script}"),
    );
    job.runs();
    job
}

/// What to run beside [`half_full`]'s process.
pub const PROBE: &str = "gpu-client alloc:500 alloc:400 sizes uuids";

/// The probe had the job's card, saw the share as its size, and had one limit with the rest of the job.
#[track_caller]
pub fn assert_is_held(output: &str) {
    let is_noise = |line: &&str| line.starts_with("gpu_mem: out of GPU memory");
    let lines: Vec<_> = output.lines().filter(|line| !is_noise(line)).collect();
    let ["oom", "ok", sizes, uuid] = lines[..] else {
        panic!("{output}");
    };
    assert!(sizes.starts_with("24/1024 1024"), "{output}");
    assert_eq!(cards_named(uuid), "1");
}

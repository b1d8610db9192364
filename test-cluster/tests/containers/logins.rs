//! ssh into a job, through sshd and pam_slurm_adopt.

use test_cluster::{Cluster, Hosts, ROOT, Setup};

use crate::{PROBE, assert_is_held, half_full, setup, start};

const SSH: &str = "ssh -q -p 2222 -i /run/cluster/home/key -o StrictHostKeyChecking=no 127.0.0.1";

/// The job that filled the first card is then replaced by root's, so that the user has only one.
fn with_sshd(setup: Setup) -> Cluster {
    let cluster = start(setup.with("PrologFlags=contain"));
    cluster.admin("scancel 1").ok();
    cluster.wait_for_empty_queue();
    cluster
        .admin("sbatch --gres=gpu_mem:8000 --wrap='sleep 600'")
        .ok();
    cluster.wait_for("squeue -h -t running");
    cluster
        .user(&format!(
            "ssh-keygen -q -t ed25519 -N '' -f {ROOT}/home/key"
        ))
        .ok();
    cluster
        .admin(&format!(
            "set -e; mkdir /run/sshd; ssh-keygen -q -t ed25519 -N '' -f {ROOT}/host-key
             printf '%s\\n' 'account required pam_slurm_adopt.so nodename=n1' 'session required pam_permit.so' \
               'auth required pam_permit.so' >/etc/pam.d/sshd"
        ))
        .ok();
    let options = format!(
        "-h {ROOT}/host-key -o ListenAddress=127.0.0.1:2222 -o UsePAM=yes -o StrictModes=no -o AuthorizedKeysFile=key.pub \
         -o \"SetEnv=PATH=$PATH SIMULATED_GPUS=$SIMULATED_GPUS LD_LIBRARY_PATH=$LD_LIBRARY_PATH\""
    );
    cluster.spawn(
        "sshd",
        &format!("/usr/sbin/sshd -D -e -f /dev/null {options}"),
    );
    cluster.wait_with("sshd", "ss -Htl sport = 2222");
    cluster
}

#[test]
fn a_login_gets_the_jobs_card_and_guard_once_the_line_from_check_is_added() {
    for (setup, card) in [(setup(), "1"), (setup().constrain_devices(), "0")] {
        let cluster = with_sshd(setup);
        let fix = "SLURMD_NODENAME=n1 sgpumem check | sed -n 's/.*add the line: //p'";
        cluster
            .admin(&format!("{fix} | grep pam_gpu_mem >>/etc/pam.d/sshd"))
            .ok();
        assert_eq!(cluster.admin(fix).ok(), "");

        let job = half_full(&cluster, "", "");
        assert_is_held(&cluster.user(&format!("{SSH} {PROBE} 2>&1")).ok());
        let variables =
            format!("{SSH} 'echo $CUDA_VISIBLE_DEVICES ${{SLURM_GPU_MEM_ON_NODE-none}}'");
        assert_eq!(cluster.user(&variables).ok(), format!("{card} 1024"));
        job.finish();

        // An allocation with no step yet, and then a job with no share.
        let salloc = format!("salloc -Q --gres=gpu_mem:500 {SSH} gpu-client alloc:402 alloc:400");
        cluster.wait_for("squeue -h -u bin | wc -l | grep -x 0");
        assert_eq!(cluster.user(&salloc).ok(), "oom\nok");
        cluster.wait_for("squeue -h -u bin | wc -l | grep -x 0");
        cluster.submit("").runs();
        assert_eq!(cluster.user(&variables).ok(), "none");
    }
}

#[test]
fn without_that_line_the_sites_preload_holds_a_login() {
    let cluster = with_sshd(setup());
    cluster
        .admin(&format!(
            "echo {ROOT}/lib/slurm-gpu-mem/libgpu_mem_guard.so >/etc/ld.so.preload"
        ))
        .ok();
    half_full(&cluster, "", "");
    assert_is_held(&cluster.user(&format!("{SSH} {PROBE} 2>&1")).ok());
}

#[test]
fn with_neither_a_greedy_login_is_told_on_its_terminal_and_the_job_goes_on() {
    let cluster = with_sshd(setup().constrain_devices());
    let job = half_full(&cluster, "", "");
    let login = cluster.user(&format!("{SSH} -tt gpu-client alloc:900 hold"));
    let reason = "over its limit: it uses 1500 MiB of GPU memory, and its share is 1024 MiB";
    assert!(!login.success && login.stdout.contains(reason), "{login:?}");
    job.says(reason);
    job.finish();
}

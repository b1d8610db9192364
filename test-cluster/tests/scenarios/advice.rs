//! A job's last line, and `sgpumem usage`.

use test_cluster::Hosts;

use crate::enforcement::{holding, setup, watched};

#[test]
fn a_job_is_told_its_peak_once() {
    let cluster = setup(2).start();
    let job = cluster.submit_script(
        "--gres=gpu_mem:4G",
        "srun gpu-client alloc:900 free alloc:100 >/dev/null",
    );
    job.finish();
    let line = "gpu_mem: peak GPU memory use was 1000 MiB of the 4096 MiB requested; --gres=gpu_mem:1100M would do";
    assert!(
        job.output().ends_with(line) && job.output().lines().count() == 1,
        "{}",
        job.output()
    );
    let said = cluster.user("srun -N2 -n4 --gres=gpu_mem:1G true").stderr;
    assert_eq!(
        said.matches("no GPU memory use was measured on n1 in the 1024 MiB requested")
            .count(),
        1,
        "{said}"
    );
    assert!(
        !cluster
            .user("srun --gres=gpu:1 true")
            .stderr
            .contains("gpu_mem")
    );

    cluster.edit(|setup| setup.site("peaknotice=No # a site's choice\r"));
    cluster.reconfigure();
    cluster.wait_for("srun --gres=gpu_mem:1G true 2>&1 | grep -c gpu_mem: | grep -x 0");
}

#[test]
fn usage_shows_running_and_finished_jobs() {
    let cluster = setup(2).site("PeakInAdminComment=yes").start();
    let job = cluster.submit_script(
        "-N2 --gres=gpu_mem:4G",
        &format!("gpu-client alloc:1900 >/dev/null; {}", holding("alloc:400")),
    );
    let (id, rows) = (&job.runs().id, "| tail -n +2 | tr -s ' '");
    let expected = format!("{id} n1 4096 500 2000 gpu_mem:2200M\n{id} n2 4096 ? ? -");
    assert_eq!(
        cluster.user(&format!("sgpumem usage {rows}")).ok(),
        expected
    );
    cluster
        .admin(&format!("scontrol update job={id} AdminComment=site-text"))
        .ok();
    job.finish();
    assert_eq!(
        cluster.user(&format!("sgpumem usage {id} {rows}")).ok(),
        format!("{id} - 4096 - 2000 gpu_mem:2200M")
    );
    cluster
        .admin(&format!(
            "scontrol show job {id} | grep 'AdminComment=site-text gpu_mem_peak=2000'"
        ))
        .ok();
    cluster
        .user("sgpumem usage 999")
        .refused("no share for job 999");
}

#[test]
fn after_a_refusal_the_suggested_share_is_enough() {
    let cluster = setup(1).site("PeakInAdminComment=yes").start();
    let work = "gpu-client alloc:1000 alloc:4500 2>/dev/null";
    let job = cluster.submit_script("--gres=gpu_mem:4G", work);
    let usage = format!(
        "sgpumem usage {} | awk 'END {{ print $(NF-1), $NF }}'",
        job.runs().id
    );
    assert_eq!(cluster.user(&usage).ok(), "1100 gpu_mem:7G");
    job.finish();
    assert_eq!(cluster.user(&usage).ok(), "1100 gpu_mem:7G");
    let advice = "peak GPU memory use was 1100 MiB of the 4096 MiB requested; a request that would have made it \
                  5600 MiB was refused; ask for --gres=gpu_mem:7G or more";
    assert!(job.output().ends_with(advice), "{}", job.output());
    assert_eq!(
        cluster.user(&format!("srun --gres=gpu_mem:7G {work}")).ok(),
        "ok\nok"
    );

    // The tenth to spare would pass these cards of 8 GiB.
    let said = |mib| {
        cluster
            .user(&format!("srun --gres=gpu_mem:4G gpu-client alloc:{mib}"))
            .stderr
    };
    assert!(said(8000).ends_with("--gres=gpu_mem:8G or more"));
    assert!(said(9000).ends_with("--gres=gpu_mem:10G or more, which no card of this node has"));
}

#[test]
fn a_refusal_on_another_node_is_not_advised_away() {
    let cluster = setup(2).start();
    let step = "srun sh -c 'gpu-client alloc:$((100 + SLURM_NODEID * 4900))' >/dev/null";
    let job = cluster.submit_script("-N2 --gres=gpu_mem:4G", step);
    job.finish();
    let output = job.output();
    let from_n2 = "use on n2 was 100 MiB of the 4096 MiB requested; a request that would have made it 5100 MiB \
                   was refused; ask for --gres=gpu_mem:6G or more";
    assert!(output.contains(from_n2), "{output}");
    assert!(
        output.ends_with("use on n1 was 200 MiB of the 4096 MiB requested"),
        "{output}"
    );
}

#[test]
fn with_no_guard_only_the_watchdog_gives_a_figure() {
    let unguarded = || setup(1).site("Guard=no").site("PeakInAdminComment=yes");
    for (cluster, figures, line) in [
        (
            unguarded().start(),
            "? -",
            "no GPU memory use was measured in the 4096 MiB requested",
        ),
        (
            watched(unguarded()),
            "1000 gpu_mem:1100M",
            "--gres=gpu_mem:1100M would do",
        ),
    ] {
        let job = cluster.submit_script("--gres=gpu_mem:4G", &holding("alloc:900"));
        let usage = format!(
            "sgpumem usage {} | awk 'END {{ print $(NF-1), $NF }}' | grep -Fx '{figures}'",
            job.runs().id
        );
        cluster.wait_for(&usage);
        job.finish();
        cluster.user(&usage).ok();
        assert!(job.output().ends_with(line), "{}", job.output());
    }
}

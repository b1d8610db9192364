//! What a site gives a job that does not say: a share, CPUs and host memory. And the least that it gives.

use test_cluster::{Hosts, Setup};

#[test]
fn a_default_and_a_least_share_hold_for_the_site_or_a_partition() {
    let cluster = Setup::equal(1, 2, 8192)
        .node("n1", "Gres=gpu:2,gpu_mem:16384,scratch:10")
        .node("n2", "")
        .gres_conf("NodeName=n1 Name=gpu File=/dev/nvidia[0-1]")
        .with("GresTypes=gpu,gpu_mem,scratch")
        .line("PartitionName=cpu Nodes=n2")
        .line("PartitionName=large Nodes=n1")
        .line("PartitionName=free Nodes=n1")
        .site("defaultshare=1g  LeastShare=500M # for all\r")
        .site("PartitionName=large LeastShare=4G\nPartitionName=free DefaultShare=none LeastShare=none")
        .start();
    for (options, expected) in [
        ("", "1024"),
        ("--gres=gpu_mem", "1024"),
        ("--gres=gpu:1,gpu_mem", "1024"),
        ("--gres=scratch:1", "1024"),
        ("--gres=gpu_mem:500", "500"),
        ("--gres=gpu:1", "unset"),
        ("--gres=gpu:0", "unset"),
        ("--exclusive", "unset"),
        ("-p cpu", "unset"),
        ("-p large", "4096"),
        ("-p large --gres=gpu_mem", "4096"),
        ("-p free", "unset"),
        ("-p free --gres=gpu_mem:100", "100"),
    ] {
        assert_eq!(
            cluster.srun_sees(options, &["SLURM_GPU_MEM_ON_NODE"]),
            expected,
            "{options}"
        );
    }
    for (options, words) in [
        ("--gres=gpu_mem:499", "ask for gpu_mem:500M or more"),
        (
            "-p all,large --gres=gpu_mem:1G",
            "ask for gpu_mem:4096M or more",
        ),
        ("-p free --gres=gpu_mem", "has no size"),
    ] {
        cluster
            .user(&format!("sbatch {options} --wrap=true"))
            .refused(words);
    }
    // A step may be smaller, and an update may not.
    let job = cluster.submit_script("", "srun --gres=gpu_mem:100 printenv SLURM_GPU_MEM_ON_NODE");
    assert_eq!(job.runs().output(), "100");
    let held = cluster.submit("--hold");
    cluster
        .user(&format!("scontrol update job={} Partition=large", held.id))
        .refused("");
    assert_eq!(held.field("%P"), "all");
}

#[test]
fn defaults_for_each_gpu_come_in_proportion_to_the_share() {
    let cluster = Setup::equal(1, 2, 4000)
        .with("SelectTypeParameters=CR_Core_Memory")
        .with("DefCpuPerGPU=8")
        .with("DefMemPerGPU=500")
        .line("PartitionName=lean Nodes=n1 DefMemPerGPU=100")
        .start();
    let mut cases = vec![
        ("--gres=gpu_mem:25%", "2 125M"),
        ("--gres=gpu_mem:100", "1 12M"),
        ("--gres=gpu_mem:4000", "8 500M"),
        ("--gres=gpu_mem:50% -p lean", "4 50M"),
        ("--gres=gpu_mem:50% -n2", "4 250M"),
        ("--gres=gpu_mem:50% -c1", "1 250M"),
        ("--gres=gpu_mem:50% --cpus-per-gpu=1", "1 250M"),
        ("--gres=gpu_mem:50% --mem=70", "4 70M"),
        ("--gres=gpu_mem:50% --mem-per-gpu=70", "4 70M"),
    ];
    if crate::has_several_cards() {
        cases.push(("--gres=gpu:2,gpu_mem:25%", "4 250M"));
        cases.push(("-n2 --gpus-per-task=1 --gres=gpu_mem:25%", "4 63M"));
    }
    for (options, expected) in cases {
        let seen = cluster.user(&format!(
            "srun {options} sh -c 'squeue -h -j $SLURM_JOB_ID -o \"%C %m\"' | uniq"
        ));
        assert_eq!(seen.ok(), expected, "{options}");
    }
    cluster.wait_for_empty_queue();
    for job in &[(); 8].map(|()| cluster.submit("--gres=gpu_mem:25%")) {
        job.runs();
    }
}

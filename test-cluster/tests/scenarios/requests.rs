//! Requests as people type them, from every source.

use test_cluster::{Hosts, Setup, skipped, slurm_is_at_least};

use crate::CARD_AND_SHARE;

const GOOD: &[(&str, u64)] = &[
    ("--gres=gpu_mem:250", 250),
    ("--gres=gpu_mem:8G", 8192),
    ("--gres=gpu_mem:8g", 8192),
    ("--gres=gpu_mem:8GB", 8192),
    ("--gres=gpu_mem:8GiB", 8192),
    ("--gres=gpu_mem:8192M", 8192),
    ("--gres=gpu_mem:1.5G", 1536),
    ("--gres=gpu_mem:23872m", 23872),
    ("--gres=gpu:1,gpu_mem:20g", 20480),
    ("--gres=gpu_mem:250,gpu", 250),
    ("--gres='GPU:1, Gpu_Mem: 4 gb'", 4096),
    ("-G 1 --gres=gpu_mem:250", 250),
    ("--gpus-per-node=1 --gres=gpu_mem:250", 250),
];

const BAD: &[(&str, &str)] = &[
    ("--gres=gpu:1025,gpu_mem:8G", "no node can have"),
    ("-N2 -G 3 --gres=gpu_mem:8G", "does not divide"),
    ("--gres=gpu_mem:100,gpu_mem:200", "more than once"),
    ("--gres=gpu_mem:a:100,gpu_mem:b:200", "more than once"),
    ("--gres=gpu_mem:20", "did you mean 20G?"),
    ("--gres=gpu_mem:0", "below the smallest share"),
    ("--gres=gpu_mem", "has no size"),
    ("--gres=gpu_mem:-5", "negative"),
    ("--gres=gpu_mem:8X", "unknown unit"),
    ("--gres=gpu_mem:4294967546", "larger than any GPU"),
    (
        "--gres=gpu_mem:99999999999999999999999T",
        "larger than any GPU",
    ),
    ("--gres=gpu_mem:h100:8G", "no GPU of type \"h100\""),
    ("--gres=gpu_mem:25G", "the largest has 24576 MiB"),
    ("--gres=gpu_mem:%s%n:1G", "\"%s%n\""),
    (
        "--gpus-per-socket=1 --sockets-per-node=1 --gres=gpu_mem:250",
        "for each socket",
    ),
];

fn setup() -> Setup {
    Setup::equal(1, 2, 24576)
}

#[test]
fn srun_takes_every_spelling() {
    let cluster = setup().start();
    for (options, mib) in GOOD {
        assert_eq!(
            cluster.srun_sees(options, CARD_AND_SHARE),
            format!("0 {mib}"),
            "{options}"
        );
    }
}

#[test]
fn sbatch_lines_take_every_spelling_with_or_without_the_cli_filter() {
    for filter in ["gpu_mem", ""] {
        let cluster = setup().with(&format!("CliFilterPlugins={filter}")).start();
        for (options, mib) in GOOD {
            // Without our filter, Slurm's own client stops these two.
            if filter.is_empty() && (options.contains("Gpu_Mem") || options.contains("per-node")) {
                continue;
            }
            let job = cluster.submit_script("", &format!("#SBATCH {options}"));
            assert_eq!(
                job.variable("SLURM_GPU_MEM_ON_NODE"),
                Some(mib.to_string()),
                "{options}"
            );
            job.cancel();
        }
        assert_eq!(
            cluster.srun_sees("--gres=gpu_mem:250", CARD_AND_SHARE),
            "0 250"
        );
    }
}

#[test]
fn environment_variables_are_requests_too() {
    let cluster = setup().start();
    let show = "printenv SLURM_GPU_MEM_ON_NODE";
    for command in [
        format!("SLURM_GRES=gpu:1,gpu_mem:2G srun {show}"),
        format!("SLURM_GPUS=1 srun --gres=gpu_mem:2G {show}"),
        format!("SALLOC_GRES=gpu_mem:2G SALLOC_GPUS=1 salloc srun {show}"),
        format!(
            "SBATCH_GRES=gpu_mem:2G SBATCH_GPUS=1 sbatch -Q -W -o out --wrap='srun {show}' && cat out"
        ),
    ] {
        assert_eq!(cluster.user(&command).ok(), "2048", "{command}");
    }
}

#[test]
fn bad_requests_are_told_why_with_or_without_the_cli_filter() {
    for filter in ["gpu_mem", ""] {
        let cluster = setup().with(&format!("CliFilterPlugins={filter}")).start();
        for (options, words) in BAD {
            cluster.user(&format!("srun {options} true")).refused(words);
            cluster
                .user(&format!("sbatch {options} --wrap=true"))
                .refused(words);
        }
        assert_eq!(cluster.admin("squeue -h").ok(), "");
    }
}

#[test]
fn scontrol_update_takes_the_same_requests() {
    let cluster = setup().start();
    for (gres, mib) in [("gpu_mem:8G", "8192"), ("gpu:1,gpu_mem:1.5g", "1536")] {
        let job = cluster.submit("--hold --gres=gpu_mem:250");
        let update =
            |gres: &str| cluster.user(&format!("scontrol update job={} Gres={gres}", job.id));
        for (bad, words) in [
            ("gpu_mem:25G", "the largest has 24576"),
            ("gpu_mem:20", "did you mean 20G?"),
        ] {
            let logged = || cluster.log("slurmctld").matches(words).count();
            let before = logged();
            // 22.05 has no way to pass a message back from an update.
            update(bad).refused(if slurm_is_at_least("23.02") {
                words
            } else {
                "Invalid generic resource"
            });
            assert_eq!(logged(), before + 1);
        }
        update(gres).ok();
        cluster.user(&format!("scontrol release {}", job.id)).ok();
        assert_eq!(job.variable("SLURM_GPU_MEM_ON_NODE").unwrap(), mib);
    }
}

fn small_and_large_nodes() -> Setup {
    Setup::empty()
        .node("n1", "Gres=gpu:2,gpu_mem:8192")
        .node("n2", "Gres=gpu:2,gpu_mem:32768")
        .gres_conf("Name=gpu File=/dev/nvidia[0-1]")
}

#[test]
fn the_largest_card_is_that_of_the_partition() {
    let cluster = small_and_large_nodes()
        .line("PartitionName=small Nodes=n1")
        .start();
    cluster
        .user("srun -p small --gres=gpu_mem:8G true")
        .refused("\"small\" holds; the largest has 4096 MiB");
    assert_eq!(
        cluster.srun_sees("-p small,all --gres=gpu_mem:8G", &["SLURMD_NODENAME"]),
        "n2"
    );
    cluster
        .user("srun -p missing --gres=gpu_mem:8G true")
        .refused("Invalid partition");
}

#[test]
fn a_job_for_a_node_that_has_not_registered_waits_for_it() {
    let cluster = Setup::equal(1, 2, 1000).start_controller();
    let job = cluster.submit("--gres=gpu_mem:1000");
    cluster
        .user("sbatch --gres=gpu_mem:2001 --wrap=true")
        .refused("more than any one GPU");
    cluster.start_nodes();
    assert_eq!(job.card(), "0");
}

#[test]
fn exclusive_gets_a_whole_node_whose_cards_are_large_enough() {
    let cluster = small_and_large_nodes()
        .line("PartitionName=whole Nodes=ALL OverSubscribe=EXCLUSIVE")
        .start();
    let place = &["SLURMD_NODENAME", "CUDA_VISIBLE_DEVICES"];
    assert_eq!(
        cluster.srun_sees("--exclusive --gres=gpu_mem:8G", place),
        "n2 0,1"
    );
    cluster
        .user("srun --exclusive --gres=gpu_mem:17G true")
        .refused("the largest has 16384 MiB");
    for options in ["--exclusive", "-p whole"] {
        let job = cluster.submit_script(
            &format!("{options} --gres=gpu_mem:8G"),
            "srun --gres=gpu_mem:8G echo stepped",
        );
        assert_eq!(
            (job.card(), job.field("%N"), job.output()),
            ("0,1".into(), "n2".into(), "stepped".into())
        );
        cluster.submit("-w n2 --gres=gpu_mem:100").waits().cancel();
        job.finish();
    }
    cluster
        .user("srun -p whole --gres=gpu_mem:8G true")
        .refused("ask for --gres=gpu:1");
}

#[test]
fn tres_per_task_gives_each_task_its_size_and_frees_it_all() {
    let cluster = Setup::equal(1, 2, 4096).start();
    let options = "-n2 --tres-per-task=gres/gpu_mem:2G";
    if !slurm_is_at_least("23.11") {
        skipped("a share with --tres-per-task needs 23.11");
        let words = if slurm_is_at_least("23.02") {
            "--gres=gpu_mem:SIZE"
        } else {
            "unrecognized option"
        };
        return cluster.user(&format!("srun {options} true")).refused(words);
    }
    assert_eq!(cluster.srun_sees(options, CARD_AND_SHARE), "0 4096\n0 4096");
    let job = cluster.submit_script(
        "-n3 --tres-per-task=gres/gpu_mem=1G",
        "srun printenv CUDA_VISIBLE_DEVICES",
    );
    assert_eq!(job.runs().output(), "0\n0\n0");
    assert_eq!(
        cluster.srun_sees("-n1 --tres-per-task=gres/gpu_mem:2G", CARD_AND_SHARE),
        "1 2048"
    );
    job.finish();
    for job in &[(); 2].map(|()| cluster.submit("--gres=gpu_mem:4G")) {
        job.runs();
    }
}

//! Each GPU option of srun, sbatch and salloc beside a share: typed and as a variable, for jobs and for
//! steps. It works, or we say what to type instead.

use test_cluster::{Cluster, Hosts, ROOT, Setup, slurm_is_at_least};

use Outcome::{Refused, Runs, RunsFrom23_11};

#[derive(Clone, Copy)]
enum Outcome {
    /// What [`PROBE`] prints, after the number of tasks that print it.
    Runs(&'static str),
    /// Older releases refuse it.
    RunsFrom23_11(&'static str),
    Refused(&'static str),
}

/// A task's cards and MiB on each, and its job's CPUs and memory for each node or CPU.
const PROBE: &str = r#"#!/bin/bash
IFS=, read -ra cards <<<"$CUDA_VISIBLE_DEVICES"
echo "${#cards[@]}x$SLURM_GPU_MEM_PER_GPU" "${1-$(squeue -h -j "$SLURM_JOB_ID" -o '%Ccpu %m')}""#;

/// Each beside `--gres=gpu_mem:500`, unless it has a `gpu_mem` of its own. A CPU brings 10M by default.
const OF_JOBS: &[(&str, Outcome)] = &[
    ("--gpus=1", Runs("1: 1x500 1cpu 10M")),
    ("-N2 --gpus=2", Runs("2: 1x500 2cpu 10M")),
    ("--gpus=a100:2", RunsFrom23_11("1: 2x500 1cpu 10M")),
    ("-N2 --gpus=3", Refused("does not divide")),
    ("--gpus-per-node=1", Runs("1: 1x500 1cpu 10M")),
    ("--gpus-per-node=2", RunsFrom23_11("1: 2x500 1cpu 10M")),
    ("-n4 --gpus-per-task=1", RunsFrom23_11("4: 1x500 4cpu 10M")),
    ("--gpus-per-socket=1", Refused("ask for them for each node")),
    ("--cpus-per-gpu=3", Runs("1: 1x500 3cpu 10M")),
    ("-N2 --gpus=2 --cpus-per-gpu=3", Runs("2: 1x500 6cpu 10M")),
    (
        "--gpus=2 --cpus-per-gpu=3",
        RunsFrom23_11("1: 2x500 6cpu 10M"),
    ),
    (
        "-n2 --gpus-per-task=1 --cpus-per-gpu=3",
        RunsFrom23_11("2: 1x500 6cpu 10M"),
    ),
    ("-n2 --cpus-per-gpu=4", Runs("2: 1x500 4cpu 10M")),
    (
        "--ntasks-per-gpu=2 --cpus-per-gpu=6",
        Runs("2: 1x500 6cpu 10M"),
    ),
    ("--cpus-per-gpu=70000", Refused("lower --cpus-per-gpu")),
    ("--mem-per-gpu=30", Runs("1: 1x500 1cpu 30M")),
    (
        "--gpus=2 --mem-per-gpu=1G",
        RunsFrom23_11("1: 2x500 1cpu 2G"),
    ),
    (
        "-n2 --gpus-per-task=2 --mem-per-gpu=30",
        RunsFrom23_11("2: 2x500 2cpu 60M"),
    ),
    ("--ntasks-per-gpu=2", Runs("2: 1x500 2cpu 10M")),
    (
        "--gpus=2 --ntasks-per-gpu=2",
        RunsFrom23_11("4: 1x500 4cpu 10M"),
    ),
    ("-n4 --ntasks-per-gpu=2", RunsFrom23_11("4: 1x500 4cpu 10M")),
    (
        "-N1 -n3 --gpus=1 --ntasks-per-gpu=2",
        Refused("ask for fewer with -n"),
    ),
    ("--gpu-bind=closest", Runs("1: 1x500 1cpu 10M")),
    (
        "-n2 --gpus=2 --gpu-bind=single:1",
        RunsFrom23_11("2: 1x500 2cpu 10M"),
    ),
    ("--gpu-freq=high", Refused("leave it out")),
    (
        "-n1 --gres-flags=enforce-binding",
        Runs("1: 1x500 1cpu 10M"),
    ),
    ("--gres-flags=disable-binding", Runs("1: 1x500 1cpu 10M")),
    ("--gres=gpu_mem:25%", Runs("1: 1x1000 1cpu 10M")),
    (
        "--gres=gpu:2,gpu_mem:a100:12.5%",
        RunsFrom23_11("1: 2x500 1cpu 10M"),
    ),
    ("--gres=gpu_mem:101%", Refused("at most 100%")),
    ("--gres=gpu_mem:1%", Refused("below the smallest share")),
    ("--gres=gpu-mem:20g", Refused("did you mean gpu_mem:20g?")),
    (
        "--gres=gpu:1,gpumem:20g",
        Refused("did you mean gpu_mem:20g?"),
    ),
];

/// Older releases do not have these.
const OF_JOBS_FROM_23_11: &[(&str, Outcome)] = &[
    (
        "-n2 --tres-per-task=gres/gpu=1,gres/gpu_mem=25%",
        Runs("2: 1x1000 2cpu 10M"),
    ),
    // A card has the sum of its node's tasks, so this says that they are on one.
    (
        "-N1 -n2 --tres-per-task=gres/gpu_mem=500 --cpus-per-gpu=4",
        Runs("2: 1x1000 4cpu 10M"),
    ),
    (
        "-n2 --gpus=2 --tres-bind=gres/gpu:per_task:1",
        Runs("2: 1x500 2cpu 10M"),
    ),
];

/// In a job with 1,000 MiB on one card, 4 CPUs and 400M.
const OF_STEPS_ON_ONE_CARD: &[(&str, Outcome)] = &[
    ("-n1", Runs("1: 1x1000")),
    ("--gres=gpu:1", Runs("1: 1x1000")),
    ("--gpus=1", Runs("1: 1x1000")),
    ("--gpus-per-node=1", Runs("1: 1x1000")),
    ("-n1 --gpus-per-task=1", Runs("1: 1x1000")),
    ("--gpus=2", Refused("its job has a share of 1 on each node")),
    ("--gpus-per-socket=1", Refused("ask for them for each node")),
    ("--gres=gpu_mem", Runs("1: 1x1000")),
    ("--gres=gpu_mem:300", Runs("1: 1x300")),
    ("--gres=gpu_mem:10%", Runs("1: 1x400")),
    ("--gres=gpu_mem:1001", Refused("its job has 1000 MiB")),
    ("--gres=gpumem:300", Refused("did you mean gpu_mem:300?")),
    ("--cpus-per-gpu=2", Runs("1: 1x1000")),
    (
        "--gpus=1 --cpus-per-gpu=4 --mem-per-gpu=400",
        Runs("1: 1x1000"),
    ),
    ("--ntasks-per-gpu=2", Runs("2: 1x1000")),
    ("--gpu-bind=closest", Runs("1: 1x1000")),
    ("--accel-bind=g", Runs("1: 1x1000")),
    ("--gpu-freq=high", Refused("leave it out")),
];

/// In a job with 1,000 MiB on each of two cards, 4 CPUs and 400M.
const OF_STEPS_ON_TWO_CARDS: &[(&str, Outcome)] = &[
    ("-n1", Runs("1: 2x1000")),
    ("--gres=gpu:1", Runs("1: 1x1000")),
    ("--gres=gpu_mem:300", Runs("1: 1x300")),
    ("--gpus=2 --gres=gpu_mem:300", Runs("1: 2x300")),
    (
        "-n2 --gpus-per-task=1 --cpus-per-gpu=2 --mem-per-gpu=200",
        Runs("2: 1x1000"),
    ),
    (
        "-n3 --gpus-per-task=1",
        Refused("3 GPUs in all, and its job has a share of 2"),
    ),
    ("--ntasks-per-gpu=2", Runs("4: 1x1000")),
    (
        "--gpus-per-node=3",
        Refused("its job has a share of 2 on each node"),
    ),
];

fn start() -> Cluster {
    let line = "RealMemory=64000 Gres=gpu:a100:8,gpu_mem:a100:32000";
    Setup::empty()
        .node("n1", line)
        .node("n2", line)
        .gres_conf("Name=gpu Type=a100 File=/dev/nvidia[0-7]\nName=gpu_mem Type=a100 Count=32000")
        .with("SelectTypeParameters=CR_Core_Memory")
        .with("DefMemPerCPU=10")
        .file("probe", PROBE)
        .start()
}

/// The command with these options typed, and again with variables for those that have one.
fn in_both_forms(command: &str, options: &str) -> [String; 2] {
    let prefix = command.to_uppercase().replace("SRUN", "SLURM");
    let (mut variables, mut typed) = (String::new(), String::new());
    for option in options.split(' ') {
        let only_of_srun = ["--ntasks-per-gpu", "--accel-bind"];
        match option.split_once('=') {
            Some((name, value)) if command == "srun" || !only_of_srun.contains(&name) => {
                let name = name[2..].to_uppercase().replace('-', "_");
                variables += &format!("{prefix}_{name}={value} ");
            }
            _ => typed += &format!(" {option}"),
        }
    }
    [
        format!("{command} {options}"),
        format!("{variables}{command}{typed}"),
    ]
}

/// Runs the commands together or in turn, inside `wrapper`, and compares what each leaves in its file.
fn verify(cluster: &Cluster, wrapper: &str, separator: &str, cases: &[(String, Outcome)]) {
    let lines = (0..).zip(cases).map(|(at, (command, _))| {
        format!("{{ export OUT=case.{at}; {command} >>$OUT 2>$OUT.errors; }} {separator}\n")
    });
    let script: String = lines.collect();
    cluster
        .user(&format!(
            "rm -f case.*; cat >cases <<'END'\n{script}wait\nEND\n{wrapper} bash cases"
        ))
        .ok();
    cluster.wait_for_empty_queue();
    let printed = cluster.user(&format!(
        "for at in {{0..{}}}; do echo $(sort case.$at | uniq -c | sed 's/[0-9]\\+/&:/') '|' $(cat case.$at.errors); done",
        cases.len() - 1
    ));
    let (printed, mut faults) = (printed.ok(), Vec::new());
    assert_eq!(printed.lines().count(), cases.len());
    for ((command, outcome), line) in cases.iter().zip(printed.lines()) {
        let (output, errors) = line.split_once('|').unwrap();
        let is_refused =
            |words| output.is_empty() && errors.contains("gpu_mem: ") && errors.contains(words);
        let is_right = match *outcome {
            RunsFrom23_11(_) if !slurm_is_at_least("23.11") => is_refused("needs Slurm 23.11"),
            Runs(expected) | RunsFrom23_11(expected) => {
                output.trim() == expected && !errors.contains("error")
            }
            Refused(words) => is_refused(words),
        };
        if !is_right {
            faults.push(format!("{command}\n    {line}"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn verify_jobs(command: &str, rest: &str) {
    let newer = OF_JOBS_FROM_23_11
        .iter()
        .filter(|_| slurm_is_at_least("23.11"));
    let mut cases = Vec::new();
    for &(options, outcome) in OF_JOBS.iter().chain(newer) {
        let share = if options.contains("mem:") || options.contains("gpu_mem=") {
            ""
        } else {
            " --gres=gpu_mem:500"
        };
        for form in in_both_forms(command, &format!("{options}{share}")) {
            cases.push((format!("{form} {rest}"), outcome));
        }
    }
    verify(&start(), "", "&", &cases);
}

#[test]
fn of_srun() {
    verify_jobs("srun", &format!("{ROOT}/probe"));
}

#[test]
fn of_sbatch() {
    verify_jobs("sbatch", &format!("-Q -o $OUT --wrap='srun {ROOT}/probe'"));
}

#[test]
fn of_salloc() {
    verify_jobs("salloc", &format!("srun {ROOT}/probe"));
}

#[test]
fn of_steps() {
    let cluster = start();
    let mut jobs = vec![(
        "--gpus=1 --cpus-per-gpu=4 --mem-per-gpu=400",
        OF_STEPS_ON_ONE_CARD,
    )];
    if crate::has_several_cards() {
        jobs.push((
            "--gpus-per-node=2 --cpus-per-gpu=2 --mem-per-gpu=200",
            OF_STEPS_ON_TWO_CARDS,
        ));
    }
    for (of_job, rows) in jobs {
        let forms = |&(options, outcome)| {
            in_both_forms("srun", options).map(|form| (format!("{form} {ROOT}/probe ''"), outcome))
        };
        let cases: Vec<_> = rows.iter().flat_map(forms).collect();
        verify(
            &cluster,
            &format!("salloc {of_job} --gres=gpu_mem:1000"),
            ";",
            &cases,
        );
    }
    cluster
        .user("salloc srun --gres=gpu_mem:300 true")
        .refused("its job has no GPU");
}

#[test]
fn tasks_are_not_spread_over_nodes_that_lack_the_cpus_for_a_gpu() {
    let cluster = Setup::equal(2, 1, 4000).with("DefCpuPerGPU=16").start();
    let two_left = ["n1", "n2"].map(|node| cluster.submit(&format!("-w {node} -c30")));
    for job in &two_left {
        job.runs();
    }
    let jobs = ["--cpus-per-gpu=4", ""]
        .map(|option| cluster.submit(&format!("-n2 --gres=gpu_mem:25% {option}")));
    for job in &jobs {
        job.waits();
    }
    two_left[0].finish();
    for job in &jobs {
        assert_eq!(job.runs().field("%N %C"), "n1 4");
    }
}

#[test]
fn a_script_reads_the_options_in_slurms_variables_and_passes_none_on() {
    let cluster = start();
    let show = "echo $SLURM_GPUS,$SLURM_CPUS_PER_GPU,$SLURM_MEM_PER_GPU,$SLURM_CPUS_ON_NODE,$SLURM_MEM_PER_NODE";
    let job = cluster.submit_script(
        "--gpus=1 --cpus-per-gpu=4 --mem-per-gpu=1G --gres=gpu_mem:1000",
        &format!(
            "{show}; srun --cpus-per-gpu=2 --mem-per-gpu=300 sh -c 'scontrol show step $SLURM_JOB_ID.0 | grep -Eo \"(cpu|,mem)=[0-9]+M?\" | xargs'
             sbatch -Q -o inner --wrap='echo [$SLURM_GPUS$SLURM_CPUS_PER_GPU$SLURM_MEM_PER_GPU]'"
        ),
    );
    assert_eq!(job.runs().output(), "1,4,1024,4,1024\ncpu=2 ,mem=300M");
    assert_eq!(cluster.wait_for("cat inner"), "[]");
    let from_outside = format!(
        "srun --jobid={} --gpus=1 --cpus-per-gpu=1 {ROOT}/probe ''",
        job.id
    );
    assert_eq!(cluster.user(&from_outside).ok(), "1x1000");

    // What is typed overrules a variable.
    let typed = format!("SLURM_MEM_PER_GPU=30 srun --mem=70 --gres=gpu_mem:500 {ROOT}/probe");
    assert_eq!(cluster.user(&typed).ok(), "1x500 1cpu 70M");
    cluster
        .user("srun --mem=70 --mem-per-gpu=30 --gres=gpu_mem:500 true")
        .refused("exclude each other");
}

#[test]
fn the_controller_takes_the_options_for_each_gpu_too() {
    let cluster = start();
    let whole = cluster.submit("--hold --gpus=1 --mem-per-gpu=30");
    cluster
        .user(&format!(
            "scontrol update job={} Gres=gpu_mem:25%",
            whole.id
        ))
        .refused("");
    assert!(cluster.log("slurmctld").contains("again"));
    let updated = cluster.submit("--hold --gpus=1");
    if !slurm_is_at_least("23.02.6") {
        cluster
            .user(&format!(
                "scontrol update job={} Gres=gpu_mem:25%",
                updated.id
            ))
            .refused("");
        assert!(
            cluster
                .log("slurmctld")
                .contains("keeps a job's earlier GRES")
        );
    }
    let updated = if slurm_is_at_least("23.02.6") {
        updated
    } else {
        cluster.submit("--hold --gres=gpu_mem:100")
    };
    cluster
        .user(&format!(
            "scontrol update job={0} Gres=gpu_mem:25% CpusPerTres=gres:gpu:3 MemPerTres=gres:gpu:30 && scontrol release {0}",
            updated.id
        ))
        .ok();
    let unfiltered = |options: &str| {
        cluster.user(&format!(
            "sed /CliFilter/d $SLURM_CONF >bare.conf
             SLURM_CONF=$PWD/bare.conf sbatch --parsable --gres=gpu:1,gpu_mem:1000 --cpus-per-gpu=3 --mem-per-gpu=30 {options} --wrap='sleep 600'"
        )).ok()
    };
    for (id, cpus) in [
        (updated.runs().id.clone(), 3),
        (unfiltered(""), 3),
        (unfiltered("--mincpus=5"), 5),
    ] {
        let seen = cluster.wait_for(&format!("squeue -h -t running -j {id} -o '%C %m %b'"));
        assert!(
            seen.starts_with(&format!("{cpus} 30M gres")) && seen.ends_with("gpu_mem:1000"),
            "{seen}"
        );
    }
}

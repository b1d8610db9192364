//! A share of several cards: so much on each of them.

use test_cluster::driver::{cards_named, machine, sliced_card};
use test_cluster::{Hosts, ROOT, Setup, slurm_is_at_least, slurm_lacks_hwloc};

use crate::enforcement::{holding, loses_a_process, setup as with_driver, watched};
use crate::{cards, has_several_cards, used_on};

const CARDS_AND_SIZES: &[&str] = &[
    "CUDA_VISIBLE_DEVICES",
    "SLURM_GPU_MEM_PER_GPU",
    "SLURM_GPU_MEM_ON_NODE",
];

#[test]
fn older_slurm_refuses_them_and_names_the_version() {
    let cluster = Setup::equal(1, 2, 1000).start();
    for filter in ["CliFilterPlugins=gpu_mem", "CliFilterPlugins="] {
        cluster.edit(|setup| setup.with(filter));
        for options in [
            "--gres=gpu:2,gpu_mem:600",
            "-n2 --gpus-per-task=1 --gres=gpu_mem:300",
        ] {
            let ran = cluster.user(&format!("sbatch {options} --wrap=true"));
            if slurm_is_at_least("23.11") {
                ran.ok();
            } else {
                ran.refused("needs Slurm 23.11 or later, and this is 2");
            }
        }
    }
}

#[test]
fn they_pack_on_distinct_cards_and_outlast_a_restart() {
    if !has_several_cards() {
        return;
    }
    let cluster = Setup::equal(1, 4, 1000).start();
    let jobs = [
        "gpu:2,gpu_mem:600",
        "gpu:2,gpu_mem:600",
        "gpu:4,gpu_mem:400",
    ]
    .map(|gres| cluster.submit(&format!("--gres={gres}")));
    assert_eq!(cards(&jobs), ["0,1", "0,1,2,3", "2,3"]);
    let in_first = format!("--jobid={} --overlap", jobs[0].id);
    assert_eq!(
        cluster.srun_sees(&in_first, CARDS_AND_SIZES),
        "0,1 600 1200"
    );
    let full = "gpu_mem:(null):4000(1000/1000,1000/1000,1000/1000,1000/1000)";
    assert_eq!(used_on(&cluster, "n1"), full);
    let before = cluster.submit("--gres=gpu:2,gpu_mem:500");
    let reason = cluster
        .user(&format!("sgpumem check --job {}", before.waits().id))
        .ok();
    assert!(
        reason.contains("asks for 500 MiB on each of 2 GPUs of a node"),
        "{reason}"
    );
    assert!(
        reason.contains("The most GPUs with 500 MiB free on one node is 0"),
        "{reason}"
    );
    for (gres, words) in [
        (
            "gpu:5,gpu_mem:100",
            "has 5 GPUs that hold 100 MiB each; the most is 4",
        ),
        ("gpu:2,gpu_mem:1500", "the largest has 1000 MiB"),
        ("gpu_mem:300,gpu_mem:600", "given more than once"),
    ] {
        cluster
            .user(&format!("sbatch --gres={gres} --wrap=true"))
            .refused(words);
    }

    // The new controller takes a job before it has heard from the node.
    cluster.stop("n1");
    cluster.restart_controller();
    let after = cluster.submit("--gres=gpu:2,gpu_mem:600");
    cluster.start_nodes();
    cluster.wait_for_scheduler();
    before.waits();
    after.waits();
    assert_eq!(used_on(&cluster, "n1"), full);
    jobs[1].finish();
    assert_eq!(before.card(), "2,3");
    assert_eq!(before.variable("SLURM_GPU_MEM_PER_GPU").unwrap(), "500");
    jobs[0].finish();
    assert_eq!(after.card(), "0,1");
    let rows = cluster
        .user("sgpumem status | awk '$1 == \"n1\" { print $6 }' | xargs")
        .ok();
    assert_eq!(rows, "1000 1000 900 900");

    cluster
        .admin(&format!("scontrol requeuehold {}", after.id))
        .ok();
    before.finish();
    jobs[2].finish();
    assert_eq!(cluster.submit("--gres=gpu:4").card(), "0,1,2,3");
}

#[test]
fn every_way_to_ask_for_them() {
    if !has_several_cards() {
        return;
    }
    let cluster = Setup::equal(2, 3, 1000).start();
    // Each node's first card has no room.
    cluster.submit("-N2 --gres=gpu_mem:900").runs();
    let one_each = "1 600 1200\n1 600 1200\n2 600 1200\n2 600 1200";
    for (options, expected) in [
        ("--gres=gpu:2,gpu_mem:600", "1,2 600 1200"),
        ("--gpus-per-node=2 --gres=gpu_mem:0.5G", "1,2 512 1024"),
        ("--gpus=2 --gres=gpu_mem:600", "1,2 600 1200"),
        ("-N2 --gpus=2 --gres=gpu_mem:600", "1 600 600\n1 600 600"),
        (
            "-N2 --gpus=4 --gres=gpu_mem:600",
            "1,2 600 1200\n1,2 600 1200",
        ),
        ("-n4 --gpus-per-task=1 --gres=gpu_mem:600", one_each),
        ("-n4 --tres-per-task=gres/gpu=1,gres/gpu_mem=600", one_each),
        // One card could hold both.
        (
            "-N1 -n2 --gpus-per-task=1 --gres=gpu_mem:300",
            "1 300 600\n2 300 600",
        ),
        (
            "-n3 --gpus-per-task=1 --gres=gpu_mem:600",
            "1 600 1200\n1 600 600\n2 600 1200",
        ),
        (
            "-n2 --gpus-per-task=2 --gres=gpu_mem:600",
            "1,2 600 1200\n1,2 600 1200",
        ),
        (
            "-N1 -n2 --gpus-per-node=2 --gpus-per-task=1 --gres=gpu_mem:600",
            "1 600 1200\n2 600 1200",
        ),
    ] {
        assert_eq!(
            cluster.srun_sees(options, CARDS_AND_SIZES),
            expected,
            "{options}"
        );
        let show =
            "sh -c 'echo $CUDA_VISIBLE_DEVICES $SLURM_GPU_MEM_PER_GPU $SLURM_GPU_MEM_ON_NODE'";
        let job = cluster.submit_script(options, &format!("srun {show} | sort"));
        assert_eq!(job.runs().output(), expected, "sbatch {options}");
        job.finish();
    }
    cluster
        .user("srun -N2 --gpus=3 --gres=gpu_mem:600 true")
        .refused("--gpus=3 does not divide");

    let held = cluster.submit("--hold --gres=gpu_mem:300");
    let id = &held.id;
    cluster
        .user(&format!(
            "scontrol update job={id} Gres=gpu:3,gpu_mem:100 && scontrol release {id}"
        ))
        .ok();
    assert_eq!(held.card(), "0,1,2");
    let tres = cluster
        .user(&format!("scontrol show job {id} | grep TresPerNode"))
        .ok();
    assert_eq!(tres, "TresPerNode=gres/gpu_mem:0100,gres/gpu_mem:300");
}

#[test]
fn steps_take_some_of_the_jobs_cards() {
    if !has_several_cards() {
        return;
    }
    let cluster = Setup::equal(1, 4, 1000).start();
    cluster.submit("--gres=gpu:1").runs();
    let job = cluster.submit("-n4 --gres=gpu:3,gpu_mem:600");
    assert_eq!(job.card(), "1,2,3");
    let in_job = |options: &str| format!("--jobid={} {options}", job.id);
    for (options, expected) in [
        ("-n1", "1,2,3 600 1800"),
        ("-n1 --gres=gpu:2", "1,2 600 1200"),
        ("-n1 --gpus=1", "1 600 600"),
        ("-n1 --gpus-per-node=3", "1,2,3 600 1800"),
        ("-n1 --gres=gpu:2,gpu_mem:300", "1,2 300 600"),
        ("-n1 --gres=gpu_mem:200 --export=PATH", "1 200 200"),
        ("-n2 --gpus-per-task=1", "1 600 1200\n2 600 1200"),
        ("-n1 --gres=none", "unset unset unset"),
        ("-n2 --gpu-bind=map_gpu:2,0", "1 600 1800\n3 600 1800"),
        (
            "-n2 --gpu-bind=mask_gpu:0x3,0x4",
            "1,2 600 1800\n3 600 1800",
        ),
        (
            "-n3 --gpu-bind=single:2",
            "1 600 1800\n1 600 1800\n2 600 1800",
        ),
        ("-n2 --gpu-bind=per_task:1", "1 600 1800\n2 600 1800"),
        (
            "-n2 --gpus-per-task=1 --gpu-bind=none",
            "1,2 600 1200\n1,2 600 1200",
        ),
    ] {
        assert_eq!(
            cluster.srun_sees(&in_job(options), CARDS_AND_SIZES),
            expected,
            "{options}"
        );
    }
    for (options, words) in [
        (
            "--gres=gpu:4",
            "asks for 4 GPUs, and its job has a share of 3",
        ),
        ("--gres=gpu_mem:601", "its job has 600 MiB on each"),
    ] {
        cluster
            .user(&format!("srun {} true", in_job(options)))
            .refused(words);
    }
    let step = "sh -c 'echo $CUDA_VISIBLE_DEVICES >>steps; until [ $(wc -l <steps) = 3 ]; do sleep 0.1; done'";
    let srun = format!("srun {} {step}", in_job("-n1 --exact --gres=gpu:1"));
    assert_eq!(
        cluster
            .user(&format!(
                "{srun} & {srun} & {srun}; wait; sort steps | xargs"
            ))
            .ok(),
        "1 2 3"
    );
    job.finish();

    // srun reads this job's --tres-per-task from its environment.
    let script = "srun -n1 --gres=gpu:2 --gpu-bind=none printenv CUDA_VISIBLE_DEVICES
                  srun -n1 --gpus-per-task=2 printenv CUDA_VISIBLE_DEVICES";
    let per_task = cluster.submit_script("-n2 --gpus-per-task=1 --gres=gpu_mem:600", script);
    assert_eq!(per_task.runs().output(), "1,2\n1,2");
}

#[test]
fn types_and_mig_slices_with_cgroups() {
    if !has_several_cards() {
        return;
    }
    let gpus = machine([
        sliced_card(0, 2, "3g.20gb", 19968),
        sliced_card(1, 3, "2g.10gb", 9984),
    ]);
    let gres = "gpu:3g.20gb:2,gpu:2g.10gb:3,gpu_mem:3g.20gb:39936,gpu_mem:2g.10gb:29952";
    let cluster = Setup::one_node(gres, "AutoDetect=nvml")
        .driver(gpus)
        .our_gpu_plugin()
        .constrain_devices()
        .start();
    let on = |options: &str| -> Vec<_> {
        let script = format!("set -o pipefail; srun {options} gpu-client uuids | sort");
        let ran = cluster.user(&script);
        assert!(!ran.stdout.contains("error"), "{ran:?}");
        ran.ok().lines().map(cards_named).collect()
    };
    assert_eq!(on("--gres=gpu:2,gpu_mem:4G"), ["1.1,1.2"]);
    assert_eq!(on("--gres=gpu:3g.20gb:2,gpu_mem:4G"), ["0.1,0.2"]);
    assert_eq!(on("--gres=gpu:2,gpu_mem:10G"), ["0.1,0.2"]);
    // Across both types, each task confined to its own.
    assert_eq!(
        on("-n5 --gpus-per-task=1 --gres=gpu_mem:4G"),
        ["0.1", "0.2", "1.1", "1.2", "1.3"]
    );
    assert_eq!(
        on("-n2 --gres=gpu:2,gpu_mem:4G --gpu-bind=map_gpu:1"),
        ["1.2", "1.2"]
    );
    cluster
        .user("srun --gres=gpu:3,gpu_mem:10G true")
        .refused("the most is 2");

    let job = cluster.submit("--gres=gpu:4,gpu_mem:9000");
    job.runs();
    let expected = "gpu_mem:3g.20gb:9000(9000/19968,0/19968),gpu_mem:2g.10gb:27000(9000/9984,9000/9984,9000/9984)";
    assert_eq!(used_on(&cluster, "n1"), expected);
    job.finish();
    assert_eq!(on("--gres=gpu:5"), ["0.1,0.2,1.1,1.2,1.3"]);
}

#[test]
fn a_share_gets_cores_near_its_cards() {
    if slurm_lacks_hwloc() {
        return;
    }
    let cluster = Setup::empty()
        .topology(2, 4, 1)
        .node("n1", "Sockets=2 CoresPerSocket=4 Gres=gpu:4,gpu_mem:4000")
        .gres_conf(
            "Name=gpu File=/dev/nvidia[0-1] Cores=0-3\nName=gpu File=/dev/nvidia[2-3] Cores=4-7",
        )
        .start();
    let place = |job: &test_cluster::Job<_>| {
        let script = format!(
            "scontrol -d show job {} | grep -o 'CPU_IDs=[^ ]*'",
            job.runs().id
        );
        format!("{} {}", job.card(), cluster.user(&script).ok())
    };
    let whole = cluster.submit("--gres=gpu:2");
    assert_eq!(whole.card(), "0,1");
    let first = cluster.submit("-c3 --gres=gpu_mem:300");
    assert_eq!(place(&first), "2 CPU_IDs=4-6");
    whole.finish();
    // The tightest card draws the job to its socket, though the other has more of everything.
    let second = cluster.submit("--gres=gpu_mem:300");
    assert_eq!(place(&second), "2 CPU_IDs=7");
    // That socket is now full.
    let bound = cluster.submit("-n1 --gres=gpu_mem:300 --gres-flags=enforce-binding");
    assert_eq!(place(&bound), "0 CPU_IDs=0");
    if has_several_cards() {
        let pair = cluster.submit("-n1 -c2 --gres=gpu:2,gpu_mem:300 --gres-flags=enforce-binding");
        assert_eq!(place(&pair), "0,1 CPU_IDs=1-2");
    }
}

#[test]
fn closest_binds_a_task_to_the_cards_of_the_cpus_that_it_runs_on() {
    if slurm_lacks_hwloc() {
        return;
    }
    if !has_several_cards() {
        return;
    }
    // Whatever the real machine, its first CPU is in the first of these sockets and none is in the second.
    let cluster = Setup::empty()
        .topology(2, 256, 1)
        .node("n1", "Sockets=2 CoresPerSocket=256 Gres=gpu:3,gpu_mem:3000")
        .gres_conf(
            "Name=gpu File=/dev/nvidia0 Cores=256-511\nName=gpu File=/dev/nvidia[1-2] Cores=0-255",
        )
        .start();
    let options = "-n2 --gres=gpu:3,gpu_mem:300 --gpu-bind=closest";
    assert_eq!(
        cluster.srun_sees(options, &["CUDA_VISIBLE_DEVICES"]),
        "1,2\n1,2"
    );
}

#[test]
fn each_card_is_held_watched_and_reported_on_its_own() {
    if !has_several_cards() {
        return;
    }
    let setup = with_driver(1)
        .site(&format!("MetricsFile={ROOT}/work/gpu.prom"))
        .site("PeakInAdminComment=yes");
    let cluster = watched(setup);
    let script = format!(
        "{}
         CUDA_VISIBLE_DEVICES=1 gpu-client alloc:926 alloc:500 sizes:1 2>/dev/null
         srun --gres=gpu:2,gpu_mem:500 env CUDA_VISIBLE_DEVICES=1 gpu-client alloc:402 alloc:400 2>/dev/null
         srun --gres=gpu:2,gpu_mem:500 env -u SLURM_GPU_MEM_GUARD CUDA_VISIBLE_DEVICES=1 gpu-client alloc:402 2>/dev/null",
        holding("alloc:900")
    );
    let job = cluster.submit_script("--gres=gpu:2,gpu_mem:1G", &script);
    assert_eq!(
        job.runs().output(),
        "oom\nok\n424/1024 1024 424/1024 424/1024\noom\nok\noom"
    );
    let id = &job.id;
    let labels = format!("job_id=\"{id}\",uid=\"2\",gpu=\"0\"");
    cluster.wait_for(&format!(
        "grep 'job_card_used_bytes{{{labels},.* {}$' gpu.prom",
        1000 << 20
    ));
    let usage = || {
        cluster
            .user(&format!(
                "sgpumem usage {id} | tail -n +2 | tr -s ' ' | cut -d ' ' -f 2-5"
            ))
            .ok()
    };
    assert_eq!(usage(), "n1:0 1024 1000 1000\nn1:1 1024 0 600");
    job.finish();
    job.says("peak GPU memory use on card 0 was 1000 MiB of the 1024 MiB requested");
    job.says("peak GPU memory use on card 1 was 600 MiB of the 1024 MiB requested");
    assert_eq!(usage(), "- 1024 - 1000");
    cluster.wait_for(&format!("scontrol show job {id} | grep gpu_mem_each=1024"));

    // It is within its total, but not within its share of the second card.
    let script = "CUDA_VISIBLE_DEVICES=1 gpu-client bypass alloc:1200 hold >/dev/null &";
    let lopsided = cluster.submit_script("--gres=gpu:2,gpu_mem:1G", script);
    loses_a_process(&lopsided, "it uses 1300 MiB of GPU memory on GPU-01");
}

/// Slurm copies the job for the next task, with what any test has picked on any node.
#[test]
fn an_array_starts_on_another_node_than_backfill_planned() {
    if !has_several_cards() {
        return;
    }
    let cluster = Setup::equal(2, 2, 1000).start();
    let [long, short] = ["-w n1 -t 60", "-w n2 -t 5"].map(|options| {
        let job = cluster.submit(&format!("{options} --gres=gpu:2,gpu_mem:600"));
        assert_eq!(job.card(), "0,1");
        job
    });
    cluster
        .user(
            "sbatch -a 1-3 -t 5 -o array.%a --gres=gpu:2,gpu_mem:600 \
             --wrap='echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES'",
        )
        .ok();
    cluster.wait_for("squeue -h -t pending -O SchedNodes | grep n2");
    long.finish();
    cluster.wait_for("cat array.* | grep -cx 'n1 0,1' | grep -x 3");
    short.finish();
}

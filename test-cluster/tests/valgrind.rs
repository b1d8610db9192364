//! slurmctld and slurmd under valgrind: no error of ours, and no memory of ours that grows.

use test_cluster::{Hosts, ROOT, Setup, slurm_is_at_least};

/// These happen with `shard` too, and our hook is only further up the stack.
fn is_leak_of_slurms(record: &str) -> bool {
    let inside_slurm = record.split(ROOT).next().unwrap();
    // Until a release of 25.05, cons_tres loses a node's amounts each time that it picks shared GRES there
    // again (`_init_gres_per_bit_select`).
    let in_picking =
        !slurm_is_at_least("25.11") && inside_slurm.contains("gres_select_filter_select_and_set");
    // `_job_alloc` allocates `topo_gres_cnt_alloc` twice for a node that has not registered yet.
    let at_start = !slurm_is_at_least("24.05")
        && inside_slurm.contains("gres_ctld_job_alloc")
        && record.contains("_sync_jobs_to_conf");
    record.contains("are definitely lost") && (in_picking || at_start)
}

/// valgrind's records that have a frame in one of our plugins.
fn records_of_ours(log: &str) -> Vec<String> {
    // Several processes write to one log, each line as `==PID== text`.
    let mut lines: Vec<_> = log
        .lines()
        .filter_map(|line| line.strip_prefix("==")?.split_once("=="))
        .collect();
    lines.sort_by_key(|&(pid, _)| pid);
    let lines: Vec<_> = lines.iter().map(|(_, text)| text.trim()).collect();
    let records = lines
        .split(|line| line.is_empty())
        .map(|record| record.join("\n"));
    records
        .filter(|record| record.contains(&format!("(in {ROOT}/")))
        .filter(|record| !is_leak_of_slurms(record))
        .collect()
}

/// The bytes that slurmctld and slurmd still hold of ours when they end.
fn bytes_held_after(rounds: usize) -> [u64; 2] {
    let cluster = Setup::equal(1, 4, 1000)
        .our_gpu_plugin()
        .spank()
        .with("MessageTimeout=60")
        .with("MinJobAge=20")
        .preemption()
        .prepare();
    // From 23.11 a reconfigure is an exec, which valgrind follows; jobs run without it.
    // The daemon needs its full path for that, and by then slurmctld writes as SlurmUser.
    // The exec keeps the process id, and valgrind would overwrite a plain log file.
    for name in ["n1", "slurmctld"] {
        let log = format!("{ROOT}/valgrind/{name}");
        let make_pipe = format!("mkdir -p -m 777 {ROOT}/valgrind && mkfifo -m 666 {log}.pipe");
        cluster.admin(&make_pipe).ok();
        cluster.spawn(&format!("{name}-log"), &format!("cat <>{log}.pipe >{log}"));
    }
    let valgrind = |name| {
        format!(
            "env TMPDIR={ROOT}/valgrind valgrind --vgdb=no --leak-check=full --show-leak-kinds=all \
             --num-callers=40 --keep-debuginfo=yes \
             --trace-children=yes --trace-children-skip=*slurmstepd* --child-silent-after-fork=yes \
             --log-file={ROOT}/valgrind/{name}.pipe"
        )
    };
    let start_controller = || {
        cluster.spawn(
            "slurmctld",
            &format!("{} $(command -v slurmctld) -D", valgrind("slurmctld")),
        );
        cluster.wait_for_controller();
    };
    start_controller();
    cluster.spawn(
        "n1",
        &format!("{} $(command -v slurmd) -D -N n1", valgrind("n1")),
    );
    cluster.wait_for_node("n1");

    let running = ["gpu_mem:600", "gpu:1"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    assert_eq!(running.each_ref().map(|job| job.card()), ["0", "1"]);
    cluster.stop("slurmctld");
    start_controller();
    cluster.wait_for_node("n1");
    running.iter().for_each(|job| job.finish());

    for _ in 0..rounds {
        let low = [(); 8].map(|()| cluster.submit("-t 5 --gres=gpu_mem:500"));
        low.iter().for_each(|job| _ = job.runs());
        cluster.submit("-p urgent --gres=gpu_mem:1000").finish();
        cluster.user("sinfo -O GresUsed && scancel -p all").ok();

        let mut requests = vec!["gpu_mem:300", "gpu:1,gpu_mem:0.5G", "gpu:1", "gpu_mem:700"];
        if slurm_is_at_least("23.11") {
            requests.extend(["gpu:3,gpu_mem:400", "gpu_mem:300 -n2 --gpus-per-task=1"]);
        }
        let sbatch = |gres| format!("sbatch -Q -o /dev/null --gres={gres} --wrap=true");
        let jobs: Vec<_> = requests.iter().cycle().take(40).map(sbatch).collect();
        cluster.user(&jobs.join(" && ")).ok();
        cluster
            .user("sbatch --gres=gpu_mem:2G --wrap=true")
            .refused("the largest has");
        cluster.wait_for_empty_queue();
        cluster.reconfigure();
        cluster.wait_for("srun --gres=gpu_mem:300 printenv CUDA_VISIBLE_DEVICES");
    }
    // Or what Slurm has allocated for those jobs from inside our hooks counts as held.
    cluster.wait_for("squeue -h -t all | wc -l | grep -x 0");
    ["n1", "slurmctld"].map(|name| {
        cluster.stop(name);
        let log = format!("{ROOT}/valgrind/{name}");
        cluster.admin(&format!("echo DRAINED >{log}.pipe")).ok();
        cluster.wait_for(&format!("grep DRAINED {log}"));
        let log = cluster.admin(&format!("cat {log}")).ok();
        assert!(
            log.contains("ERROR SUMMARY"),
            "valgrind did not finish:\n{log}"
        );
        let held = |record: String| {
            let kept =
                record.contains("are still reachable") || record.contains("are possibly lost");
            assert!(kept, "an error or a leak in {name}:\n{record}");
            record
                .split(' ')
                .next()
                .unwrap()
                .replace(',', "")
                .parse::<u64>()
                .unwrap()
        };
        records_of_ours(&log).into_iter().map(held).sum()
    })
}

#[test]
fn nothing_of_ours_is_wrong_or_grows_over_200_jobs_and_5_reconfigures() {
    let (short, long) = std::thread::scope(|scope| {
        let short = scope.spawn(|| bytes_held_after(1));
        let long = bytes_held_after(5);
        (short.join().unwrap(), long)
    });
    println!("bytes held by [slurmd, slurmctld]: {short:?} after 40 jobs, {long:?} after 200");
    assert!(
        short[0] > 0,
        "slurmd holds the card table, so valgrind did not see our frames"
    );
    assert!(long[0] <= short[0] && long[1] <= short[1]);
}

//! `make demo`: two jobs share one card while a third waits, and then runs.

use test_cluster::{Cluster, Hosts, Job, Setup, driver};

fn submit<'a>(cluster: &'a Cluster, name: &str, gres: &str) -> Job<'a, Cluster> {
    let options = format!("--job-name={name} --gres={gres}");
    println!("$ sbatch {options} train.sh");
    cluster.submit(&options)
}

fn show(cluster: &Cluster, running: &[&Job<Cluster>]) {
    for job in running {
        let share = job.variable("SLURM_GPU_MEM_ON_NODE").unwrap_or_default();
        println!(
            "  {} sees CUDA_VISIBLE_DEVICES={} SLURM_GPU_MEM_ON_NODE={share}",
            job.field("%j"),
            job.card()
        );
    }
    run(cluster, "squeue -o '%8j %8T %20b %R'");
}

fn run(cluster: &Cluster, command: &str) {
    println!(
        "$ {command}\n{}\n",
        cluster.user(&format!("{command} 2>&1")).stdout
    );
}

fn main() {
    println!("Starting Slurm on loopback, with one simulated GPU of 24 GiB.\n");
    let cluster = Setup::equal(1, 1, 24576)
        .driver(driver::equal_cards(1, 24576))
        .spank()
        .start();
    cluster.start_watchdog("n1");
    let first = submit(&cluster, "first", "gpu_mem:10G");
    let second = submit(&cluster, "second", "gpu:1,gpu_mem:10G");
    let third = submit(&cluster, "third", "gpu_mem:8G");
    third.waits();
    show(&cluster, &[&first, &second]);

    println!("The first job ends, which makes room for the third.");
    first.finish();
    show(&cluster, &[&second, &third]);

    println!(
        "A greedy job tries for 6 GiB in a share of 4, and then for 3. Its neighbours carry on."
    );
    run(
        &cluster,
        "srun --gres=gpu_mem:4G gpu-client alloc:6144 alloc:3072",
    );
    println!("Another gets past the guard, and the watchdog ends it.");
    run(
        &cluster,
        "srun --gres=gpu_mem:4G env -u LD_PRELOAD gpu-client alloc:6144 hold",
    );
    cluster.wait_for("squeue -h | wc -l | grep -x 2");
    run(&cluster, "sgpumem status");
    run(&cluster, "srun --gres=gpu_mem:40G train.sh");
}

//! `make demo`: two jobs share one card while a third waits, and then runs.

use test_cluster::{Cluster, Hosts, Job, Setup};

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
    println!(
        "$ squeue\n{}\n",
        cluster.user("squeue -o '%8j %8T %20b %R'").ok()
    );
}

fn main() {
    println!("Starting Slurm on loopback, with one stand-in GPU of 24 GiB.\n");
    let cluster = Setup::equal(1, 1, 24576).start();
    let first = submit(&cluster, "first", "gpu_mem:10G");
    let second = submit(&cluster, "second", "gpu:1,gpu_mem:10G");
    let third = submit(&cluster, "third", "gpu_mem:8G");
    third.waits();
    show(&cluster, &[&first, &second]);

    println!("The first job ends, which makes room for the third.");
    first.finish();
    show(&cluster, &[&second, &third]);

    let too_large = "srun --gres=gpu_mem:40G train.sh";
    println!("$ {too_large}\n{}", cluster.user(too_large).stderr);
}

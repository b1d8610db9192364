//! A Slurm that has the plugins' version number and other layouts, as after a patch. Here the plugins'
//! numbers are changed instead, which comes to the same.

use test_cluster::{Cluster, Hosts, Setup};

const CONTROLLERS: &str = "job_submit_gpu_mem.so";
const NODES: &str = "gres_gpu_mem.so";
const SHARE: &str = "sbatch --gres=gpu_mem:300 --wrap=true";

/// Moves each of these numbers of slurm-headers/fields.h by a pointer's size.
fn shift(cluster: &Cluster, plugin: &str, structure: &str, numbers: &[&str]) {
    for number in numbers {
        cluster.change_constant(plugin, &format!("{structure}_{number}"), |old| old + 8);
    }
}

fn mismatch(structure: &str) -> String {
    format!("this Slurm's {structure} ")
}

#[test]
fn a_controller_refuses_shares_and_runs_other_jobs() {
    let cases: [(_, &[_]); 7] = [
        ("buf_t", &["size_offset", "processed_offset"]),
        ("node_record_t", &["tot_cores_offset"]),
        ("node_record_t", &["gres_list_offset", "name_offset"]),
        ("gres_state_t", &["gres_data_offset"]),
        ("part_record_t", &["name_offset", "node_bitmap_offset"]),
        ("job_record_t", &["part_ptr_offset", "step_list_offset"]),
        ("gres_job_state_t", &["bytes"]),
    ];
    for (structure, numbers) in cases {
        let cluster = Setup::equal(1, 2, 1000).prepare();
        shift(&cluster, CONTROLLERS, structure, numbers);
        cluster.start_controller();
        cluster.start_nodes();
        assert_eq!(cluster.submit("--gres=gpu:1").card(), "0", "{structure}");
        cluster.user(SHARE).refused(&mismatch(structure));
        assert!(cluster.log("slurmctld").contains(&mismatch(structure)));
    }
}

#[test]
fn a_share_that_was_accepted_before_the_mismatch_waits_and_a_running_one_goes_on() {
    let cluster = Setup::equal(1, 1, 1000).start();
    let running = cluster.submit("--gres=gpu_mem:600");
    running.runs();
    let waiting = cluster.submit("--gres=gpu_mem:600");
    shift(&cluster, CONTROLLERS, "gres_job_state_t", &["bytes"]);
    cluster.restart_controller();
    running.finish();
    cluster.submit("").finish();
    waiting.waits();

    cluster.install("GPU_MEM_BUILD_DIR");
    cluster.restart_controller();
    waiting.runs();
}

#[test]
fn a_slurmd_offers_no_shares() {
    for (structure, numbers) in [
        ("buf_t", ["processed_offset"]),
        ("node_record_t", ["name_offset"]),
    ] {
        let cluster = Setup::equal(1, 2, 1000).start_controller();
        shift(&cluster, NODES, structure, &numbers);
        cluster.node_refuses("n1", &[&mismatch(structure)]);
    }
}

#[test]
fn a_share_fails_in_slurmstepd_and_other_steps_run() {
    let cluster = Setup::equal(1, 2, 1000).prepare();
    shift(&cluster, NODES, "stepd_step_rec_t", &["env_offset"]);
    cluster.start_controller();
    cluster.start_nodes();
    cluster
        .user("srun --gres=gpu_mem:300 true")
        .refused(&mismatch("stepd_step_rec_t"));
    assert_eq!(
        cluster.srun_sees("--gres=gpu:1", &["CUDA_VISIBLE_DEVICES"]),
        "0"
    );
}

//! Our filters live beside a site's own, and touch only `gpu_mem`.

use test_cluster::{Hosts, Setup, slurm_lacks_lua};

const JOB_SUBMIT_LUA: &str = "
function slurm_job_submit(job, partitions, user)
    job.comment = 'lua saw ' .. (job.tres_per_node or 'nothing')
    return slurm.SUCCESS
end
function slurm_job_modify(job, record, partitions, user) return slurm.SUCCESS end
";

const CLI_FILTER_LUA: &str = "
function slurm_cli_setup_defaults(options, early) return slurm.SUCCESS end
function slurm_cli_pre_submit(options, component)
    options['job-name'] = 'named-by-lua'
    return slurm.SUCCESS
end
function slurm_cli_post_submit(component, job, step) return slurm.SUCCESS end
";

#[test]
fn lua_filters_run_before_or_after_ours() {
    if slurm_lacks_lua() {
        return;
    }
    for order in ["lua,gpu_mem", "gpu_mem,lua"] {
        let cluster = Setup::equal(1, 1, 4096)
            .file("job_submit.lua", JOB_SUBMIT_LUA)
            .file("cli_filter.lua", CLI_FILTER_LUA)
            .with(&format!("JobSubmitPlugins={order}"))
            .with(&format!("CliFilterPlugins={order}"))
            .start();
        let job = cluster.submit("--gres=gpu:1,gpu_mem:2G");
        assert_eq!(job.variable("SLURM_GPU_MEM_ON_NODE").unwrap(), "2048");
        assert_eq!(job.field("%j"), "named-by-lua");
        assert!(job.field("%k").ends_with("gpu_mem:2048"));
    }
}

#[test]
fn a_share_that_lua_adds_or_moves_is_decided_on_in_either_order() {
    if slurm_lacks_lua() {
        return;
    }
    for order in ["lua,gpu_mem", "gpu_mem,lua"] {
        let cluster = Setup::equal(1, 1, 16384)
            .line("PartitionName=course Nodes=n1")
            .line("PartitionName=large Nodes=n1")
            .site("PartitionName=course DefaultShare=2G\nPartitionName=large LeastShare=8G")
            .file(
                "job_submit.lua",
                include_str!("../../../docs/examples/job_submit.lua"),
            )
            .file(
                "cli_filter.lua",
                include_str!("../../../docs/examples/cli_filter.lua"),
            )
            .with(&format!("JobSubmitPlugins={order}"))
            .with("CliFilterPlugins=lua,gpu_mem")
            .start();
        let seen =
            |options| cluster.srun_sees(options, &["SLURM_JOB_PARTITION", "SLURM_GPU_MEM_ON_NODE"]);
        for (options, expected) in [
            ("", "all unset"),
            ("-J notebook", "all 4096"),
            ("-J lesson-1", "course 2048"),
            ("-p course --gres=gpu:1", "course 2048"),
            ("-p large --gres=gpu:1,gpu_mem:8G", "large 8192"),
            ("-p large --gres=gpu:1", "large unset"),
        ] {
            assert_eq!(seen(options), expected, "{order}: {options}");
        }
        cluster.user("srun -p large true").refused("needs a GPU");
        cluster
            .user("srun -p large --gres=gpu_mem:1G true")
            .refused("least share");
        // From 23.11 that starts the controller again, and before it keeps its plugins.
        cluster.reconfigure();
        assert_eq!(seen("-J notebook"), "all 4096");
    }
}

#[test]
fn other_gres_and_other_jobs_are_left_as_typed() {
    let cluster = Setup::one_node(
        "gpu:2,gpu_mem:8192,scratch:8G",
        "Name=gpu File=/dev/nvidia[0-1]",
    )
    .with("GresTypes=gpu,gpu_mem,scratch")
    .start();
    for (typed, stored) in [
        ("scratch:2G,gpu:1,gpu_mem:2G", "scratch:2G,gpu_mem:2048"),
        ("gpu:1,scratch:2G", "gpu:1,scratch:2G"),
    ] {
        let job = cluster.submit(&format!("--gres={typed}"));
        assert_eq!(
            job.runs()
                .field("%b")
                .replace("gres:", "")
                .replace("gres/", ""),
            stored
        );
    }
}

-- A site's own filter, beside gpu_mem. One that writes shares must come first: CliFilterPlugins=lua,gpu_mem.

function slurm_cli_setup_defaults(options, early)
    return slurm.SUCCESS
end

function slurm_cli_pre_submit(options, component)
    -- In a course, a request for one GPU becomes the partition's DefaultShare.
    local gres = options["gres"]
    if options["partition"] == "course" and gres and gres:find("^gres[:/]gpu:1$") then
        options["gres"] = "gpu_mem"
    end
    return slurm.SUCCESS
end

function slurm_cli_post_submit(component, job, step)
    return slurm.SUCCESS
end

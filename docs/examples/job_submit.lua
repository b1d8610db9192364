-- A site's own rules, beside gpu_mem. JobSubmitPlugins may list the two in either order.

-- A share arrives as gres/gpu_mem:8192, with no gpu entry. A search for "gpu" finds both.
local function asks_for_gpu(job)
    for _, list in pairs({job.tres_per_node, job.tres_per_task, job.tres_per_job}) do
        if list:find("gpu") then return true end
    end
    return false
end

function slurm_job_submit(job, partitions, user)
    -- The job then gets that partition's DefaultShare.
    if job.partition == nil and job.name and job.name:find("^lesson") then
        job.partition = "course"
    end
    -- A share is written as a user would write it.
    if job.name == "notebook" and job.tres_per_node == nil and not asks_for_gpu(job) then
        job.tres_per_node = "gres/gpu_mem:4G"
    end
    if job.partition == "large" and not asks_for_gpu(job) then
        slurm.log_user("a job in partition large needs a GPU or a share")
        return slurm.ERROR
    end
    return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, user)
    return slurm.SUCCESS
end

#include <stdint.h>
#include <slurm/slurm_version.h>

const char plugin_name[] = "GPU memory job submit plugin";
const char plugin_type[] = "job_submit/gpu_mem";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

/* Slurm calls init in any plugin that has one, and only this plugin must. */
int job_submit_init(void);

int init(void)
{
	return job_submit_init();
}

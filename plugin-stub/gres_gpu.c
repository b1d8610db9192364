#include <stdbool.h>
#include <stdint.h>
#include <slurm/slurm_version.h>

const char plugin_name[] = "GPU GRES plugin with NVML and MIG discovery";
const char plugin_type[] = "gres/gpu";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

const bool stub_serves_gpu_mem = false;
const char stub_guard_path[] = GUARD_PATH;

int gres_gpu_init(void);

int init(void)
{
	return gres_gpu_init();
}

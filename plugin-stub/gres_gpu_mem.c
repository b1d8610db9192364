#include <stdbool.h>
#include <stdint.h>
#include <slurm/slurm_version.h>

const char plugin_name[] = "GPU memory GRES plugin";
const char plugin_type[] = "gres/gpu_mem";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

const bool stub_serves_gpu_mem = true;
const char stub_guard_path[] = GUARD_PATH;

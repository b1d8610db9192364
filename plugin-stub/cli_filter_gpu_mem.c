#include <stdint.h>
#include <slurm/slurm_version.h>

const char plugin_name[] = "GPU memory cli filter plugin";
const char plugin_type[] = "cli_filter/gpu_mem";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

#include <stdint.h>
#include <slurm/slurm_version.h>

const char plugin_name[] = "gpu_mem";
const char plugin_type[] = "spank";
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

#include <stdint.h>
#include <slurm/slurm_version.h>

/* Not a plugin, but tied to one Slurm version like them, and checked in the same way. */
const uint32_t plugin_version = SLURM_VERSION_NUMBER;

/* Stands in for the header that Slurm's configure writes. */
#define _GNU_SOURCE 1
#define NDEBUG 1
#define USE_ALIAS 1
#define SLURM_VERSION_STRING ""

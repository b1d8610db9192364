/* The numbers of fields.h. build.rs writes another such file where it has Slurm's own. */
#include "all.h"

#define FIELD(structure, member, type, ...) const size_t structure##_##member##_offset = PER_RELEASE(__VA_ARGS__);
#define SIZE(structure, ...) const size_t structure##_bytes = PER_RELEASE(__VA_ARGS__);
#include "fields.h"

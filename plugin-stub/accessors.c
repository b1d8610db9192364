/* The parts of slurm-headers/ that need a C compiler, as functions for Rust. */
#include "all.h"

#define FIELD(structure, member, type, ...) \
	type structure##_##member(const structure *record) \
	{ \
		return *(type const *) ((const char *) record + (PER_RELEASE(__VA_ARGS__))); \
	}
#include "fields.h"

/* slurm_load_job is a macro from 26.05. */
int load_job_by_number(job_info_msg_t **jobs, uint32_t job_id)
{
	return slurm_load_job(jobs, job_id, SHOW_ALL);
}

/* The parts of slurm-headers/ that need a C compiler, as functions for Rust. */
#include "all.h"

#define FIELD(structure, member, type, ...) \
	type structure##_##member(const structure *record) \
	{ \
		return *(type const *) ((const char *) record + (PER_RELEASE(__VA_ARGS__))); \
	} \
	void structure##_set_##member(structure *record, type value) \
	{ \
		*(type *) ((char *) record + (PER_RELEASE(__VA_ARGS__))) = value; \
	}
#include "fields.h"

int load_job_by_number(job_info_msg_t **jobs, uint32_t job_id)
{
#if THIS_RELEASE >= RELEASE(26, 5)
	slurm_step_id_t id = SLURM_STEP_ID_INITIALIZER;

	id.job_id = job_id;
	return slurm_load_job(jobs, id, SHOW_ALL);
#else
	return slurm_load_job(jobs, job_id, SHOW_ALL);
#endif
}

/* SHOW_ALL is a macro that bindgen cannot read from 24.11. */
int load_all_nodes(node_info_msg_t **nodes)
{
	return slurm_load_node(0, nodes, SHOW_ALL);
}

bool scatters_shares(const slurm_conf_t *settings)
{
#if THIS_RELEASE >= RELEASE(25, 11)
	return settings->select_type_param & SELECT_MULTIPLE_SHARING_GRES_PJ;
#elif THIS_RELEASE >= RELEASE(23, 11)
	return settings->select_type_param & MULTIPLE_SHARING_GRES_PJ;
#else
	(void) settings;
	return false;
#endif
}

bool takes_whole_nodes(const job_desc_msg_t *job)
{
#ifdef JOB_SHARED_TOPO
	if (job->shared == JOB_SHARED_TOPO)
		return true;
#endif
	return job->shared == JOB_SHARED_NONE;
}

uint64_t stepmgr_flag(void)
{
#ifdef STEPMGR_ENABLED
	return STEPMGR_ENABLED;
#else
	return 0;
#endif
}

/* The parts of slurm-headers/ that need a C compiler, as functions for Rust. */
#include "all.h"

#define FIELD(structure, member, type, ...) \
	type structure##_##member(const structure *record) \
	{ \
		return *(type const *) ((const char *) record + structure##_##member##_offset); \
	} \
	void structure##_set_##member(structure *record, type value) \
	{ \
		*(type *) ((char *) record + structure##_##member##_offset) = value; \
	}
#define SIZE(structure, ...)
#include "fields.h"

/* What Slurm's calls take for a job. For an array, a number stands for the one task that has it. */
#if THIS_RELEASE >= RELEASE(26, 5)
static slurm_step_id_t job_with(uint32_t number)
{
	slurm_step_id_t id = SLURM_STEP_ID_INITIALIZER;

	id.job_id = number;
	return id;
}
#else
#define job_with(number) (number)
#endif

int load_job_by_number(job_info_msg_t **jobs, uint32_t job_id)
{
	return slurm_load_job(jobs, job_with(job_id), SHOW_ALL);
}

/* With JOB_RUNNING, Slurm leaves alone a job that has been cancelled meanwhile. */
int requeue_by_number(uint32_t job_id, bool has_ended)
{
	return slurm_requeue(job_with(job_id), has_ended ? 0 : JOB_RUNNING);
}

/* SHOW_ALL is a macro that bindgen cannot read from 24.11, like most flags below. */
int load_all_partitions(partition_info_msg_t **partitions)
{
	return slurm_load_partitions(0, partitions, SHOW_ALL);
}

bool is_default_partition(const partition_info_t *partition)
{
	return partition->flags & PART_FLAG_DEFAULT;
}

bool lets_jobs_leave(uint64_t reservation_flags)
{
	return reservation_flags & (RESERVE_FLAG_FLEX | RESERVE_FLAG_ANY_NODES);
}

void mark_cpus_as_given(job_desc_msg_t *job)
{
	job->bitflags |= JOB_CPUS_SET;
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

bool spreads_shared_gres(const slurm_conf_t *settings)
{
#if THIS_RELEASE >= RELEASE(25, 11)
	return settings->select_type_param & SELECT_LL_SHARED_GRES;
#elif THIS_RELEASE >= RELEASE(23, 11)
	return settings->select_type_param & LL_SHARED_GRES;
#else
	(void) settings;
	return false;
#endif
}

bool prefers_idle_nodes(const slurm_conf_t *settings, const part_record_t *partition)
{
#if THIS_RELEASE >= RELEASE(25, 11)
	bool everywhere = settings->select_type_param & SELECT_LLN;
#else
	bool everywhere = settings->select_type_param & CR_LLN;
#endif

	return everywhere || part_record_t_flags(partition) & PART_FLAG_LLN;
}

bool may_share_cpus(const slurm_conf_t *settings, const part_record_t *partition)
{
	return settings->preempt_mode & PREEMPT_MODE_GANG || part_record_t_max_share(partition) > 1;
}

bool asks_to_be_spread(const job_record_t *job)
{
	return job_record_t_bit_flags(job) & SPREAD_JOB;
}

void *address_of_gres_id(gres_state_t *state)
{
	return (char *) state + gres_state_t_plugin_id_offset;
}

bool is_tested_by_backfill(const job_record_t *job)
{
	return job_record_t_bit_flags(job) & BACKFILL_TEST;
}

bool enforces_binding(const job_record_t *job)
{
	return job_record_t_bit_flags(job) & GRES_ENFORCE_BIND;
}

static job_desc_msg_t update_of(uint32_t job_id)
{
	job_desc_msg_t update;

	slurm_init_job_desc_msg(&update);
#if THIS_RELEASE >= RELEASE(25, 11)
	update.step_id.job_id = job_id;
#else
	update.job_id = job_id;
#endif
	return update;
}

int update_admin_comment(uint32_t job_id, char *comment)
{
	job_desc_msg_t update = update_of(job_id);

	update.admin_comment = comment;
	return slurm_update_job(&update);
}

int update_list(uint32_t job_id, bool is_for_each_task, char *list)
{
	job_desc_msg_t update = update_of(job_id);

	if (is_for_each_task)
		update.tres_per_task = list;
	else
		update.tres_per_node = list;
	return slurm_update_job(&update);
}

int drain_node_by_name(char *name, char *reason)
{
	update_node_msg_t update;

	slurm_init_update_node_msg(&update);
	update.node_names = name;
	update.node_state = NODE_STATE_DRAIN;
	update.reason = reason;
	return slurm_update_node(&update);
}

/* From 26.05, cgroup/v2 names a job's cgroup so. Before that, `name` is left as it is. */
void name_by_sluid(const slurm_step_id_t *id, char *name, size_t size)
{
#if THIS_RELEASE >= RELEASE(26, 5)
	print_sluid(id->sluid, name, size);
#else
	(void) id, (void) name, (void) size;
#endif
}

stepd_step_rec_t *step_owning_env(char ***env)
{
	return (stepd_step_rec_t *) ((char *) env - stepd_step_rec_t_env_offset);
}

/* `partitions` is left as it is if the controller gives only the nodes. */
int load_nodes_with_partitions(node_info_msg_t **nodes, partition_info_msg_t **partitions)
{
	int result = slurm_load_node(0, nodes, SHOW_ALL | SHOW_DETAIL);

	if (result == SLURM_SUCCESS && load_all_partitions(partitions) == SLURM_SUCCESS)
		slurm_populate_node_partitions(*nodes, *partitions);
	return result;
}

int load_all_jobs(job_info_msg_t **jobs)
{
	return slurm_load_jobs(0, jobs, SHOW_ALL | SHOW_DETAIL);
}

uint32_t number_of_job(const slurm_job_info_t *job)
{
#if THIS_RELEASE >= RELEASE(25, 11)
	return job->step_id.job_id;
#else
	return job->job_id;
#endif
}

bool hides_jobs(const slurm_conf_t *settings, uid_t user)
{
	return settings->private_data & PRIVATE_DATA_JOBS && user != 0 && user != settings->slurm_user_id;
}

bool is_cloud_node(const node_record_t *node)
{
	return node_record_t_node_state(node) & NODE_STATE_CLOUD;
}

/* A node that is powered down does too. */
bool takes_jobs(const node_record_t *node)
{
	uint32_t state = node_record_t_node_state(node), base = state & NODE_STATE_BASE;

	return (base == NODE_STATE_IDLE || base == NODE_STATE_ALLOCATED) &&
	       !(state & (NODE_STATE_DRAIN | NODE_STATE_FAIL));
}

bool sleeps_in_service(const node_record_t *node)
{
	return takes_jobs(node) && (node_record_t_node_state(node) & NODE_STATE_POWERED_DOWN);
}

/* As `scontrol update state=power_up` does. */
void ask_to_power_up(node_record_t *node)
{
	node_record_t_set_node_state(node, node_record_t_node_state(node) | NODE_STATE_POWER_UP);
}

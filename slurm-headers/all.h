/* Everything that the plugins know of Slurm: the input to bindgen. */
#include <getopt.h>
#include <stdbool.h>
#include <slurm/slurm.h>
#include <slurm/slurmdb.h>
#include <slurm/spank.h>

#include "release.h"

#include "constants.h"
#include "types.h"

#include "functions.h"
#include "hooks.h"

/* Defined in accessors.c and offsets.c. */
#define FIELD(structure, member, type, ...) \
	extern const size_t structure##_##member##_offset; \
	type structure##_##member(const structure *record); \
	void structure##_set_##member(structure *record, type value);
#define SIZE(structure, ...) extern const size_t structure##_bytes;
#include "fields.h"
#undef FIELD
#undef SIZE
int load_job_by_number(job_info_msg_t **jobs, uint32_t job_id);
bool scatters_shares(const slurm_conf_t *settings);
bool takes_whole_nodes(const job_desc_msg_t *job);
bool spreads_shared_gres(const slurm_conf_t *settings);
bool prefers_idle_nodes(const slurm_conf_t *settings, const part_record_t *partition);
bool may_share_cpus(const slurm_conf_t *settings, const part_record_t *partition);
bool asks_to_be_spread(const job_record_t *job);
void *address_of_gres_id(gres_state_t *state);
bool is_tested_by_backfill(const job_record_t *job);
bool enforces_binding(const job_record_t *job);
int update_admin_comment(uint32_t job_id, char *comment);
int update_list(uint32_t job_id, bool is_for_each_task, char *list);
int requeue_by_number(uint32_t job_id, bool has_ended);
int load_all_partitions(partition_info_msg_t **partitions);
bool is_default_partition(const partition_info_t *partition);
bool lets_jobs_leave(uint64_t reservation_flags);
void mark_cpus_as_given(job_desc_msg_t *job);
int drain_node_by_name(char *name, char *reason);
void name_by_sluid(const slurm_step_id_t *id, char *name, size_t size);
stepd_step_rec_t *step_owning_env(char ***env);
int load_nodes_with_partitions(node_info_msg_t **nodes, partition_info_msg_t **partitions);
int load_all_jobs(job_info_msg_t **jobs);
uint32_t number_of_job(const slurm_job_info_t *job);
bool hides_jobs(const slurm_conf_t *settings, uid_t user);
bool is_cloud_node(const node_record_t *node);
bool takes_jobs(const node_record_t *node);
bool sleeps_in_service(const node_record_t *node);
void ask_to_power_up(node_record_t *node);

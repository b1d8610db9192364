/*
 * What Slurm calls in our plugins. The Rust compiler checks our definitions against
 * these, and abi-check checks these against Slurm's own plugins.
 */

int gres_p_node_config_load(struct xlist *records, node_config_load_t *node);
void gres_p_send_stepd(buf_t *buffer);
void gres_p_recv_stepd(buf_t *buffer);
struct xlist *gres_p_get_devices(void);
void gres_p_job_set_env(char ***env, bitstr_t *cards, uint64_t count, gres_internal_flags_t flags);
void gres_p_step_set_env(char ***env, bitstr_t *cards, uint64_t count, gres_internal_flags_t flags);
void gres_p_task_set_env(char ***env, bitstr_t *cards, uint64_t count, bitstr_t *usable,
			 gres_internal_flags_t flags);
void gres_p_step_hardware_init(bitstr_t *cards, char *frequencies);
void gres_p_step_hardware_fini(void);

#if THIS_RELEASE >= RELEASE(23, 2)
gres_prep_t *gres_p_prep_build_env(gres_job_state_t *job);
void gres_p_prep_set_env(char ***env, gres_prep_t *allocation, int node_index);
#else
gres_prep_t *gres_p_epilog_build_env(gres_job_state_t *job);
void gres_p_epilog_set_env(char ***env, gres_prep_t *allocation, int node_index);
#endif

#if THIS_RELEASE <= RELEASE(24, 5)
int gres_p_get_job_info(gres_job_state_t *job, uint32_t node_index, unsigned what, void *answer);
int gres_p_get_step_info(gres_step_state_t *step, uint32_t node_index, unsigned what, void *answer);
#endif

int job_submit(job_desc_msg_t *job, uint32_t user, char **message);
#if THIS_RELEASE >= RELEASE(23, 2)
int job_modify(job_desc_msg_t *update, job_record_t *job, uint32_t user, char **message);
#else
int job_modify(job_desc_msg_t *update, job_record_t *job, uint32_t user);
#endif

int cli_filter_p_setup_defaults(slurm_opt_t *options, bool early);
int cli_filter_p_pre_submit(slurm_opt_t *options, int component);
void cli_filter_p_post_submit(int component, uint32_t job_id, uint32_t step_id);

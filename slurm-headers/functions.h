/*
 * Slurm's private functions and variables. abi-check compares each with the real one.
 * A slurm_ name is Slurm's alias for plugins.
 */

void *slurm_xcalloc(size_t count, size_t size, bool clear, bool may_fail, const char *file,
		    int line, const char *function);
void slurm_xfree(void **pointer);

int slurm_list_delete_all(struct xlist *list, int (*matches)(void *, void *), void *key);
int slurm_list_for_each_ro(struct xlist *list, int (*visit)(void *, void *), void *argument);

bitstr_t *slurm_bit_alloc(int64_t size);
int64_t slurm_bit_size(bitstr_t *bits);
int slurm_bit_test(bitstr_t *bits, int64_t bit);
void slurm_bit_set(bitstr_t *bits, int64_t bit);
bitstr_t *slurm_bit_copy(bitstr_t *bits);
void slurm_bit_copybits(bitstr_t *to, bitstr_t *from);
void slurm_bit_clear_all(bitstr_t *bits);
void slurm_bit_free(bitstr_t **bits);

buf_t *slurm_create_buf(char *bytes, uint32_t size);
buf_t *slurm_init_buf(uint32_t size);
void slurm_free_buf(buf_t *buffer);
void slurm_packmem(void *bytes, uint32_t size, buf_t *buffer);
int slurm_unpackmem_ptr(char **bytes, uint32_t *size, buf_t *buffer);

char *slurm_getenvp(char **env, const char *name);
void slurm_unsetenvp(char **env, const char *name);
int slurm_env_array_overwrite(char ***env, const char *name, const char *value);

char *slurm_option_get(slurm_opt_t *options, const char *name);
int slurm_option_set(slurm_opt_t *options, const char *name, const char *value, bool early);
bool slurm_option_isset(slurm_opt_t *options, const char *name);
bool slurm_option_reset(slurm_opt_t *options, const char *name);
struct option *slurm_option_table_create(slurm_opt_t *options, char **letters);
void slurm_option_table_destroy(struct option *table);
bool slurm_option_set_by_env(slurm_opt_t *options, int number);
int slurm_process_option(slurm_opt_t *options, int number, const char *value, bool is_from_environment,
			 bool early);

void assoc_mgr_lock(assoc_mgr_lock_t *locks);
void assoc_mgr_unlock(assoc_mgr_lock_t *locks);
int assoc_mgr_fill_in_assoc(void *database, slurmdb_assoc_rec_t *wanted, int enforce,
			    slurmdb_assoc_rec_t **found, bool is_locked);
void assoc_mgr_get_default_qos_info(slurmdb_assoc_rec_t *association, slurmdb_qos_rec_t *qos);
extern struct xlist *assoc_mgr_qos_list;
extern char **assoc_mgr_tres_name_array;
extern uint32_t g_tres_count;

void slurm_free_job_desc_msg(job_desc_msg_t *job);

uint32_t gres_build_id(char *name);
int gres_node_config_pack(buf_t *buffer);
#if THIS_RELEASE >= RELEASE(23, 11)
void gres_init_node_config(char *gres, struct xlist **states);
#else
int gres_init_node_config(char *gres, struct xlist **states);
#endif
bool gres_use_local_device_index(void);
uint32_t gres_get_autodetect_flags(void);
void destroy_gres_device(void *device);

struct xlist *gpu_g_get_system_gpu_list(node_config_load_t *node);
void gpu_g_step_hardware_init(bitstr_t *cards, char *frequencies);
void gpu_g_step_hardware_fini(void);

char *slurm_node_state_string_complete(uint32_t state);
uint32_t cr_get_coremap_offset(uint32_t node_index);
node_record_t *next_node(int *index);
node_record_t *find_node_record2(char *name);

#if THIS_RELEASE >= RELEASE(26, 5)
void print_sluid(const sluid_t sluid, char *buffer, size_t size);
#endif

extern slurm_conf_t slurm_conf;

/* In slurmctld only. */
job_record_t *find_job_record(uint32_t job_id);
job_desc_msg_t *copy_job_record_to_job_desc(job_record_t *job);
slurmctld_resv_t *find_resv_name(char *name);
part_record_t *find_part_record(char *name);
extern part_record_t *default_part_loc;
extern struct xlist *part_list;

/* In slurmd only, so found with dlsym. */
extern slurmd_conf_t *conf;

/*
 * The calls that we redirect in slurmctld; see src/slurm/hooks/scheduler.rs. The Rust compiler
 * checks each replacement against its line here.
 */
#if THIS_RELEASE >= RELEASE(24, 11)
int select_g_job_test(job_record_t *job, bitstr_t *nodes, uint32_t least_nodes, uint32_t most_nodes,
		      uint32_t wanted_nodes, uint16_t mode, struct xlist *candidates,
		      struct xlist **victims, resv_exc_t *reserved, will_run_data_t *plan);
#elif THIS_RELEASE >= RELEASE(23, 11)
int select_g_job_test(job_record_t *job, bitstr_t *nodes, uint32_t least_nodes, uint32_t most_nodes,
		      uint32_t wanted_nodes, uint16_t mode, struct xlist *candidates,
		      struct xlist **victims, resv_exc_t *reserved);
#else
int select_g_job_test(job_record_t *job, bitstr_t *nodes, uint32_t least_nodes, uint32_t most_nodes,
		      uint32_t wanted_nodes, uint16_t mode, struct xlist *candidates,
		      struct xlist **victims, bitstr_t *reserved);
#endif
#if THIS_RELEASE >= RELEASE(24, 11)
uint32_t gres_job_test(struct xlist *job_gres, struct xlist *node_gres, bool use_total, int first_core,
		       int last_core, uint32_t job_id, char *node_name);
#else
uint32_t gres_job_test(struct xlist *job_gres, struct xlist *node_gres, bool use_total, bitstr_t *cores,
		       int first_core, int last_core, uint32_t job_id, char *node_name, bool no_binding);
#endif
#if THIS_RELEASE >= RELEASE(24, 5)
int gres_stepmgr_job_alloc(struct xlist *request, struct xlist **allocation, struct xlist *node_gres,
			   int node_count, int node_index, int node_offset, uint32_t job_id,
			   char *node_name, bitstr_t *cores, bool is_new);
int gres_stepmgr_job_dealloc(struct xlist *job_gres, struct xlist *node_gres, int node_offset,
			     uint32_t job_id, char *node_name, bool is_old, bool is_resize);
#else
int gres_ctld_job_alloc(struct xlist *request, struct xlist **allocation, struct xlist *node_gres,
			int node_count, int node_index, int node_offset, uint32_t job_id,
			char *node_name, bitstr_t *cores, bool is_new);
int gres_ctld_job_dealloc(struct xlist *job_gres, struct xlist *node_gres, int node_offset,
			  uint32_t job_id, char *node_name, bool is_old, bool is_resize);
#endif
void *slurm_list_find_first(struct xlist *list, int (*matches)(void *, void *), void *key);
struct xlist *gres_node_state_list_dup(struct xlist *node_gres);
char *gres_get_node_used(struct xlist *node_gres);
int gres_node_config_unpack(buf_t *buffer, char *node_name);
void cr_init_global_core_data(node_record_t **nodes, int count);
plugin_context_t *plugin_context_create(const char *kind, const char *name, void *functions[],
					const char *function_names[], size_t names_size);

/*
 * Slurm's private functions and variables. abi-check compiles this file after the
 * real headers, where a wrong signature is an error. A slurm_ name is Slurm's alias
 * for plugins.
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

uint32_t gres_build_id(char *name);
int gres_node_config_pack(buf_t *buffer);
int gres_node_config_unpack(buf_t *buffer, char *node_name);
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
node_record_t *next_node(int *index);
node_record_t *find_node_record2(char *name);

#if THIS_RELEASE >= RELEASE(26, 5)
void print_sluid(const sluid_t sluid, char *buffer, size_t size);
#endif

extern slurm_conf_t slurm_conf;

/* In slurmctld only. */
void lock_slurmctld(slurmctld_lock_t levels);
void unlock_slurmctld(slurmctld_lock_t levels);
part_record_t *find_part_record(char *name);
extern part_record_t *default_part_loc;

/* In slurmd only, so found with dlsym. */
extern slurmd_conf_t *conf;

#if FREES_SHARED_CARDS
bool slurm_running_in_slurmctld(void);
#endif
#if KEEPS_REQUEUED_GRES
extern struct xlist *job_list;
#endif
#if FORGETS_CARDS
void slurm_bit_free(bitstr_t **bits);
#endif

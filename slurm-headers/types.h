/* Slurm's private types. abi-check finds a structure by the line that ends it. */

typedef struct {
	uint32_t config_flags;
	uint64_t count;
	uint32_t cpu_cnt;
	char *cpus;
	bitstr_t *cpus_bitmap;
	char *file;
	char *links;
	char *name;
	char *type_name;
	char *unique_id;
	uint32_t plugin_id;
} gres_slurmd_conf_t;
typedef struct opaque_stepd_step_rec stepd_step_rec_t;

typedef struct {
	uint32_t cpu_cnt;
#if THIS_RELEASE >= RELEASE(23, 2)
	char *gres_name;
#endif
	bool in_slurmd;
	int (*xcpuinfo_mac_to_abs)(char *, char **);
} node_config_load_t;

typedef struct {
	uint32_t major;
	uint32_t minor;
	unsigned type;
} gres_device_id_t;

typedef struct {
	int index;
	int alloc;
	gres_device_id_t dev_desc;
	int dev_num;
#if THIS_RELEASE >= RELEASE(25, 11)
	uint32_t flags;
#endif
	char *path;
	char *unique_id;
} gres_device_t;

typedef struct {
	uint32_t plugin_id;
	uint32_t node_cnt;
	char *node_list;
	bitstr_t **gres_bit_alloc;
	uint64_t *gres_cnt_node_alloc;
} gres_prep_t;

typedef struct {
	unsigned assoc;
	unsigned file;
	unsigned qos;
	unsigned res;
	unsigned tres;
	unsigned user;
	unsigned wckey;
} assoc_mgr_lock_t;

/* Reached only through pointers; fields.h lists the members that we read. */
typedef struct opaque_buf buf_t;
typedef struct opaque_config_record config_record_t;
typedef struct opaque_gres_job_state gres_job_state_t;
typedef struct opaque_gres_node_state gres_node_state_t;
typedef struct opaque_gres_state gres_state_t;
typedef struct opaque_gres_step_state gres_step_state_t;
typedef struct opaque_job_record job_record_t;
typedef struct opaque_node_record node_record_t;
typedef struct opaque_part_record part_record_t;
typedef struct opaque_plugin_context plugin_context_t;
typedef struct opaque_resv_exc resv_exc_t;
typedef struct opaque_slurm_opt slurm_opt_t;
typedef struct opaque_slurmctld_resv slurmctld_resv_t;
typedef struct opaque_slurmd_conf slurmd_conf_t;
typedef struct opaque_step_record step_record_t;
typedef struct opaque_will_run_data will_run_data_t;

typedef unsigned gres_internal_flags_t;

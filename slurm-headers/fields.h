/*
 * The members that we read from Slurm's large private structures, by byte offset.
 * The includer defines FIELD(structure, member, type, offsets...). The columns are
 * 22.05, 23.02, 23.11, 24.05, 24.11, 25.05, 25.11 and 26.05; abi-check prints them.
 */

FIELD(buf_t, head, char *, 8, 8, 8, 8, 8, 8, 8, 8)
FIELD(buf_t, processed, uint32_t, 20, 20, 20, 20, 20, 20, 20, 20)

FIELD(gres_state_t, config_flags, uint32_t, 0, 0, 0, 0, 0, 0, 0, 0)
FIELD(gres_state_t, plugin_id, uint32_t, 4, 4, 4, 4, 4, 4, 4, 4)
FIELD(gres_state_t, gres_data, void *, 8, 8, 8, 8, 8, 8, 8, 8)

/* The job state grew by 8 bytes in 26.05.5. */
#define LATE_26_05 (SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 5) ? 8 : 0)
FIELD(gres_job_state_t, node_cnt, uint32_t, 112, 112, 120, 136, 136, 136, 136, 136 + LATE_26_05)
FIELD(gres_job_state_t, gres_bit_alloc, bitstr_t **, 120, 120, 128, 144, 144, 144, 144, 144 + LATE_26_05)
FIELD(gres_job_state_t, gres_cnt_node_alloc, uint64_t *, 128, 128, 136, 152, 152, 152, 152, 152 + LATE_26_05)

FIELD(gres_node_state_t, gres_cnt_found, uint64_t, 8, 8, 8, 8, 8, 8, 8, 8)
FIELD(gres_node_state_t, gres_cnt_config, uint64_t, 16, 16, 16, 16, 16, 16, 16, 16)
FIELD(gres_node_state_t, gres_bit_alloc, bitstr_t *, 56, 56, 56, 56, 56, 56, 56, 56)
FIELD(gres_node_state_t, topo_cnt, uint16_t, 64, 64, 64, 64, 64, 64, 64, 64)
FIELD(gres_node_state_t, topo_core_bitmap, bitstr_t **, 80, 80, 80, 80, 80, 80, 80, 80)
FIELD(gres_node_state_t, topo_gres_cnt_alloc, uint64_t *, 96, 96, 96, 104, 104, 104, 104, 104)
FIELD(gres_node_state_t, topo_gres_cnt_avail, uint64_t *, 104, 104, 104, 112, 112, 112, 112, 112)
FIELD(gres_node_state_t, topo_type_name, char **, 120, 120, 120, 128, 128, 128, 128, 128)

FIELD(node_record_t, cpus, uint16_t, 104, 104, 104, 104, 112, 144, 144, 120)
FIELD(node_record_t, config_ptr, config_record_t *, 64, 64, 64, 64, 72, 104, 104, 80)
FIELD(node_record_t, gres_list, struct xlist *, 176, 176, 184, 192, 200, 232, 232, 208)
FIELD(node_record_t, name, char *, 232, 232, 256, 264, 272, 304, 304, 280)
FIELD(node_record_t, node_state, uint32_t, 280, 280, 304, 312, 320, 352, 352, 328)
FIELD(node_record_t, tot_cores, uint16_t, 448, 480, 504, 504, 512, 544, 568, 552)

/* The partition record grew by 8 bytes in 23.02.3. */
#define EARLY_23_02 (SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(23, 2, 3) ? 8 : 0)
FIELD(part_record_t, max_share, uint16_t, 184, 208 - EARLY_23_02, 208, 208, 208, 208, 208, 204)
FIELD(part_record_t, node_bitmap, bitstr_t *, 208, 232 - EARLY_23_02, 232, 232, 240, 240, 240, 232)

FIELD(config_record_t, gres, char *, 40, 40, 40, 40, 40, 40, 40, 40)

FIELD(slurmd_conf_t, sockets, uint16_t, 60, 60, 4156, 4156, 4156, 4156, 4156, 4156)
FIELD(slurmd_conf_t, cores, uint16_t, 88, 88, 4184, 4184, 4184, 4184, 4184, 4184)
FIELD(slurmd_conf_t, block_map_size, uint16_t, 128, 136, 4232, 4232, 4232, 4232, 4232, 4232)
FIELD(slurmd_conf_t, node_name, char *, 168, 176, 4272, 4272, 4272, 4264, 4264, 4264)

FIELD(stepd_step_rec_t, step_id, slurm_step_id_t, 112, 112, 112, 112, 112, 112, 112, 112)
FIELD(stepd_step_rec_t, env, char **, 256, 256, 272, 272, 280, 288, 288, 288)
FIELD(stepd_step_rec_t, uid, uid_t, 352, 352, 368, 368, 376, 384, 384, 384)
/* It moved in 23.02.1. */
#define FIRST_23_02 (SLURM_VERSION_NUMBER == SLURM_VERSION_NUM(23, 2, 0) ? 88 : 0)
FIELD(stepd_step_rec_t, job_gres_list, struct xlist *, 648, 736 - FIRST_23_02, 752, 752, 760, 768, 768, 768)

/* Only the guards against these bugs need these, and those releases no longer change. */
#if FREES_SHARED_CARDS
FIELD(job_record_t, job_state, uint32_t, 408, 432, 448)
FIELD(job_record_t, tres_per_node, char *, 920, 952, 992)
#endif
#if KEEPS_REQUEUED_GRES
FIELD(job_record_t, gres_list_alloc, struct xlist *, 280, 304)
FIELD(job_record_t, step_list, struct xlist *, 840, 872)
FIELD(step_record_t, gres_list_alloc, struct xlist *, 96, 104)
#endif
#if FORGETS_CARDS
FIELD(gres_node_state_t, topo_gres_bitmap, bitstr_t **, 88)
FIELD(gres_node_state_t, topo_type_id, uint32_t *, 112)
FIELD(job_record_t, gres_list_req, struct xlist *, 264)
#endif

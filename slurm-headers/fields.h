/*
 * The members that we read from Slurm's large private structures, by byte offset.
 * The includer defines FIELD(structure, member, type, offsets...) and SIZE(structure, bytes...). The columns are
 * 22.05, 23.02, 23.11, 24.05, 24.11, 25.05, 25.11 and 26.05; abi-check prints them.
 */

FIELD(buf_t, head, char *, 8, 8, 8, 8, 8, 8, 8, 8)
FIELD(buf_t, size, uint32_t, 16, 16, 16, 16, 16, 16, 16, 16)
FIELD(buf_t, processed, uint32_t, 20, 20, 20, 20, 20, 20, 20, 20)

FIELD(gres_state_t, config_flags, uint32_t, 0, 0, 0, 0, 0, 0, 0, 0)
FIELD(gres_state_t, plugin_id, uint32_t, 4, 4, 4, 4, 4, 4, 4, 4)
FIELD(gres_state_t, gres_data, void *, 8, 8, 8, 8, 8, 8, 8, 8)
FIELD(gres_state_t, state_type, unsigned, 24, 24, 24, 24, 24, 24, 24, 24)

/* The job state and the job record grew by 8 bytes in 26.05.5. */
#define LATE_26_05 (SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(26, 5, 5) ? 8 : 0)
SIZE(gres_job_state_t, 152, 152, 176, 192, 192, 192, 192, 192 + LATE_26_05)
FIELD(gres_job_state_t, type_id, uint32_t, 0, 0, 0, 0, 0, 0, 0, 0)
FIELD(gres_job_state_t, gres_per_job, uint64_t, 24, 24, 24, 24, 24, 24, 24, 24)
FIELD(gres_job_state_t, gres_per_node, uint64_t, 32, 32, 32, 32, 32, 32, 32, 32 + LATE_26_05)
FIELD(gres_job_state_t, gres_per_task, uint64_t, 48, 48, 48, 48, 48, 48, 48, 48 + LATE_26_05)
FIELD(gres_job_state_t, total_node_cnt, uint32_t, 80, 80, 80, 80, 80, 80, 80, 80 + LATE_26_05)
FIELD(gres_job_state_t, gres_bit_select, bitstr_t **, 88, 88, 88, 88, 88, 88, 88, 88 + LATE_26_05)
FIELD(gres_job_state_t, gres_cnt_node_select, uint64_t *, 96, 96, 96, 96, 96, 96, 96, 96 + LATE_26_05)
FIELD(gres_job_state_t, total_gres, uint64_t, 104, 104, 112, 128, 128, 128, 128, 128 + LATE_26_05)
FIELD(gres_job_state_t, node_cnt, uint32_t, 112, 112, 120, 136, 136, 136, 136, 136 + LATE_26_05)
FIELD(gres_job_state_t, gres_bit_alloc, bitstr_t **, 120, 120, 128, 144, 144, 144, 144, 144 + LATE_26_05)
FIELD(gres_job_state_t, gres_cnt_node_alloc, uint64_t *, 128, 128, 136, 152, 152, 152, 152, 152 + LATE_26_05)

FIELD(job_record_t, bit_flags, uint64_t, 112, 112, 112, 112, 112, 120, 144, 144)
FIELD(job_record_t, gres_list_req, struct xlist *, 264, 288, 296, 296, 296, 296, 320, 344 + LATE_26_05)
FIELD(job_record_t, gres_list_alloc, struct xlist *, 280, 304, 312, 312, 312, 312, 336, 360 + LATE_26_05)
FIELD(job_record_t, job_state, uint32_t, 408, 432, 448, 448, 448, 448, 488, 512 + LATE_26_05)
/* These moved in 24.11.1 and in 24.11.4. */
#define EARLY_24_11 (MICRO == 0 ? 16 : MICRO < 4 ? 8 : 0)
FIELD(job_record_t, part_ptr, part_record_t *, 608, 640, 664, 664, 680 - EARLY_24_11, 688, 728, 776 + LATE_26_05)
FIELD(job_record_t, step_list, struct xlist *, 840, 872, 912, 920, 944 - EARLY_24_11, 944, 984, 1056 + LATE_26_05)
FIELD(job_record_t, tres_per_node, char *, 920, 952, 992, 1008, 1032 - EARLY_24_11, 1032, 1080, 1160 + LATE_26_05)
FIELD(job_record_t, tres_per_task, char *, 936, 968, 1008, 1024, 1048 - EARLY_24_11, 1048, 1096, 1176 + LATE_26_05)

FIELD(step_record_t, start_time, time_t, 224, 232, 256, 248, 248, 256, 256, 264)

#if SLURM_VERSION_NUMBER >= SLURM_VERSION_NUM(23, 11, 4)
FIELD(gres_node_state_t, alt_gres, gres_state_t *, 0, 0, 0, 0, 0, 0, 0, 0)
#else
FIELD(gres_node_state_t, alt_gres_ns, gres_node_state_t *, 0, 0, 0)
#endif
FIELD(gres_node_state_t, gres_cnt_found, uint64_t, 8, 8, 8, 8, 8, 8, 8, 8)
FIELD(gres_node_state_t, gres_cnt_config, uint64_t, 16, 16, 16, 16, 16, 16, 16, 16)
FIELD(gres_node_state_t, gres_cnt_avail, uint64_t, 32, 32, 32, 32, 32, 32, 32, 32)
FIELD(gres_node_state_t, gres_cnt_alloc, uint64_t, 48, 48, 48, 48, 48, 48, 48, 48)
FIELD(gres_node_state_t, gres_bit_alloc, bitstr_t *, 56, 56, 56, 56, 56, 56, 56, 56)
FIELD(gres_node_state_t, topo_cnt, uint16_t, 64, 64, 64, 64, 64, 64, 64, 64)
FIELD(gres_node_state_t, link_len, int, 68, 68, 68, 68, 68, 68, 68, 68)
FIELD(gres_node_state_t, links_cnt, int **, 72, 72, 72, 72, 72, 72, 72, 72)
FIELD(gres_node_state_t, topo_core_bitmap, bitstr_t **, 80, 80, 80, 80, 80, 80, 80, 80)
FIELD(gres_node_state_t, topo_gres_cnt_alloc, uint64_t *, 96, 96, 96, 104, 104, 104, 104, 104)
FIELD(gres_node_state_t, topo_gres_cnt_avail, uint64_t *, 104, 104, 104, 112, 112, 112, 112, 112)
FIELD(gres_node_state_t, topo_type_id, uint32_t *, 112, 112, 112, 120, 120, 120, 120, 120)
FIELD(gres_node_state_t, topo_type_name, char **, 120, 120, 120, 128, 128, 128, 128, 128)

FIELD(node_record_t, cpus, uint16_t, 104, 104, 104, 104, 112, 144, 144, 120)
FIELD(node_record_t, config_ptr, config_record_t *, 64, 64, 64, 64, 72, 104, 104, 80)
FIELD(node_record_t, features, char *, 136, 136, 144, 136, 144, 176, 176, 152)
FIELD(node_record_t, gres_list, struct xlist *, 176, 176, 184, 192, 200, 232, 232, 208)
FIELD(node_record_t, index, uint32_t, 184, 184, 192, 200, 208, 240, 240, 216)
FIELD(node_record_t, name, char *, 232, 232, 256, 264, 272, 304, 304, 280)
FIELD(node_record_t, node_state, uint32_t, 280, 280, 304, 312, 320, 352, 352, 328)
FIELD(node_record_t, sched_weight, uint64_t, 376, 408, 432, 432, 440, 472, 488, 472)
FIELD(node_record_t, tot_cores, uint16_t, 448, 480, 504, 504, 512, 544, 568, 552)

/* The partition record grew by 8 bytes in 23.02.3. */
#define EARLY_23_02 (SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(23, 2, 3) ? 8 : 0)
#if THIS_RELEASE >= RELEASE(24, 5)
FIELD(part_record_t, flags, uint32_t, 0, 0, 0, 168, 168, 168, 168, 168)
#else
FIELD(part_record_t, flags, uint16_t, 144, 168 - EARLY_23_02, 168)
#endif
FIELD(part_record_t, job_defaults_list, struct xlist *, 152, 176 - EARLY_23_02, 176, 176, 176, 176, 176, 176)
FIELD(part_record_t, max_share, uint16_t, 184, 208 - EARLY_23_02, 208, 208, 208, 208, 208, 204)
FIELD(part_record_t, name, char *, 200, 224 - EARLY_23_02, 224, 224, 232, 232, 232, 224)
FIELD(part_record_t, node_bitmap, bitstr_t *, 208, 232 - EARLY_23_02, 232, 232, 240, 240, 240, 232)
FIELD(part_record_t, qos_ptr, slurmdb_qos_rec_t *, 264, 288 - EARLY_23_02, 288, 288, 296, 296, 296, 288)

FIELD(slurmctld_resv_t, flags, uint64_t, 120, 128, 128, 128, 128, 128, 144, 144)
FIELD(slurmctld_resv_t, node_bitmap, bitstr_t *, 176, 184, 192, 192, 192, 192, 208, 208)
FIELD(slurmctld_resv_t, partition, char *, 200, 208, 216, 216, 216, 216, 232, 232)

FIELD(config_record_t, gres, char *, 40, 40, 40, 40, 40, 40, 40, 40)

FIELD(slurmd_conf_t, sockets, uint16_t, 60, 60, 4156, 4156, 4156, 4156, 4156, 4156)
FIELD(slurmd_conf_t, cores, uint16_t, 88, 88, 4184, 4184, 4184, 4184, 4184, 4184)
FIELD(slurmd_conf_t, block_map_size, uint16_t, 128, 136, 4232, 4232, 4232, 4232, 4232, 4232)
FIELD(slurmd_conf_t, node_name, char *, 168, 176, 4272, 4272, 4272, 4264, 4264, 4264)

/*
 * These follow a pthread_mutex_t, which has 48 bytes on aarch64 and 40 on x86-64.
 * 23.02.1 put a second one, and a condition, before job_gres_list.
 */
#define FIRST_23_02(bytes) (SLURM_VERSION_NUMBER == SLURM_VERSION_NUM(23, 2, 0) ? bytes : 0)
#ifdef __aarch64__
FIELD(stepd_step_rec_t, step_id, slurm_step_id_t, 120, 120, 120, 120, 120, 120, 120, 120)
FIELD(stepd_step_rec_t, env, char **, 264, 264, 280, 280, 288, 296, 296, 296)
FIELD(stepd_step_rec_t, uid, uid_t, 360, 360, 376, 376, 384, 392, 392, 392)
FIELD(stepd_step_rec_t, job_gres_list, struct xlist *, 656, 752 - FIRST_23_02(96), 768, 768, 776, 784, 784, 784)
#else
FIELD(stepd_step_rec_t, step_id, slurm_step_id_t, 112, 112, 112, 112, 112, 112, 112, 112)
FIELD(stepd_step_rec_t, env, char **, 256, 256, 272, 272, 280, 288, 288, 288)
FIELD(stepd_step_rec_t, uid, uid_t, 352, 352, 368, 368, 376, 384, 384, 384)
FIELD(stepd_step_rec_t, job_gres_list, struct xlist *, 648, 736 - FIRST_23_02(88), 752, 752, 760, 768, 768, 768)
#endif

/* Older releases lack these, and have 0 in their columns. */
#if THIS_RELEASE >= RELEASE(23, 11)
FIELD(gres_job_state_t, gres_per_bit_select, uint64_t **, 0, 0, 104, 104, 104, 104, 104, 104 + LATE_26_05)
FIELD(gres_job_state_t, gres_per_bit_alloc, uint64_t **, 0, 0, 144, 160, 160, 160, 160, 160 + LATE_26_05)
FIELD(gres_job_state_t, gres_per_bit_step_alloc, uint64_t **, 0, 0, 168, 184, 184, 184, 184, 184 + LATE_26_05)
FIELD(resv_exc_t, gres_list_exc, struct xlist *, 0, 0, 24, 24, 24, 24, 24, 24)
FIELD(resv_exc_t, gres_list_inc, struct xlist *, 0, 0, 32, 32, 32, 32, 32, 32)
#endif

#if KEEPS_REQUEUED_GRES
FIELD(step_record_t, gres_list_alloc, struct xlist *, 96, 104)
#endif
#if FORGETS_CARDS
FIELD(gres_job_state_t, type_name, char *, 8)
#endif

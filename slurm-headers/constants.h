/* Slurm's private constants. abi-check compares each with the real one. */

#define GRES_MAGIC 0x438a34d4

#define GRES_CONF_HAS_MULT (1 << 0)
#define GRES_CONF_HAS_FILE (1 << 1)
#define GRES_CONF_HAS_TYPE (1 << 2)
#define GRES_CONF_COUNT_ONLY (1 << 3)
#define GRES_CONF_ENV_NVML (1 << 5)
#define GRES_CONF_ENV_RSMI (1 << 6)
#define GRES_CONF_ENV_OPENCL (1 << 7)
#define GRES_CONF_ENV_DEF (1 << 8)
#define GRES_CONF_SHARED (1 << 9)
#define GRES_CONF_ENV_ONEAPI (1 << 11)
#if THIS_RELEASE >= RELEASE(26, 5)
#define GRES_CONF_UUID (1 << 14)
#endif

#define GRES_CONF_ENV_SET 0x8e0

#define GRES_AUTODETECT_GPU_NVML 1
#define GRES_INTERNAL_FLAG_VERBOSE 1

#define DEV_TYPE_NONE 0
#define DEV_TYPE_BLOCK 1
#define DEV_TYPE_CHAR 2

#define SELECT_MODE_RUN_NOW 0
#define SELECT_MODE_TEST_ONLY 1

#define GRES_STATE_TYPE_NODE 1

#define ACCOUNTING_ENFORCE_LIMITS (1 << 1)
#define READ_LOCK 1

/* The sizes of the two structures that we copy whole. */
#define GRES_STATE_BYTES 32
#if THIS_RELEASE >= RELEASE(24, 5)
#define GRES_NODE_STATE_BYTES 176
#else
#define GRES_NODE_STATE_BYTES 168
#endif

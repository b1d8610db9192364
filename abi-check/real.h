/* Slurm's own declarations of everything in slurm-headers/. */
#include "config.h"

#include "src/common/slurm_xlator.h"

#include "src/common/assoc_mgr.h"
#include "src/common/env.h"
#include "src/common/slurm_opt.h"
#include "src/slurmctld/slurmctld.h"
#include "src/slurmctld/reservation.h"
#include "src/slurmd/slurmd/slurmd.h"
#include "src/slurmd/slurmstepd/slurmstepd_job.h"

#include "release.h"

#if THIS_RELEASE >= RELEASE(23, 2)
#include "src/interfaces/gpu.h"
#include "src/interfaces/gres.h"
#include "src/interfaces/select.h"
#else
#include "src/common/gpu.h"
#include "src/common/gres.h"
#include "src/common/select.h"
#endif

#if THIS_RELEASE <= RELEASE(24, 5)
#include "src/common/run_in_daemon.h"
#endif

#if THIS_RELEASE >= RELEASE(26, 5)
#include "src/common/sluid.h"
#endif

#if THIS_RELEASE >= RELEASE(24, 5)
#include "src/stepmgr/gres_stepmgr.h"
#else
#include "src/slurmctld/gres_ctld.h"
#endif

#define GRES_STATE_BYTES sizeof(gres_state_t)
#define GRES_NODE_STATE_BYTES sizeof(gres_node_state_t)

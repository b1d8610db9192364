/* The Slurm release being built for, and the releases that are supported. */
#ifndef GPU_MEM_RELEASE_H
#define GPU_MEM_RELEASE_H

#include <slurm/slurm_version.h>

#define RELEASE(major, minor) SLURM_VERSION_NUM(major, minor, 0)
#define THIS_RELEASE (SLURM_VERSION_NUMBER & ~0xff)

/* PER_RELEASE picks this release's column from a row of fields.h. */
#if THIS_RELEASE == RELEASE(22, 5)
#define PER_RELEASE(a, ...) a
#elif THIS_RELEASE == RELEASE(23, 2)
#define PER_RELEASE(a, b, ...) b
#elif THIS_RELEASE == RELEASE(23, 11)
#define PER_RELEASE(a, b, c, ...) c
#elif THIS_RELEASE == RELEASE(24, 5)
#define PER_RELEASE(a, b, c, d, ...) d
#elif THIS_RELEASE == RELEASE(24, 11)
#define PER_RELEASE(a, b, c, d, e, ...) e
#elif THIS_RELEASE == RELEASE(25, 5)
#define PER_RELEASE(a, b, c, d, e, f, ...) f
#elif THIS_RELEASE == RELEASE(25, 11)
#define PER_RELEASE(a, b, c, d, e, f, g, ...) g
#elif THIS_RELEASE == RELEASE(26, 5)
#define PER_RELEASE(a, b, c, d, e, f, g, h, ...) h
#else
#error "slurm-gpu-mem supports Slurm 22.05, 23.02, 23.11, 24.05, 24.11, 25.05, 25.11 and 26.05, and these headers are from another release. Point SLURM_INCLUDE_DIR at a supported one, or add the release as docs/versions.md describes."
#endif

/*
 * The micro releases that fields.h is right for. Private layouts can change in any, and a wrong one
 * crashes a daemon, so build-script/ builds for another only from its source or debug information.
 */
#define MICRO (SLURM_VERSION_NUMBER & 0xff)
#define MICRO_IS_KNOWN PER_RELEASE(MICRO <= 11, MICRO <= 8, MICRO <= 11, MICRO <= 8, MICRO <= 7, \
				   MICRO <= 8, MICRO <= 7, MICRO <= 3 || MICRO == 5)

/* Whether a requeued job can run again without its GRES (SchedMD bug 16121). */
#define KEEPS_REQUEUED_GRES (SLURM_VERSION_NUMBER < SLURM_VERSION_NUM(23, 2, 2))

/* Whether a new controller has no table of a node's cards (SchedMD bug 14557). */
#define FORGETS_CARDS (THIS_RELEASE == RELEASE(22, 5))

#ifndef __LP64__
#error "slurm-gpu-mem knows Slurm's private structures on 64-bit Linux only."
#endif

#endif

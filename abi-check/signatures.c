/* Repeats our declarations after Slurm's, or with REAL_PLUGIN after that plugin's hooks. */
#include "real.h"

#ifdef REAL_PLUGIN
#include REAL_PLUGIN
#include "hooks.h"
#else
/* A name that Slurm no longer declares is an error too. */
#include "functions_exist.h"
#include "functions.h"
#endif

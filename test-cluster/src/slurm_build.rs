//! What the Slurm under test was built with. A site's own build may lack what a distribution's has.

use std::path::Path;
use std::process::Command;

use crate::sandbox::slurm_prefix;
use crate::setup::required_variable;
use crate::skipped;

pub fn slurm_has_plugin(name: &str) -> bool {
    Path::new(&required_variable("SLURM_PLUGIN_DIR"))
        .join(name)
        .exists()
}

/// If so, it says that the scenario is skipped.
pub fn slurm_lacks_lua() -> bool {
    let lacks = !slurm_has_plugin("job_submit_lua.so");
    if lacks {
        skipped("it was built without Lua");
    }
    lacks
}

/// As [`slurm_lacks_lua`]. Only hwloc can be told of the sockets and cores of [`Setup::topology`](crate::Setup::topology).
pub fn slurm_lacks_hwloc() -> bool {
    let slurmd = format!("{}/sbin/slurmd", slurm_prefix());
    let libraries = Command::new("ldd").arg(slurmd).output().unwrap().stdout;
    let lacks = !String::from_utf8_lossy(&libraries).contains("libhwloc");
    if lacks {
        skipped("it was built without hwloc");
    }
    lacks
}

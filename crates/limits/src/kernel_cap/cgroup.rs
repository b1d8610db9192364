//! A job's cgroup in version 2 of the hierarchy, and its controllers.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use gpu_mem_inside::index::above_step;
use gpu_mem_model::{Result, error, refuse};
use gpu_mem_vendor::cap::{CGROUP_ROOT, Cap};

/// That of the calling slurmstepd's job.
pub fn of_own_job() -> Result<PathBuf> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let unified = cgroups.lines().find_map(|line| line.strip_prefix("0::/"));
    let job = unified.and_then(above_step).ok_or_else(not_of_version_2)?;
    Ok(Path::new(CGROUP_ROOT).join(job))
}

pub fn not_of_version_2() -> gpu_mem_model::Error {
    error!(
        ClusterSetting,
        "Slurm does not track jobs by version 2 of cgroups",
        "boot with cgroup v2, and write CgroupPlugin=cgroup/v2 in cgroup.conf and ProctrackType=proctrack/cgroup in slurm.conf"
    )
}

fn lists(file: &Path, controller: &str) -> bool {
    let listed = fs::read_to_string(file).unwrap_or_default();
    listed.split_whitespace().any(|name| name == controller)
}

pub fn has_controller(cgroup: &Path, controller: &str) -> bool {
    lists(&cgroup.join("cgroup.controllers"), controller)
}

/// The one that the driver of this cap goes by.
pub fn controller_for(cap: &dyn Cap) -> Result<&'static str> {
    let is_there = |name: &&str| has_controller(Path::new(CGROUP_ROOT), name);
    let Some(controller) = cap.controllers().iter().copied().find(is_there) else {
        let names = cap.controllers().join(" or ");
        refuse!(
            Driver,
            "{CGROUP_ROOT} has no {names} controller",
            "use cgroup v2, and a kernel that is built with one"
        );
    };
    Ok(controller)
}

/// Gives `cgroup` the controller, which each cgroup from the root down must hand on. The job's own does
/// not, as under `misc` a limit on a step would replace the job's.
///
/// It is never taken away again, as other jobs' limits would go with it.
pub fn enable(controller: &str, cgroup: &Path) -> Result {
    let above = cgroup.ancestors().skip(1);
    let above: Vec<_> = above
        .take_while(|one| one.starts_with(CGROUP_ROOT))
        .collect();
    for path in above
        .iter()
        .rev()
        .map(|one| one.join("cgroup.subtree_control"))
    {
        if lists(&path, controller) {
            continue;
        }
        let file = File::options().write(true).open(&path);
        let written = file.and_then(|mut file| file.write_all(format!("+{controller}").as_bytes()));
        if let Err(cause) = written {
            let path = path.display();
            refuse!(
                Driver,
                "cannot enable {controller} in {path}: {cause}",
                "see that root can write +{controller} there"
            );
        }
    }
    Ok(())
}

/// The processes in it and below it.
pub fn pids_in(cgroup: &Path) -> Vec<u32> {
    let own = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let mut pids: Vec<_> = own.lines().filter_map(|pid| pid.parse().ok()).collect();
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            pids.extend(pids_in(&entry.path()));
        }
    }
    pids
}

pub fn has_processes(cgroup: &Path) -> bool {
    let events = fs::read_to_string(cgroup.join("cgroup.events")).unwrap_or_default();
    events.lines().any(|line| line == "populated 1")
}

//! Keeps the links by which a process finds its job. [`gpu_mem_inside::index`] reads them.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use gpu_mem_inside::index::INDEX;

use crate::files;
use crate::job::JobFolder;

/// It serves every node of the host.
pub struct Index(PathBuf);

impl Index {
    pub fn under(root: &Path) -> Self {
        Self(root.join(INDEX))
    }

    /// Links each name to the job's folder, in place of what a killed slurmstepd may have left.
    pub fn add(&self, names: &[String], job: &JobFolder) -> io::Result<()> {
        files::make_folder(&self.0)?;
        for name in names {
            let link = self.0.join(name);
            match symlink(&job.0, &link) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    if !self.is_live(name) {
                        fs::remove_file(&link)?;
                        symlink(&job.0, &link)?;
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn is_live(&self, name: &str) -> bool {
        let link = self.0.join(name);
        match name.parse() {
            Ok(stepd) => JobFolder(link).has_live_stepd(stepd),
            Err(_) => link.exists(),
        }
    }

    /// Removes those of the names whose slurmstepd or job has ended.
    pub fn prune(&self, names: &[String]) {
        for name in names.iter().filter(|name| !self.is_live(name)) {
            let _ = fs::remove_file(self.0.join(name));
        }
    }

    pub fn sweep(&self) {
        self.prune(&files::names_in(&self.0));
    }
}

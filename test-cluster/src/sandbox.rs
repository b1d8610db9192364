//! The namespaces that one cluster lives in; see sandbox.sh.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use crate::ROOT;
use crate::cgroups::Cgroups;

pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Where the Slurm under test is installed.
pub fn slurm_prefix() -> String {
    env::var("SLURM_PREFIX").unwrap_or_else(|_| "/usr".to_owned())
}

/// The product's commands, then Slurm's, then the system's.
pub fn path() -> String {
    let slurm = slurm_prefix();
    format!("{ROOT}/bin:{slurm}/sbin:{slurm}/bin:{SYSTEM_PATH}")
}

pub struct Sandbox {
    /// sandbox.sh, which ends every process inside when its standard input closes.
    keeper: Child,
    /// The process whose namespaces commands enter.
    pid: String,
    cgroups: Cgroups,
}

impl Sandbox {
    pub fn new(cgroups: Cgroups) -> Self {
        let is_root = uzers::get_effective_uid() == 0;
        assert!(is_root, "the test cluster needs root: use `make test`");
        let mut keeper = Command::new("unshare")
            .args([
                "--mount",
                "bash",
                "-c",
                include_str!("../sandbox.sh"),
                "sandbox.sh",
            ])
            .arg(cgroups.name())
            .env("PATH", SYSTEM_PATH)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Out of reach of Ctrl-C, so that it lives to clean up.
            .process_group(0)
            .spawn()
            .expect("cannot run unshare, from util-linux");
        let mut pid = String::new();
        BufReader::new(keeper.stdout.as_mut().unwrap())
            .read_line(&mut pid)
            .unwrap();
        assert!(
            !pid.is_empty(),
            "cannot make namespaces; for a container, see docker/run-sandboxed"
        );
        Self {
            keeper,
            pid: pid.trim().to_owned(),
            cgroups,
        }
    }

    /// nsenter can enter the namespace of the cluster's cgroup, but not the cgroup. Each command gets a
    /// new one, as slurmd 24.11 makes children in the cgroup that it starts in, which then takes no process.
    fn joining_cgroup(&self) -> &[&str] {
        const JOIN: &str = r#"own=$(mktemp -d /sys/fs/cgroup/command.XXXXXX) && chmod 755 $own &&
            echo 0 >$own/cgroup.procs && exec "$@""#;
        match self.cgroups {
            Cgroups::V2 => &["--cgroup", "sh", "-c", JOIN, "-"],
            _ => &[],
        }
    }

    /// A command, still without its program, that will run inside with a clean environment.
    pub fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command
            .args(["--target", &self.pid, "--mount", "--net", "--uts", "--ipc"])
            .arg(format!("--pid=/proc/{}/ns/pid_for_children", self.pid))
            .args(self.joining_cgroup())
            .args(["env", "--chdir", &format!("{ROOT}/work")])
            .env_clear()
            .env("PATH", path())
            .env("SLURM_CONF", format!("{ROOT}/slurm.conf"));
        command
    }

    /// Where a path inside is seen from outside.
    pub fn outside(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }

    /// Writes a file inside, and makes its folder.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.outside(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // `wait` first closes the keeper's standard input, which tells it to clean up.
        let _ = self.keeper.wait();
    }
}

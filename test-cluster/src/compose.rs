//! The docker-compose cluster, which `docker/cluster` brings up and down.

use std::process::Command;
use std::thread;

use crate::setup::required_variable;
use crate::{Hosts, Ran};

pub struct Compose {
    project: String,
}

impl Compose {
    /// The cluster that is already up.
    pub fn attach() -> Self {
        Self {
            project: required_variable("COMPOSE_PROJECT_NAME"),
        }
    }

    /// Runs a script as root on one host: `controller`, `backup`, `database`, `n1` or `n2`.
    pub fn on(&self, host: &str, script: &str) -> Ran {
        self.exec(host, "root", script)
    }

    /// Gives every host the config files that this one has.
    pub fn copy_config_from(&self, host: &str) {
        let save = "mkdir -p config && cp /etc/slurm/*.conf config";
        self.on(host, save).ok();
        self.on_all(
            &["controller", "backup", "n1", "n2", "login"],
            "cp config/*.conf /etc/slurm",
        );
    }

    /// Stops the controllers and then the nodes' daemons, and starts them in the same order.
    pub fn restart_slurm(&self) {
        self.on("backup", "/cluster/host stop").ok();
        self.on("controller", "/cluster/host stop").ok();
        self.on_all(&["n1", "n2"], "/cluster/host stop");
        let start = "/cluster/host start && timeout 180 sh -c 'until /cluster/host healthy; do sleep 0.1; done'";
        self.on("controller", start).ok();
        self.on_all(&["n1", "n2", "backup"], start);
    }

    fn on_all(&self, hosts: &[&str], script: &str) {
        thread::scope(|scope| {
            for host in hosts {
                scope.spawn(|| self.on(host, script).ok());
            }
        });
    }

    fn exec(&self, host: &str, user: &str, script: &str) -> Ran {
        let mut shell = Command::new("docker");
        shell.args(["exec", "--user", user, &format!("{}-{host}", self.project)]);
        shell.args(["timeout", "600", "bash", "-c"]);
        Ran::run(shell, script)
    }
}

impl Hosts for Compose {
    fn user(&self, script: &str) -> Ran {
        self.exec("login", "researcher", script)
    }

    fn admin(&self, script: &str) -> Ran {
        self.on("login", script)
    }
}

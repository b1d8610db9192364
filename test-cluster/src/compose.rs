//! The docker-compose cluster, which `docker/cluster` brings up and down.

use std::process::Command;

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

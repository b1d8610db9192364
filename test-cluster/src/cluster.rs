//! A running cluster and its daemons.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::UNIX_EPOCH;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::install;
use crate::sandbox::Sandbox;
use crate::setup::required_variable;
use crate::{Hosts, ROOT, Ran, Setup, eventually};

const CONTROLLER: &str = "slurmctld";

/// Dropping it ends its processes, and fails the scenario if a daemon ended unexpectedly.
pub struct Cluster {
    sandbox: Sandbox,
    setup: RefCell<Setup>,
    /// By node name, or `slurmctld`.
    daemons: RefCell<BTreeMap<String, Child>>,
}

impl Hosts for Cluster {
    fn user(&self, script: &str) -> Ran {
        self.run(
            &["setpriv", "--reuid=bin", "--regid=bin", "--clear-groups"],
            script,
        )
    }

    fn admin(&self, script: &str) -> Ran {
        self.run(&[], script)
    }
}

impl Cluster {
    pub(crate) fn new(setup: Setup) -> Self {
        let sandbox = Sandbox::new(setup.cgroups);
        fs::create_dir(sandbox.outside(&format!("{ROOT}/work"))).unwrap();
        install::product(&sandbox);
        let cluster = Self {
            sandbox,
            setup: setup.into(),
            daemons: RefCell::default(),
        };
        cluster.edit(|setup| setup);
        // With --benchmark, munged lets each node decode the same credential. Only a Slurm that was built
        // for several nodes on one host would overlook that it has been seen before.
        cluster
            .admin(&format!(
                "set -e; cd {ROOT}; mkdir /run/munge munge log spool state; chmod 1777 work log; chown daemon state
                 (umask 077; head -c 128 /dev/urandom >munge/key)
                 munged --force --benchmark --socket=/run/munge/munge.socket.2 --key-file={ROOT}/munge/key \
                   --pid-file={ROOT}/munge/pid --log-file={ROOT}/munge/log --seed-file={ROOT}/munge/seed"
            ))
            .ok();
        cluster
    }

    fn enter(&self) -> Command {
        let mut command = self.sandbox.enter();
        // As arguments of `env`, since they name files that only the inside has.
        let variables = install::environment(&self.setup.borrow()).into_iter();
        command.args(variables.map(|(name, value)| format!("{name}={value}")));
        command
    }

    /// `wrapper` is a command, such as `setpriv`, that goes in front of the shell.
    fn run(&self, wrapper: &[&str], script: &str) -> Ran {
        let mut shell = self.enter();
        shell.args(wrapper).args(["timeout", "600", "bash", "-c"]);
        Ran::run(shell, script)
    }

    /// Changes the config files and the machine. The daemons are not told.
    pub fn edit(&self, change: impl FnOnce(Setup) -> Setup) {
        let setup = change(self.setup.borrow().clone());
        for (name, text) in setup.config_files() {
            self.sandbox.write(&format!("{ROOT}/{name}"), text);
        }
        for (name, text) in &setup.files {
            self.sandbox.write(&format!("{ROOT}/{name}"), text);
            self.admin(&format!("chmod 755 {ROOT}/{name}")).ok();
        }
        self.admin(&install::machine(&self.sandbox, &setup)).ok();
        self.setup.replace(setup);
    }

    /// Lets the scenario change /etc, for the cluster alone.
    pub fn own_etc(&self) {
        self.admin(&format!(
            "set -e; cd {ROOT}; mkdir etc etc.work
             mount -t overlay -o lowerdir=/etc,upperdir=$PWD/etc,workdir=$PWD/etc.work overlay /etc"
        ))
        .ok();
    }

    /// Where a path of the cluster is for the scenario itself.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.sandbox.outside(inside)
    }

    /// Installs the build in the folder that this variable names. The daemons are not told.
    pub fn install(&self, variable: &str) {
        install::release(&self.sandbox, Path::new(&required_variable(variable)));
    }

    /// Starts a command in the foreground as the daemon `name`, and does not wait.
    pub fn spawn(&self, name: &str, command: &str) {
        let stderr =
            File::create(self.sandbox.outside(&format!("{ROOT}/log/{name}.stderr"))).unwrap();
        let child = (self.enter())
            .args([
                "bash",
                "-c",
                &format!("echo $$ >{ROOT}/{name}.pid; exec {command}"),
            ])
            .stdin(Stdio::null())
            .stdout(stderr.try_clone().unwrap())
            .stderr(stderr)
            .spawn()
            .unwrap();
        assert!(
            self.daemons
                .borrow_mut()
                .insert(name.to_owned(), child)
                .is_none(),
            "{name} runs"
        );
    }

    /// What the daemon has written since it was last started.
    pub fn log(&self, name: &str) -> String {
        self.admin(&format!("cat {ROOT}/log/{name}.stderr")).stdout
    }

    /// How a daemon has ended, if it has. Once reported here, its end does not fail the scenario.
    pub fn ended(&self, name: &str) -> Option<ExitStatus> {
        let status = self
            .daemons
            .borrow_mut()
            .get_mut(name)?
            .try_wait()
            .unwrap()?;
        self.daemons.borrow_mut().remove(name);
        Some(status)
    }

    /// Waits until a command prints something; the daemon must not end meanwhile.
    #[track_caller]
    pub fn wait_with(&self, daemon: &str, script: &str) {
        eventually(&format!("`{script}` prints"), || {
            if let Some(status) = self.ended(daemon) {
                panic!("{daemon} ended with {status}:\n{}", self.log(daemon));
            }
            (!self.admin(script).stdout.is_empty()).then_some(())
        });
    }

    pub fn start_controller(&self) {
        self.spawn(CONTROLLER, "slurmctld -D");
        self.wait_for_controller();
    }

    pub fn wait_for_controller(&self) {
        // A command that finds no controller sleeps for a second, so look for its port first.
        self.wait_with(CONTROLLER, "ss -Htl sport = 6817");
        self.wait_with(CONTROLLER, "scontrol ping | grep UP");
    }

    pub fn start_nodes(&self) {
        let names = self.node_names();
        names.iter().for_each(|name| self.spawn_node(name));
        names.iter().for_each(|name| self.wait_for_node(name));
    }

    pub fn node_names(&self) -> Vec<String> {
        self.setup
            .borrow()
            .nodes
            .iter()
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn start_watchdog(&self, node: &str) {
        let name = format!("watch-{node}");
        self.spawn(&name, &format!("env SLURMD_NODENAME={node} sgpumem watch"));
        self.wait_with(&name, &format!("grep watching {ROOT}/log/{name}.stderr"));
    }

    /// Starts the node's slurmd, and does not wait.
    pub fn spawn_node(&self, name: &str) {
        self.spawn(name, &format!("slurmd -D -N {name}"));
    }

    /// Starts the slurmd of a node that the controller has asked to power up, as after a boot.
    ///
    /// The controller works out the time of the boot from an uptime in whole seconds, so it may come
    /// out a second early. It ignores a node that seems to have booted before it was asked to.
    pub fn boot_node(&self, name: &str) {
        self.wait_for(&format!("scontrol show node {name} | grep POWERING_UP"));
        let second = || UNIX_EPOCH.elapsed().unwrap().as_secs();
        let asked_by = second();
        eventually("the next second", || (second() > asked_by).then_some(()));
        self.spawn(name, &format!("slurmd -D -b -N {name}"));
    }

    /// Starts a slurmd on a node where our plugins are not installed.
    pub fn spawn_node_without_plugins(&self, name: &str) {
        self.spawn(
            name,
            &format!(
                "unshare -m sh -c 'mount -t tmpfs none {ROOT}/plugins; exec slurmd -D -N {name}'"
            ),
        );
    }

    /// Waits until the controller has a registration from the node, and has accepted it.
    #[track_caller]
    pub fn wait_for_node(&self, name: &str) {
        self.wait_with(
            name,
            &format!(
                "scontrol -o show node {name} | grep -v SlurmdStartTime=None |
                   grep -E ' State=(IDLE|MIXED|ALLOCATED)(\\+(CLOUD|DYNAMIC_NORM|PLANNED))* '"
            ),
        );
    }

    /// Sends a signal, and waits for the daemon to end.
    pub fn signal(&self, name: &str, signal: &str) -> ExitStatus {
        assert_eq!(self.ended(name), None, "{name} had ended");
        self.admin(&format!("kill -{signal} $(cat {ROOT}/{name}.pid)"))
            .ok();
        eventually(&format!("{name} ends"), || self.ended(name))
    }

    /// Ends a daemon with SIGTERM, and asserts that it ends cleanly.
    pub fn stop(&self, name: &str) {
        // A daemon that has not yet set up its handlers dies of the signal.
        let status = self.signal(name, "TERM");
        assert!(
            status.success() || status.signal() == Some(libc::SIGTERM),
            "{name}: {status}"
        );
    }

    /// Returns once the running nodes have registered again.
    pub fn restart_controller(&self) {
        self.stop(CONTROLLER);
        self.start_controller();
        self.running_nodes()
            .iter()
            .for_each(|name| self.wait_for_node(name));
    }

    fn running_nodes(&self) -> Vec<String> {
        let mut names = self.node_names();
        names.retain(|name| self.daemons.borrow().contains_key(name));
        names
    }

    /// Returns once the controller has heard from the new slurmd.
    pub fn restart_node(&self, name: &str) {
        let registrations = || {
            self.admin("sdiag | awk '/MESSAGE_NODE_REGISTRATION_STATUS/ { print $(NF-2) }'")
                .ok()
        };
        self.stop(name);
        let before = registrations();
        self.spawn_node(name);
        eventually("the node registers", || {
            (registrations() != before).then_some(())
        });
        self.wait_for_node(name);
    }

    /// Returns once every slurmd has loaded its GPUs again.
    pub fn reconfigure(&self) {
        let loads = |name: &String| self.log(name).matches("gpu_mem: ").count();
        let names = self.running_nodes();
        let before: Vec<_> = names.iter().map(loads).collect();
        self.admin("scontrol reconfigure").ok();
        self.wait_for_controller();
        for (name, before) in names.iter().zip(before) {
            eventually("the node reloads", || (loads(name) > before).then_some(()));
        }
    }

    /// Starts a slurmd that must refuse to run, without crashing, and say all of `words`.
    #[track_caller]
    pub fn node_refuses(&self, name: &str, words: &[&str]) {
        self.spawn_node(name);
        let status = eventually(&format!("{name} refuses to start"), || self.ended(name));
        let log = self.log(name);
        assert_eq!(status.code(), Some(1), "{log}");
        assert!(
            words.iter().all(|word| log.contains(word)),
            "expected {words:?} in:\n{log}"
        );
    }

    /// Lets the daemons exit without failing the scenario, for a setup that any of them may refuse.
    /// It still fails if one has died of a signal.
    pub fn forget_daemons(&self) {
        for (name, mut daemon) in self.daemons.take() {
            assert_eq!(
                daemon
                    .try_wait()
                    .unwrap()
                    .and_then(|status| status.signal()),
                None,
                "{name} crashed"
            );
            std::thread::spawn(move || daemon.wait());
        }
    }

    /// Makes an installed plugin claim that it was built for Slurm 21.08.0.
    pub fn change_plugin_version(&self, plugin: &str) {
        self.change_constant(plugin, "plugin_version", |_| 21 << 16 | 8 << 8);
    }

    /// Changes a number in an installed plugin, or the lower half of a long one.
    pub fn change_constant(&self, plugin: &str, name: &str, change: impl FnOnce(u32) -> u32) {
        let path = self.sandbox.outside(&format!("{ROOT}/plugins/{plugin}"));
        let mut bytes = fs::read(&path).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let symbol = file
            .symbol_by_name(name)
            .unwrap_or_else(|| panic!("{plugin} has no {name}"));
        let section = file
            .section_by_index(symbol.section_index().unwrap())
            .unwrap();
        let at = (section.file_range().unwrap().0 + symbol.address() - section.address()) as usize;
        let number = bytes[at..].first_chunk_mut().unwrap();
        *number = change(u32::from_le_bytes(*number)).to_le_bytes();
        // A new file, as the controller has the old one mapped.
        fs::remove_file(&path).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Waits for a daemon that is expected to end by itself.
    pub fn wait_for_end(&self, name: &str) -> ExitStatus {
        eventually(&format!("{name} ends"), || self.ended(name))
    }
}

impl Drop for Cluster {
    /// Every scenario also shows that no daemon crashed and no hook panicked.
    fn drop(&mut self) {
        let names: Vec<_> = self.daemons.borrow().keys().cloned().collect();
        let ended: Vec<_> = names
            .iter()
            .filter_map(|name| Some((name, self.ended(name)?)))
            .collect();
        let panics = self
            .admin(&format!("grep -r 'gpu_mem: internal error' {ROOT}/log"))
            .stdout;
        let healthy = ended.is_empty() && panics.is_empty();
        if std::thread::panicking() || !healthy {
            eprintln!(
                "{}",
                self.admin(&format!(
                    "tail -n 40 {ROOT}/log/*.stderr | grep -viE 'pmix|state (save )?file'"
                ))
                .stdout
            );
        }
        // The daemons end when the sandbox is dropped, after this function. A thread reaps them.
        let daemons = self.daemons.take();
        std::thread::spawn(|| {
            daemons
                .into_values()
                .for_each(|mut daemon| drop(daemon.wait()))
        });
        assert!(
            healthy || std::thread::panicking(),
            "daemons ended: {ended:?}\n{panics}"
        );
    }
}

//! A cluster's config, as an administrator would write it.

use std::collections::BTreeMap;
use std::env;

use serde_json::Value;

use crate::cgroups::Cgroups;
use crate::driver::built;
use crate::{Cluster, ROOT, slurm_is_at_least};

#[derive(Clone)]
pub struct Setup {
    settings: BTreeMap<String, String>,
    /// Each node's name and the rest of its line.
    pub(crate) nodes: Vec<(String, String)>,
    lines: Vec<String>,
    gres_conf: String,
    pub(crate) devices: Vec<String>,
    pub(crate) files: Vec<(String, String)>,
    confined: bool,
    pub(crate) cgroups: Cgroups,
    pub(crate) driver: Option<Value>,
    /// Sockets, cores in each and threads in each, in place of the real ones.
    pub(crate) topology: Option<(u32, u32, u32)>,
    site: String,
    pub(crate) kernel_files: String,
    pub(crate) has_dmem: bool,
}

pub(crate) fn required_variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use `make test` or `make demo`"))
}

impl Setup {
    /// A cluster with no nodes yet, set up for `gpu_mem`, with `/dev/nvidia0` to `7`.
    pub fn empty() -> Self {
        let stock_plugins = required_variable("SLURM_PLUGIN_DIR");
        let settings = format!(
            "ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmUser=daemon
             PluginDir={ROOT}/plugins:{stock_plugins}
             StateSaveLocation={ROOT}/state SlurmdSpoolDir={ROOT}/spool/%n
             SlurmctldPidFile={ROOT}/state/slurmctld.pid SlurmdPidFile={ROOT}/spool/%n.pid
             SlurmctldLogFile={ROOT}/log/slurmctld SlurmdLogFile={ROOT}/log/%n
             ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
             SlurmdParameters=config_overrides MailProg=/bin/true ReturnToService=2
             SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=1
             SelectType=select/cons_tres SelectTypeParameters=CR_Core
             GresTypes=gpu,gpu_mem JobSubmitPlugins=gpu_mem CliFilterPlugins=gpu_mem"
        );
        let empty = Self {
            settings: BTreeMap::new(),
            nodes: Vec::new(),
            lines: Vec::new(),
            gres_conf: String::new(),
            devices: (0..8)
                .map(|minor| format!("/dev/nvidia{minor} c 195 {minor}"))
                .collect(),
            files: Vec::new(),
            confined: false,
            cgroups: Cgroups::None,
            driver: None,
            topology: None,
            site: String::new(),
            kernel_files: String::new(),
            has_dmem: false,
        };
        settings
            .split_whitespace()
            .fold(empty, Self::with)
            .with_cgroups(false)
    }

    /// One node, `n1`, with this `Gres=` value and this gres.conf.
    pub fn one_node(gres: &str, gres_conf: &str) -> Self {
        Self::empty()
            .node("n1", &format!("Gres={gres}"))
            .gres_conf(gres_conf)
    }

    /// Nodes `n1`, `n2` and so on, each with equal cards.
    pub fn equal(nodes: u32, cards: u32, mib: u64) -> Self {
        let total = u64::from(cards) * mib;
        let gres = format!("Gres=gpu:{cards},gpu_mem:{total}");
        (1..=nodes)
            .fold(Self::empty(), |setup, node| {
                setup.node(&format!("n{node}"), &gres)
            })
            .gres_conf(&format!(
                "Name=gpu File=/dev/nvidia[0-{}]\nName=gpu_mem Count={total}",
                cards - 1
            ))
    }

    /// Adds a node, or rewrites its line. It has 32 cores unless the line says otherwise.
    pub fn node(mut self, name: &str, line: &str) -> Self {
        self.nodes.retain(|(other, _)| other != name);
        self.nodes.push((name.to_owned(), line.to_owned()));
        self.nodes.sort();
        self
    }

    pub fn gres_conf(mut self, text: &str) -> Self {
        self.gres_conf = format!("{text}\n");
        self
    }

    /// Sets `Key=Value` in slurm.conf; with no value, removes the key.
    pub fn with(mut self, setting: &str) -> Self {
        let (key, value) = setting.split_once('=').expect("a setting is Key=Value");
        match value {
            "" => self.settings.remove(key),
            _ => self.settings.insert(key.to_owned(), value.to_owned()),
        };
        self
    }

    /// Adds a line, such as a partition, after the nodes in slurm.conf.
    pub fn line(mut self, line: &str) -> Self {
        self.lines.push(line.to_owned());
        self
    }

    /// Adds a device file, given as `mknod`'s arguments.
    pub fn device(mut self, mknod: &str) -> Self {
        self.devices.push(mknod.to_owned());
        self
    }

    /// Adds an executable file beside slurm.conf.
    pub fn file(mut self, name: &str, text: &str) -> Self {
        self.files.push((name.to_owned(), text.to_owned()));
        self
    }

    /// Gives the machine a simulated driver; see the `driver` module.
    pub fn driver(mut self, machine: Value) -> Self {
        self.driver = Some(machine);
        self
    }

    pub fn topology(mut self, sockets: u32, cores: u32, threads: u32) -> Self {
        self.topology = Some((sockets, cores, threads));
        self
    }

    /// A script that makes more of the machine's /proc/driver and /sys.
    pub fn kernel_files(mut self, script: &str) -> Self {
        self.kernel_files = script.to_owned();
        self
    }

    /// Gives cgroup v2 a simulated `dmem` controller.
    pub fn dmem(mut self) -> Self {
        self.has_dmem = true;
        self
    }

    /// Adds a line to gpu_mem.conf.
    pub fn site(mut self, line: &str) -> Self {
        self.site += &format!("{line}\n");
        self
    }

    pub fn our_gpu_plugin(self) -> Self {
        let folders = format!(
            "PluginDir={ROOT}/lib/slurm-gpu-mem:{}",
            self.settings["PluginDir"]
        );
        self.with(&folders)
    }

    pub fn spank(self) -> Self {
        self.file(
            "plugstack.conf",
            include_str!("../../packaging/plugstack.conf"),
        )
    }

    /// Slurm alone, with these `GresTypes`.
    pub fn stock(self, gres_types: &str) -> Self {
        self.with(&format!("GresTypes={gres_types}"))
            .with("JobSubmitPlugins=")
            .with("CliFilterPlugins=")
    }

    /// Enforces limits from a database, which [`Cluster::start_database`] starts.
    pub fn accounting(self) -> Self {
        let tracked = self.settings["GresTypes"].replace(',', ",gres/");
        self.with("AccountingStorageType=accounting_storage/slurmdbd")
            .with("AccountingStorageHost=127.0.0.1")
            .with("AccountingStorageEnforce=limits,qos")
            .with(&format!("AccountingStorageTRES=gres/{tracked}"))
    }

    /// Adds the partition `urgent`, whose jobs cancel those of `all`.
    pub fn preemption(self) -> Self {
        self.with("PreemptType=preempt/partition_prio")
            .with("PreemptMode=CANCEL")
            .line("PartitionName=urgent Nodes=ALL PriorityTier=2")
    }

    /// What nodes with `State=CLOUD` need. Nothing boots them but the scenario.
    pub fn power_saving(self) -> Self {
        let settings = [
            "SuspendProgram=/bin/true",
            "ResumeProgram=/bin/true",
            "SuspendTime=3600",
            "ResumeTimeout=3600",
        ];
        // 22.05 otherwise hides a cloud node until it boots.
        let shown = if slurm_is_at_least("23.02") {
            self
        } else {
            self.with("PrivateData=cloud")
        };
        settings.into_iter().fold(shown, Self::with)
    }

    fn with_cgroups(mut self, are_needed: bool) -> Self {
        self.cgroups = Cgroups::choose(are_needed);
        if self.cgroups == Cgroups::None {
            return self;
        }
        self.with("TaskPlugin=task/cgroup")
            .with("ProctrackType=proctrack/cgroup")
    }

    /// Slurm tracks processes by cgroups, and any job can still open any card.
    pub fn cgroups(self) -> Self {
        self.with_cgroups(true)
    }

    pub fn constrain_devices(mut self) -> Self {
        self.confined = true;
        self.cgroups()
    }

    /// Starts every daemon, and waits until the nodes can take jobs.
    pub fn start(self) -> Cluster {
        let cluster = self.start_controller();
        cluster.start_nodes();
        cluster
    }

    pub fn start_controller(self) -> Cluster {
        let cluster = self.prepare();
        cluster.start_controller();
        cluster
    }

    /// Writes the files, and starts no Slurm daemon.
    pub fn prepare(self) -> Cluster {
        Cluster::new(self)
    }

    pub(crate) fn config_files(&self) -> [(&'static str, String); 4] {
        let settings = self
            .settings
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let nodes = (7001..).zip(&self.nodes).map(|(port, (name, line))| {
            let cores = if line.contains("Socket") {
                ""
            } else {
                "Sockets=1 CoresPerSocket=32 "
            };
            let memory = if line.contains("RealMemory") {
                ""
            } else {
                "RealMemory=1000 "
            };
            format!("NodeName={name} NodeAddr=127.0.0.1 Port={port} {memory}{cores}{line}")
        });
        let partition = "PartitionName=all Nodes=ALL Default=YES".to_owned();
        let lines: Vec<_> = settings
            .chain(nodes)
            .chain(self.lines.clone())
            .chain([partition])
            .collect();
        let guard = "GuardPath=/run/cluster/lib/slurm-gpu-mem/libgpu_mem_guard.so\n";
        let guard = if built("common/libgpu_mem_guard.so").exists() {
            guard
        } else {
            ""
        };
        let constraint = if self.confined {
            "ConstrainDevices=yes\n"
        } else {
            ""
        };
        let cgroup_conf = self.cgroups.conf() + constraint;
        [
            ("slurm.conf", lines.join("\n") + "\n"),
            ("gres.conf", self.gres_conf.clone()),
            ("cgroup.conf", cgroup_conf),
            ("gpu_mem.conf", guard.to_owned() + &self.site),
        ]
    }
}

//! This host, as the model's examination asks about it, and whether it reaches a controller.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use gpu_mem_model::Result;
use gpu_mem_model::config::examine::{GpuPlugin, Host};
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::node::cards::Maker;
use gpu_mem_model::node::config::Site;
use gpu_mem_model::node::cores::Topology;
use gpu_mem_model::node::hardware::Hardware;
use gpu_mem_model::node::inventory::Inventory;
use gpu_mem_model::syntax::items;
use gpu_mem_node::survey::{find_sockets, survey};

pub struct ThisHost {
    site: Site,
    nodes: HashSet<String>,
    gpu_plugin: GpuPlugin,
    /// The drivers are asked each question at most once.
    inventories: RefCell<BTreeMap<BTreeSet<Maker>, Result<Option<Inventory>>>>,
}

impl ThisHost {
    pub fn new(site: Site, nodes: &[String], gpu_plugin: GpuPlugin) -> Self {
        Self {
            site,
            nodes: nodes.iter().cloned().collect(),
            gpu_plugin,
            inventories: RefCell::default(),
        }
    }
}

impl Host for ThisHost {
    fn site(&self) -> &Site {
        &self.site
    }

    fn runs(&self, node: &str) -> bool {
        self.nodes.contains(node)
    }

    fn survey(&self, files: &[String], always_asks: bool, topology: Topology) -> Result<Hardware> {
        let timeout = self.site.conf.driver_timeout;
        let discover = |makers: &BTreeSet<_>| gpu_mem_vendor::discover(makers.clone(), timeout);
        let mut hardware = survey(files, always_asks, |makers| {
            let mut known = self.inventories.borrow_mut();
            known.entry(makers).or_insert_with_key(discover).clone()
        })?;
        if let Some(inventory) = &mut hardware.inventory {
            find_sockets(inventory, topology);
        }
        Ok(hardware)
    }

    fn gpu_plugin(&self) -> GpuPlugin {
        self.gpu_plugin
    }
}

/// Slurm's own commands try for many seconds before they say that a controller is down.
pub fn controller_listens(slurm_conf: &ConfigFile) -> bool {
    const HOST_KEYS: [&str; 4] = [
        "SlurmctldHost",
        "SlurmctldAddr",
        "ControlAddr",
        "ControlMachine",
    ];
    let first_port = |ports: &str| ports.split('-').next()?.parse().ok();
    let port = slurm_conf
        .value("SlurmctldPort")
        .and_then(first_port)
        .unwrap_or(6817);
    let lists = slurm_conf
        .lines
        .iter()
        .flat_map(|line| HOST_KEYS.map(|key| line.get(key)));
    // A host may be given as `name(address)`.
    let mut hosts = lists
        .flatten()
        .flat_map(items)
        .map(|host| match host.split_once('(') {
            Some((_, address)) => address.trim_end_matches(')'),
            None => host,
        });
    hosts.any(|host| {
        let mut addresses = (host, port).to_socket_addrs().into_iter().flatten();
        addresses
            .any(|address| TcpStream::connect_timeout(&address, Duration::from_secs(2)).is_ok())
    })
}

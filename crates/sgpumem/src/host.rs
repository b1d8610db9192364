//! This host, as the model's examination asks about it.

use std::cell::OnceCell;
use std::collections::HashSet;

use gpu_mem_model::Result;
use gpu_mem_model::config::examine::{GpuPlugin, Host};
use gpu_mem_model::node::config::Site;
use gpu_mem_model::node::cores::Topology;
use gpu_mem_model::node::hardware::Hardware;
use gpu_mem_model::node::inventory::Inventory;
use gpu_mem_node::survey::{find_sockets, survey};

pub struct ThisHost {
    site: Site,
    nodes: HashSet<String>,
    gpu_plugin: GpuPlugin,
    /// The driver is asked at most once.
    inventory: OnceCell<Result<Option<Inventory>>>,
}

impl ThisHost {
    pub fn new(site: Site, nodes: &[String], gpu_plugin: GpuPlugin) -> Self {
        Self {
            site,
            nodes: nodes.iter().cloned().collect(),
            gpu_plugin,
            inventory: OnceCell::new(),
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
        let discover = || gpu_mem_vendor::discover(self.site.conf.driver_timeout);
        let mut hardware = survey(files, always_asks, || {
            self.inventory.get_or_init(discover).clone()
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

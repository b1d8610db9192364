//! What a GRES plugin can learn of a node while Slurm loads that node's config.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, ptr};

use gpu_mem_model::hostlist;
use gpu_mem_model::node::config::{Detection, Gpu};
use gpu_mem_model::node::cores::Topology;

use super::conf::Conf;
use super::memory::{c_string, take_text};
use super::node_table::{Node, NodeTable, configured_gres};
use super::records::Records;
use super::self_check;
use super::sys::{self, SUCCESS};

pub struct ConfigLoad<'a> {
    pub conf: Conf<'a>,
    raw: &'a sys::node_config_load_t,
}

/// The node that this slurmd runs.
pub struct OwnNode<'a> {
    pub name: &'a str,
    /// Its `Gres=` value.
    pub gres: &'a str,
    /// As it will register it.
    pub topology: Topology,
}

impl<'a> ConfigLoad<'a> {
    /// # Safety
    /// `raw` is the argument of a running `gres_p_node_config_load`.
    pub(super) unsafe fn new(raw: &'a sys::node_config_load_t) -> Self {
        Self {
            // SAFETY: the thread that loads the config is the one that calls this hook.
            conf: unsafe { Conf::stable() },
            raw,
        }
    }

    /// Tests the structures that the other methods read.
    pub(super) fn passes_self_check(&self) -> bool {
        // SAFETY: both daemons have built their node table, and change it only in this thread.
        let nodes_hold = unsafe {
            NodeTable::locked()
                .nodes()
                .take(1)
                .all(|node| self_check::node(node.record))
        };
        nodes_hold && (!self.raw.in_slurmd || self.conf.of_slurmd().is_some())
    }

    /// `None` in the controller.
    pub fn own_node(&self) -> Option<OwnNode<'a>> {
        if !self.raw.in_slurmd {
            return None;
        }
        let slurmd = self.conf.of_slurmd()?;
        let name = self.conf.node_name()?;
        // SAFETY: slurmd has looked its node up by this name just before the hook, and keeps the record.
        unsafe {
            let record = sys::find_node_record2(c_string(name).as_ptr().cast_mut()).as_ref();
            Some(OwnNode {
                name,
                gres: record.map_or("", configured_gres),
                topology: Topology {
                    sockets: sys::slurmd_conf_t_sockets(slurmd).into(),
                    cores_per_socket: sys::slurmd_conf_t_cores(slurmd).into(),
                },
            })
        }
    }

    /// Whether this is `slurmd -G`, which prints the GRES and exits. slurmd's own flag for it is at
    /// the far end of a private structure, so this reads the command line.
    pub fn is_dry_run(&self) -> bool {
        const TAKE_A_VALUE: [char; 6] = ['d', 'f', 'F', 'L', 'n', 'N'];
        env::args_os().any(|argument| {
            let argument = argument.to_string_lossy();
            let letters = argument
                .strip_prefix('-')
                .filter(|letters| !letters.starts_with('-'));
            letters.is_some_and(|letters| {
                letters
                    .split(TAKE_A_VALUE)
                    .next()
                    .unwrap_or_default()
                    .contains('G')
            })
        })
    }

    /// Runs Slurm's own detection, unless gres.conf has `AutoDetect=nvml`, which is left to us.
    pub fn detect(&self) -> Detection {
        // SAFETY: it reads a global that Slurm has set from gres.conf.
        if unsafe { sys::gres_get_autodetect_flags() } & sys::GRES_AUTODETECT_GPU_NVML != 0 {
            return Detection::ByDriver;
        }
        // SAFETY: Slurm only reads the node's details, and hands over a list of records or null.
        let mut found = unsafe {
            let list = sys::gpu_g_get_system_gpu_list(ptr::from_ref(self.raw).cast_mut());
            if list.is_null() {
                return Detection::Off;
            }
            let found = Records::new(list, self.raw.cpu_cnt).gpus();
            sys::slurm_list_destroy(list);
            found
        };
        // A vendor's plugin tells its own order by the place of the -1 in each GPU's links.
        let own_place = |gpu: &Gpu| gpu.links.as_ref()?.split(',').position(|link| link == "-1");
        found.sort_by_cached_key(|gpu| {
            let files = gpu.files.join(",");
            (own_place(gpu), files.len(), files)
        });
        Detection::Found(found)
    }

    /// Slurm's numbers of the cores that hold these CPUs of the machine.
    pub fn cores_of(&self, cpus: &[usize]) -> Vec<usize> {
        let (Some(slurmd), Some(convert)) = (self.conf.of_slurmd(), self.raw.xcpuinfo_mac_to_abs)
        else {
            return Vec::new();
        };
        // SAFETY: the accessor only reads.
        let known = usize::from(unsafe { sys::slurmd_conf_t_block_map_size(slurmd) });
        // Slurm does not check that the CPUs are within its map.
        let cpus: Vec<_> = cpus
            .iter()
            .filter(|&&cpu| cpu < known)
            .map(usize::to_string)
            .collect();
        if cpus.is_empty() {
            return Vec::new();
        }
        let mut cores = ptr::null_mut();
        // SAFETY: Slurm only reads the list, and hands over the string that it makes.
        let cores = unsafe {
            let result = convert(c_string(&cpus.join(",")).as_ptr().cast_mut(), &mut cores);
            take_text(cores).filter(|_| result == SUCCESS)
        };
        cores
            .and_then(|cores| hostlist::numbers(&cores))
            .unwrap_or_default()
    }

    /// The controller does not say which cloud node it is loading. It goes through them in order, so
    /// this is the next with as many CPUs whose cards it does not know yet. `None` in slurmd.
    pub fn cores_of_cloud_node(&self) -> Option<u32> {
        /// Where the last search ended.
        static LAST: AtomicUsize = AtomicUsize::new(0);
        if self.raw.in_slurmd {
            return None;
        }
        // SAFETY: slurmctld loads cloud nodes while it builds its node table.
        let table = unsafe { NodeTable::locked() };
        let last = LAST.load(Ordering::Relaxed);
        let alike = || {
            let before = table.nodes().take_while(move |node| node.index < last);
            let in_turn = table.nodes_from(last).chain(before);
            in_turn.filter(|node| node.cpus() == self.raw.cpu_cnt && node.gpu_mem().is_some())
        };
        let is_unknown = |node: &Node| node.gpu_mem().is_some_and(|state| state.pools().is_empty());
        let node = alike()
            .find(|node| node.is_cloud() && is_unknown(node))
            .or_else(|| alike().next())?;
        LAST.store(node.index, Ordering::Relaxed);
        Some(node.cores())
    }

    pub fn cpus(&self) -> u32 {
        self.raw.cpu_cnt
    }
}

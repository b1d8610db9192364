//! The same words on an AMD card, through HSA and in the way that HIP calls it.

use std::env;
use std::ffi::c_int;

use test_gpu::address_of;

use crate::{Answer, Client};

pub const OUT_OF_RESOURCES: c_int = 0x1008;
/// HIP's own error, as HSA starts with no card too.
const NO_DEVICE: c_int = 100;

/// Of `hsa_agent_info_t` and its extensions.
const DEVICE_TYPE: u64 = 17;
const LOCATION: u64 = 0xa006;
const MEMORY_AVAILABLE: u64 = 0xa015;
/// Of `hsa_amd_memory_pool_info_t`.
const SEGMENT: u64 = 0;
const GLOBAL_FLAGS: u64 = 1;
const SIZE: u64 = 2;
const COARSE_GRAINED: u64 = 4;
const PINNED: u64 = 1;

/// What this client has of the first card.
#[derive(Default, Clone, Copy)]
pub struct Handles {
    agent: u64,
    pub pool: u64,
    host_pool: u64,
}

unsafe extern "C" fn add_to_list(handle: u64, list: &mut Vec<u64>) -> c_int {
    list.push(handle);
    0
}

impl Client {
    /// `before` are the arguments in front of the callback.
    fn list(&mut self, call: &'static str, before: &[u64]) -> Answer<Vec<u64>> {
        let mut list = Vec::<u64>::new();
        let callback = [add_to_list as *const () as u64, address_of(&mut list)];
        self.call(call, &[before, &callback].concat())?;
        Ok(list)
    }

    /// Calls a function whose last argument receives a handle or a figure.
    fn call_for_last(&mut self, name: &'static str, arguments: &[u64]) -> Answer<u64> {
        let mut value = 0;
        self.call(name, &[arguments, &[address_of(&mut value)]].concat())?;
        Ok(value)
    }

    /// The first CPU, and the cards that are left by HIP's own filter.
    fn agents(&mut self) -> Answer<(u64, Vec<u64>)> {
        self.call("hsa_init", &[])?;
        let all = self.list("hsa_iterate_agents", &[])?;
        let is_gpu =
            |&agent: &u64| self.call_for_last("hsa_agent_get_info", &[agent, DEVICE_TYPE]) == Ok(1);
        let (mut gpus, cpus): (Vec<_>, Vec<_>) = all.into_iter().partition(is_gpu);
        let given = |name| env::var(name).ok().filter(|list| !list.is_empty());
        if let Some(list) = given("HIP_VISIBLE_DEVICES").or(given("CUDA_VISIBLE_DEVICES")) {
            let chosen = |item: &str| gpus.get(item.parse::<usize>().ok()?).copied();
            gpus = list.split(',').map_while(chosen).collect();
        }
        match gpus.is_empty() {
            true => Err(NO_DEVICE),
            false => Ok((cpus[0], gpus)),
        }
    }

    fn main_pool(&mut self, agent: u64) -> Answer<u64> {
        let pools = self.list("hsa_amd_agent_iterate_memory_pools", &[agent])?;
        let is_main = |&pool: &u64| {
            let mut get = |what| self.call_for_last("hsa_amd_memory_pool_get_info", &[pool, what]);
            get(SEGMENT) == Ok(0)
                && get(GLOBAL_FLAGS).is_ok_and(|flags| flags & COARSE_GRAINED != 0)
        };
        pools.into_iter().find(is_main).ok_or(NO_DEVICE)
    }

    /// A queue is the nearest that HSA has to a context.
    pub fn start_hsa(&mut self) -> Answer<()> {
        let (cpu, gpus) = self.agents()?;
        let agent = gpus[0];
        self.hsa = Some(Handles {
            agent,
            pool: self.main_pool(agent)?,
            host_pool: self.main_pool(cpu)?,
        });
        let unknown = u32::MAX.into();
        self.context =
            self.call_for_last("hsa_queue_create", &[agent, 64, 0, 0, 0, unknown, unknown])?;
        Ok(())
    }

    /// Each card's PCI bus and its function or partition, in two bytes.
    pub fn hsa_locations(&mut self) -> Answer {
        let mut locations = Vec::new();
        for agent in self.agents()?.1 {
            let location = self.call_for_last("hsa_agent_get_info", &[agent, LOCATION])?;
            locations.push(format!("{location:04x}"));
        }
        Ok(locations.join(","))
    }

    pub fn hsa_free_mib(&mut self, card: Handles) -> Answer<u64> {
        Ok(self.call_for_last("hsa_agent_get_info", &[card.agent, MEMORY_AVAILABLE])? >> 20)
    }

    /// In MiB: `FREE/TOTAL` as HIP has them, and the total by the card's region.
    pub fn hsa_sizes(&mut self, card: Handles) -> Answer {
        let total = self.call_for_last("hsa_amd_memory_pool_get_info", &[card.pool, SIZE])? >> 20;
        let of_region = self.call_for_last("hsa_region_get_info", &[card.pool, SIZE])? >> 20;
        Ok(format!("{}/{total} {of_region}", self.hsa_free_mib(card)?))
    }

    pub fn hsa_allocate(&mut self, pool: u64, bytes: u64) -> Answer<()> {
        let pointer = self.call_for_last("hsa_amd_memory_pool_allocate", &[pool, bytes, 0])?;
        self.hold("hsa_amd_memory_pool_free", &[pointer]);
        Ok(())
    }

    fn allocate_in_region(&mut self, region: u64, bytes: u64) -> Answer<()> {
        let pointer = self.call_for_last("hsa_memory_allocate", &[region, bytes])?;
        self.hold("hsa_memory_free", &[pointer]);
        Ok(())
    }

    /// The handle is released at once, so that only the mapping keeps the memory.
    fn hsa_map(&mut self, pool: u64, bytes: u64) -> Answer<()> {
        let handle = self.call_for_last("hsa_amd_vmem_handle_create", &[pool, bytes, PINNED, 0])?;
        let address = self.call_for_value("hsa_amd_vmem_address_reserve", &[bytes])?;
        self.call("hsa_amd_vmem_map", &[address, bytes, 0, handle])?;
        self.hold("hsa_amd_vmem_unmap", &[address, bytes]);
        self.call("hsa_amd_vmem_handle_release", &[handle])
    }

    /// The packet has the stack's size and no code, so only the simulated runtime takes it.
    fn ring_doorbell(&mut self) -> Answer<()> {
        // SAFETY: the second and third words of an `hsa_queue_t` are its packets and its doorbell.
        let doorbell = unsafe {
            let [_, packets, doorbell] = *(self.context as *const [u64; 3]);
            (packets as *mut u32)
                .add(6)
                .write_volatile(self.kernel as u32);
            doorbell
        };
        self.call("hsa_signal_store_screlease", &[doorbell, 0])
    }

    /// `None` for a word that HSA has nothing for.
    pub fn hsa_word(&mut self, card: Handles, word: &str, number: u64) -> Option<Answer<()>> {
        let bytes = number << 20;
        Some(match word {
            "alloc" => self.hsa_allocate(card.pool, bytes),
            "tiny" => self.hsa_allocate(card.pool, 512),
            "host" => self.hsa_allocate(card.host_pool, bytes),
            "region" => self.allocate_in_region(card.pool, bytes),
            "mapped" => self.hsa_map(card.pool, bytes),
            "retain" => self.retain(
                "hsa_amd_vmem_retain_alloc_handle",
                "hsa_amd_vmem_handle_release",
            ),
            "free" | "leave" => return self.memory_word(word, number),
            "kernel" => {
                self.kernel = number << 10;
                self.call("hsa_executable_freeze", &[])
            }
            "library" | "uselibrary" => self.call("hsa_executable_freeze", &[]),
            "launch" => self.ring_doorbell(),
            "dropqueue" => self.call("hsa_queue_destroy", &[self.context]),
            "init" => self.call("hsa_init", &[]),
            "shutdown" => self.call("hsa_shut_down", &[]),
            "reset" => self.end_context("hsa_shut_down"),
            "sync" => Ok(()),
            _ => return None,
        })
    }
}

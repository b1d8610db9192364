//! Graphs of allocation and free nodes. Their memory is taken at a launch, from a store on each
//! device that keeps it until it is trimmed.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::{api, put};
use crate::machine::{MACHINE, MIB};
use crate::process::{Answer, INVALID_VALUE, ON_DEVICE, Process, in_pages};

#[derive(Clone, Copy)]
pub enum Node {
    Allocate(u64, Memory),
    Free(u64),
}

/// What an allocation node takes of a card.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub device: usize,
    pub bytes: u64,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
struct AllocationNode {
    placement: [u32; 4],
    rest: [u64; 11],
    bytes: u64,
    address: u64,
}

#[derive(Default)]
pub struct Graphs {
    /// Of graphs and executable graphs alike.
    nodes: BTreeMap<u64, Vec<Node>>,
    /// By address.
    live: BTreeMap<u64, Memory>,
    /// The handle of each device's store.
    stores: BTreeMap<usize, u64>,
}

impl Graphs {
    pub fn add(&mut self, graph: u64, node: Node) {
        self.nodes.entry(graph).or_default().push(node);
    }

    /// Whether the address is a graph's.
    pub fn free(&mut self, address: u64) -> bool {
        let makes_it = |node: &Node| matches!(*node, Node::Allocate(at, _) if at == address);
        self.live.remove(&address).is_some() || self.nodes.values().flatten().any(makes_it)
    }
}

impl Process {
    fn add_allocation(&mut self, graph: u64, node: &mut AllocationNode) -> Answer<u64> {
        let memory = match node.placement {
            [_, _, ON_DEVICE, device] => Memory {
                device: device as usize,
                bytes: in_pages(node.bytes)?,
            },
            _ => Memory::default(),
        };
        node.address = self.new_handle();
        self.graphs.add(graph, Node::Allocate(node.address, memory));
        Ok(self.new_handle())
    }

    fn reserved_for_graphs(&self, device: usize) -> u64 {
        let store = self.graphs.stores.get(&device);
        store.map_or(0, |store| self.objects[store].bytes)
    }

    /// Makes a device's store hold what is live, and at least `least`.
    fn resize_store(&mut self, device: usize, least: u64) -> Answer {
        self.unit(device as c_int)?;
        let known = self.graphs.stores.get(&device).copied();
        let store = known.map_or_else(|| self.make(device, 0, 0), Ok)?;
        self.graphs.stores.insert(device, store);
        let live = self.graphs.live.values();
        let on_device = live.filter(|memory| memory.device == device);
        self.resize(store, least.max(on_device.map(|memory| memory.bytes).sum()))
    }

    fn launch(&mut self, executable: u64) -> Answer {
        for node in self
            .graphs
            .nodes
            .get(&executable)
            .ok_or(INVALID_VALUE)?
            .clone()
        {
            match node {
                Node::Allocate(address, memory) => {
                    self.graphs.live.insert(address, memory);
                    self.resize_store(memory.device, self.reserved_for_graphs(memory.device))?;
                }
                Node::Free(address) => _ = self.graphs.live.remove(&address),
            }
        }
        Ok(())
    }
}

api! {
    10000 fn cuGraphCreate(graph: *mut u64, flags: u32) |process| { put(graph, process.new_handle()) }
    11040 fn cuGraphAddMemAllocNode(made: *mut u64, graph: u64, after: usize, count: usize, node: &mut AllocationNode) |process| {
        put(made, process.add_allocation(graph, node)?)
    }
    11040 fn cuGraphAddMemFreeNode(made: *mut u64, graph: u64, after: usize, count: usize, address: u64) |process| {
        process.graphs.add(graph, Node::Free(address));
        put(made, process.new_handle())
    }
    // The details follow the type and three reserved integers.
    12030 fn cuGraphAddNode_v2(made: *mut u64, graph: u64, after: usize, edges: usize, count: usize, node: *mut u32) |process| {
        match *node {
            10 => put(made, process.add_allocation(graph, &mut *node.add(4).cast())?),
            _ => Err(INVALID_VALUE),
        }
    }
    11040 fn cuGraphInstantiateWithFlags(executable: *mut u64, graph: u64, flags: u64) |process| {
        let (made, nodes) = (process.allocate(MACHINE.object_mib * MIB)?, process.graphs.nodes.get(&graph).cloned());
        process.graphs.nodes.insert(made, nodes.unwrap_or_default());
        put(executable, made)
    }
    10000 fn cuGraphLaunch(executable: u64, stream: u64) |process| { process.launch(executable) }
    10000 fn cuGraphDestroy(graph: u64) |process| {
        process.graphs.nodes.remove(&graph);
        Ok(())
    }
    10000 fn cuGraphExecDestroy(executable: u64) |process| {
        process.graphs.nodes.remove(&executable);
        process.let_go(executable)
    }
    11040 fn cuDeviceGraphMemTrim(device: c_int) |process| { process.resize_store(device as usize, 0) }
    11040 fn cuDeviceGetGraphMemAttribute(device: c_int, which: c_int, value: *mut u64) |process| {
        process.streams.unsafe_call()?;
        put(value, (which == 2).then(|| process.reserved_for_graphs(device as usize)).ok_or(INVALID_VALUE)?)
    }
}

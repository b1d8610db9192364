//! Graphs of allocation and free nodes. Their memory is taken at a launch, from one store that
//! keeps it until it is trimmed.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::{api, put};
use crate::machine::{MACHINE, MIB};
use crate::process::{Answer, INVALID_VALUE, ON_DEVICE, Process, in_pages};

#[derive(Clone, Copy)]
pub enum Node {
    /// An address, and what it takes of the card.
    Allocate(u64, u64),
    Free(u64),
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
    live: BTreeMap<u64, u64>,
    store: Option<u64>,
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
        let bytes = if node.placement[2] == ON_DEVICE {
            in_pages(node.bytes)?
        } else {
            0
        };
        node.address = self.new_handle();
        self.graphs.add(graph, Node::Allocate(node.address, bytes));
        Ok(self.new_handle())
    }

    fn reserved_for_graphs(&self) -> u64 {
        self.graphs
            .store
            .map_or(0, |store| self.objects[&store].bytes)
    }

    /// Makes the store hold what is live, and at least `least`.
    fn resize_store(&mut self, least: u64) -> Answer {
        let store = self
            .graphs
            .store
            .map_or_else(|| self.make(self.current_device()?, 0, 0), Ok)?;
        self.graphs.store = Some(store);
        self.resize(store, least.max(self.graphs.live.values().sum()))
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
                Node::Allocate(address, bytes) => self.graphs.live.insert(address, bytes),
                Node::Free(address) => self.graphs.live.remove(&address),
            };
            self.resize_store(self.reserved_for_graphs())?;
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
    11040 fn cuDeviceGraphMemTrim(device: c_int) |process| { process.resize_store(0) }
    11040 fn cuDeviceGetGraphMemAttribute(device: c_int, which: c_int, value: *mut u64) |process| {
        process.streams.unsafe_call()?;
        put(value, (which == 2).then(|| process.reserved_for_graphs()).ok_or(INVALID_VALUE)?)
    }
}

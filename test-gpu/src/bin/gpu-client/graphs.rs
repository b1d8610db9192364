//! Words for stream captures and graphs.

use test_gpu::address_of;

use crate::memory::{ON_DEVICE, ON_HOST, properties};
use crate::{Answer, Client};

/// Of `CUstreamCaptureMode`.
const GLOBAL: u64 = 0;
const THREAD_LOCAL: u64 = 1;
const RELAXED: u64 = 2;
/// Of `CUgraphNodeType`.
const MEM_ALLOC_NODE: u32 = 10;

/// `CUgraphNodeParams` for an allocation. From `pool` on, it is `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
struct AllocationNode {
    node_type: [u32; 4],
    pool: [u32; 22],
    access: [u64; 2],
    bytes: u64,
    address: u64,
    padding: [u64; 15],
}

impl Client {
    /// A new graph with one allocation node, added by `cuGraphAddNode` or by `cuGraphAddMemAllocNode`.
    fn add_allocation(&mut self, bytes: u64, placement: [u32; 4], by_add_node: bool) -> Answer<()> {
        let mut node = AllocationNode {
            node_type: [MEM_ALLOC_NODE, 0, 0, 0],
            pool: properties(placement),
            access: [0; 2],
            bytes,
            address: 0,
            padding: [0; 15],
        };
        self.graph = self.call_for_value("cuGraphCreate", &[])?;
        let whole = address_of(&mut node);
        if by_add_node {
            self.call_for_value("cuGraphAddNode_v2@12030", &[self.graph, 0, 0, 0, whole])?;
        } else {
            let details = whole + std::mem::offset_of!(AllocationNode, pool) as u64;
            self.call_for_value("cuGraphAddMemAllocNode", &[self.graph, 0, 0, details])?;
        }
        self.hold("cuMemFree_v2", &[node.address]);
        Ok(())
    }

    fn end_capture(&mut self) -> Answer<()> {
        let mut graph = 0;
        self.call("cuStreamEndCapture", &[self.stream, address_of(&mut graph)])?;
        self.graph = graph;
        Ok(())
    }

    fn capture_allocation(&mut self, mib: u64) -> Answer<()> {
        self.act("begin", 0)?;
        let allocated = self.act("async", mib);
        self.end_capture().and(allocated)
    }

    pub fn graph_word(&mut self, word: &str, mib: u64) -> Option<Answer<()>> {
        let (bytes, stream) = (mib << 20, self.stream);
        Some(match word {
            "begin" => self.call("cuStreamBeginCapture_v2", &[stream, GLOBAL]),
            "beginlocal" => self.call("cuStreamBeginCapture_v2", &[stream, THREAD_LOCAL]),
            "beginrelaxed" => self.call("cuStreamBeginCapture_v2", &[stream, RELAXED]),
            "relax" => self.call(
                "cuThreadExchangeStreamCaptureMode",
                &[address_of(&mut { RELAXED })],
            ),
            "end" => self.end_capture(),
            "captured" => self.capture_allocation(mib),
            "graph" => self.add_allocation(bytes, ON_DEVICE, false),
            "node" => self.add_allocation(bytes, ON_DEVICE, true),
            "hostgraph" => self.add_allocation(bytes, ON_HOST, false),
            "instantiate" => (self.call_for_value("cuGraphInstantiateWithFlags", &[self.graph]))
                .map(|made| self.executable = made),
            "replay" => (self.call("cuGraphLaunch", &[self.executable, stream]))
                .and_then(|()| self.act("sync", 0)),
            "destroygraph" => self.call("cuGraphDestroy", &[self.graph]),
            "destroyexecutable" => self.call("cuGraphExecDestroy", &[self.executable]),
            "trimgraphs" => self.call("cuDeviceGraphMemTrim", &[]),
            _ => return None,
        })
    }
}

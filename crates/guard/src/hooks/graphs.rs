//! Graphs: their allocation nodes, and the overhead of an executable graph. One graph may allocate
//! on several cards, so what happens to a whole graph is entered in every card's books.

use super::export::hooks;
use super::overhead::{may_grow, may_shrink};
use crate::abi::{
    AllocationNode, CU_GRAPH_NODE_TYPE_MEM_ALLOC, CU_GRAPH_NODE_TYPE_MEM_FREE,
    CUDA_ERROR_OUT_OF_MEMORY, CUDA_SUCCESS, Device, GraphFreeNode, GraphNode, Handle, Opaque,
    Status,
};
use crate::account::Account;
use crate::books::charge::{MemoryKind, rounded_as_allocated};
use crate::books::graphs::GraphBooks;
use crate::driver;
use crate::process::Process;

hooks! {
    11040 fn cuGraphAddMemAllocNode(made: Opaque, graph: Handle, after: Opaque, count: usize, node: *mut AllocationNode)
        => add_allocation_node(graph, node);
    11040 fn cuGraphAddMemFreeNode(made: Opaque, graph: Handle, after: Opaque, count: usize, address: Handle)
        => free(address);
    12020 fn cuGraphAddNode(made: Opaque, graph: Handle, after: Opaque, count: usize, node: *mut GraphNode)
        => add_node(graph, node);
    12030 fn cuGraphAddNode_v2(made: Opaque, graph: Handle, after: Opaque, edges: Opaque, count: usize, node: *mut GraphNode)
        => add_node(graph, node);
    13040 fn cuGraphAddNode_v3(made: Opaque, graph: Handle, after: Opaque, edges: Opaque, count: usize, node: *mut GraphNode)
        => add_node(graph, node);

    10000 fn cuGraphInstantiate(executable: *mut Handle, graph: Handle, bad_node: Opaque, log: Opaque, log_size: usize)
        => instantiate(executable, graph);
    11000 fn cuGraphInstantiate_v2(executable: *mut Handle, graph: Handle, bad_node: Opaque, log: Opaque, log_size: usize)
        => instantiate(executable, graph);
    11040 fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64)
        => instantiate(executable, graph);
    12000 fn cuGraphInstantiateWithParams(executable: *mut Handle, graph: Handle, details: Opaque)
        => instantiate(executable, graph);
    12000 fn cuGraphInstantiateWithParams_ptsz(executable: *mut Handle, graph: Handle, details: Opaque)
        => instantiate(executable, graph);
    11010 fn cuGraphUpload(executable: Handle, stream: Handle) => may_grow();
    11010 fn cuGraphUpload_ptsz(executable: Handle, stream: Handle) => may_grow();

    10000 fn cuGraphDestroy(graph: Handle) => destroy(graph);
    10000 fn cuGraphExecDestroy(executable: Handle) => destroy_executable(executable);
    11040 fn cuDeviceGraphMemTrim(device: Device) => trim(device);
}

fn change_books(account: &Account, change: impl FnOnce(&mut GraphBooks)) {
    let holdings = account.holdings;
    holdings.with_books(|books| change(&mut books.graphs));
    holdings.recount_mem_pools();
}

/// Takes a graph or an executable graph out of the books.
pub fn forget(process: &Process, graph: Handle) {
    for account in &process.accounts {
        change_books(account, |graphs| graphs.destroy(graph));
    }
}

/// An allocation node that is about to be added or captured.
pub struct NewAllocation {
    pub graph: Handle,
    pub device: Device,
    pub bytes: u64,
    /// Where the driver will write its address.
    pub address: *const Handle,
}

/// # Safety
/// If `call` succeeds, it has written the node's address.
pub unsafe fn allocate(
    account: &Account,
    node: NewAllocation,
    call: impl Fn() -> Status,
) -> Status {
    let (holdings, bytes) = (account.holdings, rounded_as_allocated(node.bytes));
    let growth = holdings.with_books(|books| books.graphs.growth_for(bytes));
    if !account.reserve(growth) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    let status = call();
    if status == CUDA_SUCCESS {
        // SAFETY: the caller's promise.
        let address = unsafe { *node.address };
        holdings.with_books(|books| {
            books
                .graphs
                .allocate(node.graph, node.device, address, bytes)
        });
    }
    holdings.recount_mem_pools_in_place_of(growth);
    account.share().slot.note_peak();
    status
}

/// For any call or node that frees `address`, which may be that of an allocation node.
#[inline]
pub fn free(process: &Process, address: Handle, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    for holdings in process.accounts.iter().map(|account| account.holdings) {
        if status == CUDA_SUCCESS && holdings.has_mem_pools() {
            holdings.with_books(|books| books.graphs.free(address));
        }
    }
    status
}

unsafe fn add_allocation_node(
    process: &Process,
    graph: Handle,
    node: *const AllocationNode,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointer, which is null or valid. It is copied, as the driver writes to it.
    let Some(&AllocationNode {
        properties, bytes, ..
    }) = (unsafe { node.as_ref() })
    else {
        return call();
    };
    if MemoryKind::at(properties.location, properties.allocation_type) == MemoryKind::Host {
        return call();
    }
    // SAFETY: the pointer is valid, and the driver writes the address into that field.
    unsafe {
        let new = NewAllocation {
            graph,
            device: properties.location.id,
            bytes,
            address: &raw const (*node).address,
        };
        allocate(process.account_at(properties.location), new, call)
    }
}

unsafe fn add_node(
    process: &Process,
    graph: Handle,
    node: *const GraphNode,
    call: impl Fn() -> Status,
) -> Status {
    if node.is_null() {
        return call();
    }
    // SAFETY: the program's record, whose type says which member of its union is set.
    unsafe {
        match (*node).node_type {
            CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                add_allocation_node(process, graph, &raw const (*node).allocation, call)
            }
            CU_GRAPH_NODE_TYPE_MEM_FREE => {
                free(process, (*node.cast::<GraphFreeNode>()).address, call)
            }
            _ => call(),
        }
    }
}

unsafe fn instantiate(
    process: &Process,
    executable: *mut Handle,
    graph: Handle,
    call: impl Fn() -> Status,
) -> Status {
    let current = process.current_account();
    let make = || {
        let status = call();
        current.meter.check_overhead(0);
        status
    };
    // SAFETY: the driver has written the handle by then, and the program does not have it yet.
    let undo = || _ = unsafe { driver::cuGraphExecDestroy(*executable) };
    let status = current.make_or_undo("an executable graph", make, undo);
    if status == CUDA_SUCCESS {
        // SAFETY: the driver has written the handle.
        let executable = unsafe { *executable };
        for account in &process.accounts {
            change_books(account, |graphs| graphs.instantiate(graph, executable));
        }
    }
    status
}

/// The books change first, as the driver can give the handle to another thread at once.
fn destroy(process: &Process, graph: Handle, call: impl FnOnce() -> Status) -> Status {
    forget(process, graph);
    call()
}

fn destroy_executable(
    process: &Process,
    executable: Handle,
    call: impl FnOnce() -> Status,
) -> Status {
    destroy(process, executable, || may_shrink(process, call))
}

fn trim(process: &Process, device: Device, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    if status == CUDA_SUCCESS {
        change_books(process.account_of(device), GraphBooks::trim);
    }
    status
}

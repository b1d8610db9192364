//! Memory that belongs to graphs. It counts from when its node is made, as the launch that
//! takes it is not wrapped, and what one node frees serves the next until it is trimmed.

use core::ffi::{c_int, c_void};

use super::{hooks, linear};
use crate::account::{Account, Kind};
use crate::driver::{Handle, OK, OUT_OF_MEMORY, Status};

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
struct AllocationNode {
    pool_and_access: [u64; 13],
    bytes: u64,
    pointer: Handle,
}

pub unsafe fn allocate(
    account: &Account,
    bytes: u64,
    pointer: *const Handle,
    allocate: impl FnOnce() -> Status,
) -> Status {
    let bytes = linear::rounded(bytes);
    let reused = account.holdings.with(|holdings| {
        let reused = holdings.spare_for_graphs.min(bytes);
        holdings.spare_for_graphs -= reused;
        reused
    });
    // Waiting for the GPU would end a capture.
    let reserved = account.reserve(bytes - reused, false);
    let status = if reserved { allocate() } else { OUT_OF_MEMORY };
    if status == OK {
        // SAFETY: the driver has written the pointer.
        linear::remember(account, unsafe { *pointer }, bytes, Kind::Graph);
    } else {
        account
            .holdings
            .with(|holdings| holdings.spare_for_graphs += reused);
        account.release(if reserved { bytes - reused } else { 0 });
    }
    status
}

hooks! {
    11040 fn cuGraphAddMemAllocNode(
        node: *mut Handle, graph: Handle, after: *const c_void, count: usize, details: *mut AllocationNode
    ) |real, account| {
        let add = || real(node, graph, after, count, details);
        if details.is_null() { add() } else { allocate(account, (*details).bytes, &raw const (*details).pointer, add) }
    }

    11040 fn cuGraphAddMemFreeNode(
        node: *mut Handle, graph: Handle, after: *const c_void, count: usize, pointer: Handle
    ) |real, account| {
        linear::free(account, pointer, || real(node, graph, after, count, pointer))
    }

    11040 fn cuDeviceGraphMemTrim(device: c_int) |real, account| {
        let status = real(device);
        account.release(account.holdings.with(|holdings| core::mem::take(&mut holdings.spare_for_graphs)));
        account.measure();
        status
    }
}

//! CUDA's stream-ordered memory pools, and the waits at which they give memory back.

use super::export::hooks;
use super::graphs::{self, NewAllocation};
use crate::abi::{CUDA_SUCCESS, Device, Handle, MemLocation, MemPoolProperties, Status};
use crate::account::Account;
use crate::books::MemPool;
use crate::books::charge::MemoryKind;
use crate::capture::{in_relaxed_mode, per_thread_if_null};
use crate::driver;
use crate::driver::Api;
use crate::holdings::used_in_mem_pool;
use crate::process::Process;

hooks! {
    11020 fn cuMemAllocAsync(pointer: *mut Handle, bytes: u64, stream: Handle) => allocate(pointer, bytes, stream);
    11020 fn cuMemAllocAsync_ptsz(pointer: *mut Handle, bytes: u64, stream: Handle)
        => allocate_per_thread(pointer, bytes, stream);
    11020 fn cuMemAllocFromPoolAsync(pointer: *mut Handle, bytes: u64, mem_pool: Handle, stream: Handle)
        => allocate_from(pointer, bytes, mem_pool, stream);
    11020 fn cuMemAllocFromPoolAsync_ptsz(pointer: *mut Handle, bytes: u64, mem_pool: Handle, stream: Handle)
        => allocate_from_per_thread(pointer, bytes, mem_pool, stream);

    11020 fn cuMemPoolCreate(mem_pool: *mut Handle, properties: *const MemPoolProperties) => create(mem_pool, properties);
    11020 fn cuDeviceGetDefaultMemPool(mem_pool: *mut Handle, device: Device) => get_of_device(mem_pool, device);
    11020 fn cuDeviceGetMemPool(mem_pool: *mut Handle, device: Device) => get_of_device(mem_pool, device);
    13000 fn cuMemGetDefaultMemPool(mem_pool: *mut Handle, location: *const MemLocation, allocation_type: u32)
        => get_at(mem_pool, location, allocation_type);
    13000 fn cuMemGetMemPool(mem_pool: *mut Handle, location: *const MemLocation, allocation_type: u32)
        => get_at(mem_pool, location, allocation_type);
    11020 fn cuMemPoolDestroy(mem_pool: Handle) => destroy(mem_pool);

    11020 fn cuMemPoolTrimTo(mem_pool: Handle, keep: u64) => recount_after();
    2000 fn cuStreamSynchronize(stream: Handle) => recount_after();
    7000 fn cuStreamSynchronize_ptsz(stream: Handle) => recount_after();
    2000 fn cuEventSynchronize(event: Handle) => recount_after();
    2000 fn cuCtxSynchronize() => recount_after();
    13000 fn cuCtxSynchronize_v2(context: Handle) => recount_after();
}

/// One allocation in stream order.
#[derive(Clone, Copy)]
struct Request {
    /// Where the driver will write its address.
    pointer: *mut Handle,
    bytes: u64,
    mem_pool: Handle,
    stream: Handle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    First,
    /// The memory pools have just been trimmed, so what is still idle in them is expected to serve.
    AfterTrim,
}

fn account_of_mem_pool(process: &Process, mem_pool: Handle) -> &Account {
    process.account_with(|books| books.mem_pool_position(mem_pool).is_some())
}

fn current_mem_pool() -> Option<Handle> {
    let (device, mut mem_pool) = (driver::current_device()?, 0);
    // SAFETY: it writes one handle.
    let status = in_relaxed_mode(|| unsafe { driver::cuDeviceGetMemPool(&mut mem_pool, device) });
    (status == CUDA_SUCCESS).then_some(mem_pool)
}

/// A memory pool's entry, and its idle bytes. `None` if it is on the host, or unknown to the driver.
fn entry_and_idle_bytes(account: &Account, handle: Handle) -> Option<(MemPool, u64)> {
    let used = in_relaxed_mode(|| used_in_mem_pool(handle))?;
    let holdings = account.holdings;
    let entry = holdings.with_books(|books| books.mem_pool(handle, MemoryKind::Device));
    (entry.kind != MemoryKind::Host).then_some((entry, entry.reserved.saturating_sub(used)))
}

/// `None` if it does not fit. A memory pool grows by whole chunks, and may grow though it has idle
/// memory that it cannot use yet, so its growth is checked afterwards too.
unsafe fn try_allocate(
    process: &Process,
    account: &Account,
    request: Request,
    attempt: Attempt,
    call: &impl Fn() -> Status,
) -> Option<Status> {
    let Request {
        pointer,
        bytes,
        mem_pool,
        stream,
    } = request;
    let Some((before, idle)) = entry_and_idle_bytes(account, mem_pool) else {
        return Some(call());
    };
    // During a capture the call allocates nothing, and adds an allocation node to the graph.
    if let Some(graph) = process.captures.graph_of(stream) {
        let node = NewAllocation {
            graph,
            device: account.share().card.device().unwrap_or(0),
            bytes,
            address: pointer,
        };
        // SAFETY: the driver writes the node's address to the program's pointer.
        return Some(unsafe { graphs::allocate(account, node, call) });
    }
    let expected_growth = if attempt == Attempt::AfterTrim || idle >= bytes {
        bytes.saturating_sub(idle)
    } else {
        bytes
    };
    account.meter.before_allocating(expected_growth);
    let is_reserved = account.share().try_reserve(expected_growth)
        || attempt == Attempt::AfterTrim && account.reserve_after_tidying(expected_growth);
    if !is_reserved {
        return None;
    }
    let status = account.call_patiently(Api::Cuda, bytes, call);
    let holdings = account.holdings;
    holdings.recount_mem_pools_in_place_of(expected_growth);
    let after = holdings.with_books(|books| books.mem_pool(mem_pool, before.kind));
    let may_stay =
        status != CUDA_SUCCESS || after.reserved <= before.reserved || account.is_within_limits();
    // SAFETY: the driver has written the pointer, and the program does not have it yet.
    let free = || _ = unsafe { driver::cuMemFreeAsync(*pointer, stream) };
    // During another stream's capture the guard cannot wait for the free, so nothing would come back.
    if may_stay || !process.captures.unless_underway(free) {
        account.share().slot.note_peak();
        return Some(status);
    }
    None
}

unsafe fn allocate_from(
    process: &Process,
    pointer: *mut Handle,
    bytes: u64,
    mem_pool: Handle,
    stream: Handle,
    call: impl Fn() -> Status,
) -> Status {
    let account = account_of_mem_pool(process, mem_pool);
    let request = Request {
        pointer,
        bytes,
        mem_pool,
        stream,
    };
    for attempt in [Attempt::First, Attempt::AfterTrim] {
        // SAFETY: the program's pointer, passed on.
        if let Some(status) = unsafe { try_allocate(process, account, request, attempt, &call) } {
            return status;
        }
        account.trim_mem_pools();
    }
    account.refuse_more(bytes)
}

/// The stream is taken to be on the current card. If it is on another, that card's memory pool
/// grows unrefused, and is counted at that card's next allocation.
unsafe fn allocate(
    process: &Process,
    pointer: *mut Handle,
    bytes: u64,
    stream: Handle,
    call: impl Fn() -> Status,
) -> Status {
    match current_mem_pool() {
        // SAFETY: the program's pointer, passed on.
        Some(mem_pool) => unsafe { allocate_from(process, pointer, bytes, mem_pool, stream, call) },
        None => call(),
    }
}

unsafe fn allocate_per_thread(
    process: &Process,
    pointer: *mut Handle,
    bytes: u64,
    stream: Handle,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointer, passed on.
    unsafe { allocate(process, pointer, bytes, per_thread_if_null(stream), call) }
}

unsafe fn allocate_from_per_thread(
    process: &Process,
    pointer: *mut Handle,
    bytes: u64,
    mem_pool: Handle,
    stream: Handle,
    call: impl Fn() -> Status,
) -> Status {
    let stream = per_thread_if_null(stream);
    // SAFETY: the program's pointer, passed on.
    unsafe { allocate_from(process, pointer, bytes, mem_pool, stream, call) }
}

/// Notes a memory pool's card and kind as the driver hands it out, which is the only time that
/// every driver tells them.
fn enter(account: &Account, mem_pool: Handle, kind: MemoryKind) {
    let holdings = account.holdings;
    holdings.with_books(|books| books.mem_pool(mem_pool, kind));
}

unsafe fn create(
    process: &Process,
    mem_pool: *mut Handle,
    properties: *const MemPoolProperties,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointers, of which `properties` is null or valid.
    unsafe {
        match properties.as_ref() {
            Some(properties) => {
                let (location, allocation_type) =
                    (&properties.location, properties.allocation_type);
                get_at(process, mem_pool, location, allocation_type, call)
            }
            None => call(),
        }
    }
}

unsafe fn get_at(
    process: &Process,
    mem_pool: *mut Handle,
    location: *const MemLocation,
    allocation_type: u32,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status == CUDA_SUCCESS {
        // SAFETY: the driver has read the location and written the handle.
        let (location, mem_pool) = unsafe { (*location, *mem_pool) };
        let kind = MemoryKind::at(location, allocation_type);
        enter(process.account_at(location), mem_pool, kind);
    }
    status
}

unsafe fn get_of_device(
    process: &Process,
    mem_pool: *mut Handle,
    device: Device,
    call: impl Fn() -> Status,
) -> Status {
    let status = call();
    if status == CUDA_SUCCESS {
        // SAFETY: the driver has written the handle.
        let mem_pool = unsafe { *mem_pool };
        enter(process.account_of(device), mem_pool, MemoryKind::Device);
    }
    status
}

fn destroy(process: &Process, handle: Handle, call: impl Fn() -> Status) -> Status {
    let account = account_of_mem_pool(process, handle);
    let holdings = account.holdings;
    let was_in_use = in_relaxed_mode(|| used_in_mem_pool(handle)).is_some_and(|used| used > 0);
    // The entry goes first, so that no other thread asks the driver about a handle that is gone.
    let entry = holdings.with_books(|books| {
        let entry = books
            .mem_pools
            .swap_remove(books.mem_pool_position(handle)?);
        books.sums.remove(entry.charge());
        Some(entry)
    });
    let status = call();
    let Some(entry) = entry else { return status };
    if status != CUDA_SUCCESS {
        holdings.with_books(|books| {
            books.sums.enter(entry.charge());
            books.mem_pools.push(entry);
        });
        return status;
    }
    holdings.release(entry.charge().total());
    if was_in_use && entry.kind == MemoryKind::Device {
        holdings.with_books(|books| books.has_orphaned_mem_pool = true);
        account.meter.measure();
    }
    status
}

/// For a call after which a memory pool, on any card, may have given memory back.
#[inline(always)]
pub fn recount_after(process: &Process, call: impl FnOnce() -> Status) -> Status {
    let status = call();
    for account in &process.accounts {
        let holdings = account.holdings;
        if holdings.has_mem_pools() {
            holdings.recount_mem_pools();
            if holdings.with_books(|books| books.has_orphaned_mem_pool) {
                account.meter.measure_within_budget();
            }
        }
    }
    status
}

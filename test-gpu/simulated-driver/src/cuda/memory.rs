//! Linear, managed and physical memory, and arrays.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{IDLE, api, put, with_process};
use crate::machine::{MACHINE, taking};
use crate::process::{Answer, INVALID_VALUE, ON_DEVICE, Process, in_pages};

static IDLE_POINTER: AtomicU64 = AtomicU64::new(0x7000_0000_0000);

fn array_bytes(size: &[u64], format: u32, channels: u32) -> u64 {
    let channel = [(0x20, 4), (0x10, 2)]
        .iter()
        .find(|(code, _)| *code == format)
        .map_or(1, |(_, bytes)| *bytes);
    size.iter().map(|&side| side.max(1)).product::<u64>() * channel * u64::from(channels)
}

#[repr(C)]
struct Shape<const SIDES: usize> {
    size: [u64; SIDES],
    format: u32,
    channels: u32,
}

impl Process {
    /// Any pointer, of whatever origin.
    pub fn free(&mut self, pointer: u64) -> Answer {
        if self.free_to_mem_pool(pointer) || self.graphs.free(pointer) {
            return Ok(());
        }
        self.let_go(pointer)
    }
}

/// Both take time, and are unsafe during a capture.
fn allocate_or_free(work: impl FnOnce(&mut Process) -> Answer) -> c_int {
    taking(MACHINE.microseconds.allocate_or_free, || {
        with_process(|process| process.streams.unsafe_call().and_then(|()| work(process)))
    })
}

api! {
    3020 fn cuMemAlloc_v2(pointer: *mut u64, bytes: u64) {
        if IDLE.load(Relaxed) {
            *pointer = IDLE_POINTER.load(Relaxed);
            IDLE_POINTER.store(*pointer + 512, Relaxed);
            return 0;
        }
        allocate_or_free(|process| put(pointer, process.allocate(in_pages(bytes)?)?))
    }
    3020 fn cuMemFree_v2(pointer: u64) { if IDLE.load(Relaxed) { 0 } else { allocate_or_free(|process| process.free(pointer)) } }
    3020 fn cuMemAllocPitch_v2(pointer: *mut u64, pitch: *mut u64, width: u64, height: u64, element: u32) |process| {
        put(pitch, width.next_multiple_of(512))?;
        put(pointer, process.allocate(in_pages(*pitch * height)?)?)
    }
    6000 fn cuMemAllocManaged(pointer: *mut u64, bytes: u64, flags: u32) |process| { put(pointer, process.allocate(0)?) }

    10020 fn cuMemAddressReserve(address: *mut u64, bytes: u64, alignment: u64, wanted: u64, flags: u64) |process| {
        put(address, process.new_addresses(bytes))
    }
    10020 fn cuMemCreate(handle: *mut u64, bytes: u64, properties: *const [u32; 4], flags: u64) |process| {
        let [_, _, place, id] = *properties;
        process.unit(id as c_int)?;
        put(handle, process.make(id as usize, 0, if place == ON_DEVICE { in_pages(bytes)? } else { 0 })?)
    }
    10020 fn cuMemRelease(handle: u64) |process| { process.let_go(handle) }
    10020 fn cuMemMap(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) |process| {
        process.hold(handle).map(|()| _ = process.mappings.insert(address, handle))
    }
    11000 fn cuMemRetainAllocationHandle(handle: *mut u64, address: u64) |process| {
        put(handle, *process.mappings.get(&address).ok_or(INVALID_VALUE)?)?;
        process.hold(*handle)
    }
    10020 fn cuMemUnmap(address: u64, bytes: u64) |process| {
        let inside: Vec<_> = process.mappings.range(address..address + bytes).map(|(&at, &handle)| (at, handle)).collect();
        process.mappings.retain(|at, _| !(address..address + bytes).contains(at));
        inside.into_iter().try_for_each(|(_, handle)| process.let_go(handle))
    }

    12010 fn cuMulticastCreate(group: *mut u64, details: usize) |process| { put(group, process.new_handle()) }
    12010 fn cuMulticastBindMem(group: u64, at: u64, handle: u64, from: u64, bytes: u64, flags: u64) |process| {
        process.hold(handle).map(|()| _ = process.mappings.insert(group, handle))
    }
    12010 fn cuMulticastUnbind(group: u64, device: c_int, at: u64, bytes: u64) |process| {
        let handle = process.mappings.remove(&group).ok_or(INVALID_VALUE)?;
        process.let_go(handle)
    }

    3020 fn cuArrayCreate_v2(array: *mut u64, shape: &Shape<2>) |process| {
        put(array, process.allocate(in_pages(array_bytes(&shape.size, shape.format, shape.channels))?)?)
    }
    3020 fn cuArray3DCreate_v2(array: *mut u64, shape: &Shape<3>) |process| {
        put(array, process.allocate(in_pages(array_bytes(&shape.size, shape.format, shape.channels))?)?)
    }
    5000 fn cuMipmappedArrayCreate(array: *mut u64, shape: &Shape<3>, levels: u32) |process| {
        let level = |level| array_bytes(&shape.size.map(|side| side >> level), shape.format, shape.channels);
        put(array, process.allocate(in_pages((0..levels).map(level).sum())?)?)
    }
    2000 fn cuArrayDestroy(array: u64) |process| { process.let_go(array) }
    5000 fn cuMipmappedArrayDestroy(array: u64) |process| { process.let_go(array) }
}

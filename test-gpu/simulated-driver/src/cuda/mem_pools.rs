//! Stream-ordered memory pools, on a card, on the host, or of managed memory.

use std::collections::BTreeMap;
use std::ffi::c_int;

use super::graphs::{Memory, Node};
use super::streams::per_thread;
use super::{api, put};
use crate::machine::MIB;
use crate::process::{Answer, INVALID_VALUE, ON_DEVICE, OUT_OF_MEMORY, Process, in_pages};

const CHUNK: u64 = 32 * MIB;
/// `CU_MEM_ALLOCATION_TYPE_PINNED`.
const PINNED: u32 = 1;

/// An allocation type, a location type and a location's id.
type Place = [u32; 3];

#[derive(Default)]
struct MemPool {
    place: Place,
    reserved: u64,
    live: BTreeMap<u64, u64>,
    /// Freed in stream order, so not reusable until the program waits.
    pending: u64,
    keeps: u64,
    is_destroyed: bool,
}

#[derive(Default)]
pub struct MemPools {
    all: BTreeMap<u64, MemPool>,
    defaults: BTreeMap<Place, u64>,
}

impl MemPool {
    fn used(&self) -> u64 {
        self.live.values().sum::<u64>() + self.pending
    }

    fn is_on_card(&self) -> bool {
        self.place[..2] == [PINNED, ON_DEVICE]
    }
}

impl Process {
    /// For a call that is unsafe during a capture, as those on a memory pool are.
    fn mem_pool(&mut self, handle: u64) -> Answer<&mut MemPool> {
        self.streams.unsafe_call()?;
        let mem_pool = self.mem_pools.all.get_mut(&handle);
        mem_pool
            .filter(|mem_pool| !mem_pool.is_destroyed)
            .ok_or(INVALID_VALUE)
    }

    fn make_mem_pool(&mut self, place: Place) -> Answer<u64> {
        self.unit(place[2] as c_int)?;
        let handle = self.make(place[2] as usize, 0, 0)?;
        self.mem_pools.all.insert(
            handle,
            MemPool {
                place,
                ..MemPool::default()
            },
        );
        Ok(handle)
    }

    fn default_mem_pool(&mut self, place: Place) -> Answer<u64> {
        if !self.mem_pools.defaults.contains_key(&place) {
            let mem_pool = self.make_mem_pool(place)?;
            self.mem_pools.defaults.insert(place, mem_pool);
        }
        Ok(self.mem_pools.defaults[&place])
    }

    fn reserve_in_mem_pool(&mut self, handle: u64, bytes: u64) -> Answer {
        if self.mem_pools.all[&handle].is_on_card() {
            self.resize(handle, bytes)?;
        }
        self.mem_pools.all.get_mut(&handle).unwrap().reserved = bytes;
        Ok(())
    }

    fn allocate_in_order(&mut self, mem_pool: Option<u64>, bytes: u64, stream: u64) -> Answer<u64> {
        let current = [PINNED, ON_DEVICE, self.current_device()? as u32];
        let handle = mem_pool.map_or_else(|| self.default_mem_pool(current), Ok)?;
        let (bytes, pointer) = (in_pages(bytes)?, self.new_handle());
        if let Some(graph) = self.streams.graph_of(stream)? {
            let mem_pool = self.mem_pools.all.get(&handle).ok_or(INVALID_VALUE)?;
            let memory = Memory {
                device: mem_pool.place[2] as usize,
                bytes: if mem_pool.is_on_card() { bytes } else { 0 },
            };
            self.graphs.add(graph, Node::Allocate(pointer, memory));
            return Ok(pointer);
        }
        let mem_pool = self.mem_pool(handle)?;
        let needed = mem_pool.used().saturating_add(bytes);
        if needed > mem_pool.reserved {
            self.reserve_in_mem_pool(
                handle,
                needed
                    .checked_next_multiple_of(CHUNK)
                    .ok_or(OUT_OF_MEMORY)?,
            )?;
        }
        self.mem_pool(handle)?.live.insert(pointer, bytes);
        Ok(pointer)
    }

    fn free_in_order(&mut self, pointer: u64, stream: u64) -> Answer {
        match self.streams.graph_of(stream)? {
            Some(graph) => self.graphs.add(graph, Node::Free(pointer)),
            None => self
                .streams
                .unsafe_call()
                .and_then(|()| self.free(pointer))?,
        }
        Ok(())
    }

    pub fn free_to_mem_pool(&mut self, pointer: u64) -> bool {
        self.mem_pools.all.values_mut().any(|mem_pool| {
            let bytes = mem_pool.live.remove(&pointer);
            mem_pool.pending += bytes.unwrap_or(0);
            bytes.is_some()
        })
    }

    fn trim(&mut self, handle: u64, keep: u64) -> Answer {
        let mem_pool = &self.mem_pools.all[&handle];
        let floor = mem_pool.used().next_multiple_of(CHUNK).max(keep);
        self.reserve_in_mem_pool(handle, mem_pool.reserved.min(floor))
    }

    /// At any wait, pending frees are done, and each memory pool returns what is past its threshold.
    pub fn shrink_mem_pools(&mut self) -> Answer {
        let thresholds = self.mem_pools.all.iter_mut().map(|(&handle, mem_pool)| {
            mem_pool.pending = 0;
            (handle, mem_pool.keeps)
        });
        let thresholds: Vec<_> = thresholds.collect();
        thresholds
            .into_iter()
            .try_for_each(|(handle, keeps)| self.trim(handle, keeps))
    }
}

api! {
    11020 fn cuDeviceGetMemPool(mem_pool: *mut u64, device: u32) |process| { put(mem_pool, process.default_mem_pool([PINNED, ON_DEVICE, device])?) }
    11020 fn cuDeviceGetDefaultMemPool(mem_pool: *mut u64, device: u32) |process| { put(mem_pool, process.default_mem_pool([PINNED, ON_DEVICE, device])?) }
    13000 fn cuMemGetMemPool(mem_pool: *mut u64, location: &[u32; 2], kind: u32) |process| {
        put(mem_pool, process.default_mem_pool([kind, location[0], location[1]])?)
    }
    13000 fn cuMemGetDefaultMemPool(mem_pool: *mut u64, location: &[u32; 2], kind: u32) |process| {
        put(mem_pool, process.default_mem_pool([kind, location[0], location[1]])?)
    }
    11020 fn cuMemPoolCreate(mem_pool: *mut u64, properties: &[u32; 4]) |process| {
        let [kind, _, location, id] = *properties;
        put(mem_pool, process.make_mem_pool([kind, location, id])?)
    }
    // What is still allocated from it stays until it is freed.
    11020 fn cuMemPoolDestroy(handle: u64) |process| {
        let mem_pool = process.mem_pool(handle)?;
        (mem_pool.is_destroyed, mem_pool.keeps) = (true, 0);
        process.trim(handle, 0)
    }
    11020 fn cuMemPoolTrimTo(mem_pool: u64, keep: u64) |process| {
        process.mem_pool(mem_pool)?;
        process.trim(mem_pool, keep)
    }
    11020 fn cuMemPoolSetAttribute(mem_pool: u64, which: c_int, value: *const u64) |process| {
        process.mem_pool(mem_pool)?.keeps = (which == 4).then(|| *value).ok_or(INVALID_VALUE)?;
        Ok(())
    }
    11020 fn cuMemPoolGetAttribute(mem_pool: u64, which: c_int, value: *mut u64) |process| {
        let mem_pool = process.mem_pool(mem_pool)?;
        put(value, match which { 5 => mem_pool.reserved, 7 => mem_pool.used(), _ => return Err(INVALID_VALUE) })
    }

    11020 fn cuMemAllocAsync(pointer: *mut u64, bytes: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(None, bytes, stream)?)
    }
    11020 fn cuMemAllocAsync_ptsz(pointer: *mut u64, bytes: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(None, bytes, per_thread(stream))?)
    }
    11020 fn cuMemAllocFromPoolAsync(pointer: *mut u64, bytes: u64, mem_pool: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(Some(mem_pool), bytes, stream)?)
    }
    11020 fn cuMemAllocFromPoolAsync_ptsz(pointer: *mut u64, bytes: u64, mem_pool: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(Some(mem_pool), bytes, per_thread(stream))?)
    }
    11020 fn cuMemFreeAsync(pointer: u64, stream: u64) |process| { process.free_in_order(pointer, stream) }
    11020 fn cuMemFreeAsync_ptsz(pointer: u64, stream: u64) |process| { process.free_in_order(pointer, per_thread(stream)) }
}

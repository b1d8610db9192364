//! Stream-ordered pools, on a card, on the host, or of managed memory.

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
struct Pool {
    place: Place,
    reserved: u64,
    live: BTreeMap<u64, u64>,
    /// Freed in stream order, so not reusable until the program waits.
    pending: u64,
    keeps: u64,
    is_destroyed: bool,
}

#[derive(Default)]
pub struct Pools {
    all: BTreeMap<u64, Pool>,
    defaults: BTreeMap<Place, u64>,
}

impl Pool {
    fn used(&self) -> u64 {
        self.live.values().sum::<u64>() + self.pending
    }

    fn is_on_card(&self) -> bool {
        self.place[..2] == [PINNED, ON_DEVICE]
    }
}

impl Process {
    /// For a call that is unsafe during a capture, as those on a pool are.
    fn pool(&mut self, handle: u64) -> Answer<&mut Pool> {
        self.streams.unsafe_call()?;
        let pool = self.pools.all.get_mut(&handle);
        pool.filter(|pool| !pool.is_destroyed).ok_or(INVALID_VALUE)
    }

    fn make_pool(&mut self, place: Place) -> Answer<u64> {
        self.unit(place[2] as c_int)?;
        let handle = self.make(place[2] as usize, 0, 0)?;
        self.pools.all.insert(
            handle,
            Pool {
                place,
                ..Pool::default()
            },
        );
        Ok(handle)
    }

    fn default_pool(&mut self, place: Place) -> Answer<u64> {
        if !self.pools.defaults.contains_key(&place) {
            let pool = self.make_pool(place)?;
            self.pools.defaults.insert(place, pool);
        }
        Ok(self.pools.defaults[&place])
    }

    fn reserve_in_pool(&mut self, handle: u64, bytes: u64) -> Answer {
        if self.pools.all[&handle].is_on_card() {
            self.resize(handle, bytes)?;
        }
        self.pools.all.get_mut(&handle).unwrap().reserved = bytes;
        Ok(())
    }

    fn allocate_in_order(&mut self, pool: Option<u64>, bytes: u64, stream: u64) -> Answer<u64> {
        let current = [PINNED, ON_DEVICE, self.current_device()? as u32];
        let handle = pool.map_or_else(|| self.default_pool(current), Ok)?;
        let (bytes, pointer) = (in_pages(bytes)?, self.new_handle());
        if let Some(graph) = self.streams.graph_of(stream)? {
            let pool = self.pools.all.get(&handle).ok_or(INVALID_VALUE)?;
            let memory = Memory {
                device: pool.place[2] as usize,
                bytes: if pool.is_on_card() { bytes } else { 0 },
            };
            self.graphs.add(graph, Node::Allocate(pointer, memory));
            return Ok(pointer);
        }
        let pool = self.pool(handle)?;
        let needed = pool.used().saturating_add(bytes);
        if needed > pool.reserved {
            self.reserve_in_pool(
                handle,
                needed
                    .checked_next_multiple_of(CHUNK)
                    .ok_or(OUT_OF_MEMORY)?,
            )?;
        }
        self.pool(handle)?.live.insert(pointer, bytes);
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

    pub fn free_to_pool(&mut self, pointer: u64) -> bool {
        self.pools.all.values_mut().any(|pool| {
            let bytes = pool.live.remove(&pointer);
            pool.pending += bytes.unwrap_or(0);
            bytes.is_some()
        })
    }

    fn trim(&mut self, handle: u64, keep: u64) -> Answer {
        let pool = &self.pools.all[&handle];
        let floor = pool.used().next_multiple_of(CHUNK).max(keep);
        self.reserve_in_pool(handle, pool.reserved.min(floor))
    }

    /// At any wait, pending frees are done, and each pool returns what is past its threshold.
    pub fn shrink_pools(&mut self) -> Answer {
        let thresholds = self.pools.all.iter_mut().map(|(&handle, pool)| {
            pool.pending = 0;
            (handle, pool.keeps)
        });
        let thresholds: Vec<_> = thresholds.collect();
        thresholds
            .into_iter()
            .try_for_each(|(handle, keeps)| self.trim(handle, keeps))
    }
}

api! {
    11020 fn cuDeviceGetMemPool(pool: *mut u64, device: u32) |process| { put(pool, process.default_pool([PINNED, ON_DEVICE, device])?) }
    11020 fn cuDeviceGetDefaultMemPool(pool: *mut u64, device: u32) |process| { put(pool, process.default_pool([PINNED, ON_DEVICE, device])?) }
    13000 fn cuMemGetMemPool(pool: *mut u64, location: &[u32; 2], kind: u32) |process| {
        put(pool, process.default_pool([kind, location[0], location[1]])?)
    }
    13000 fn cuMemGetDefaultMemPool(pool: *mut u64, location: &[u32; 2], kind: u32) |process| {
        put(pool, process.default_pool([kind, location[0], location[1]])?)
    }
    11020 fn cuMemPoolCreate(pool: *mut u64, properties: &[u32; 4]) |process| {
        let [kind, _, location, id] = *properties;
        put(pool, process.make_pool([kind, location, id])?)
    }
    // What is still allocated from it stays until it is freed.
    11020 fn cuMemPoolDestroy(handle: u64) |process| {
        let pool = process.pool(handle)?;
        (pool.is_destroyed, pool.keeps) = (true, 0);
        process.trim(handle, 0)
    }
    11020 fn cuMemPoolTrimTo(pool: u64, keep: u64) |process| {
        process.pool(pool)?;
        process.trim(pool, keep)
    }
    11020 fn cuMemPoolSetAttribute(pool: u64, which: c_int, value: *const u64) |process| {
        process.pool(pool)?.keeps = (which == 4).then(|| *value).ok_or(INVALID_VALUE)?;
        Ok(())
    }
    11020 fn cuMemPoolGetAttribute(pool: u64, which: c_int, value: *mut u64) |process| {
        let pool = process.pool(pool)?;
        put(value, match which { 5 => pool.reserved, 7 => pool.used(), _ => return Err(INVALID_VALUE) })
    }

    11020 fn cuMemAllocAsync(pointer: *mut u64, bytes: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(None, bytes, stream)?)
    }
    11020 fn cuMemAllocAsync_ptsz(pointer: *mut u64, bytes: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(None, bytes, per_thread(stream))?)
    }
    11020 fn cuMemAllocFromPoolAsync(pointer: *mut u64, bytes: u64, pool: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(Some(pool), bytes, stream)?)
    }
    11020 fn cuMemAllocFromPoolAsync_ptsz(pointer: *mut u64, bytes: u64, pool: u64, stream: u64) |process| {
        put(pointer, process.allocate_in_order(Some(pool), bytes, per_thread(stream))?)
    }
    11020 fn cuMemFreeAsync(pointer: u64, stream: u64) |process| { process.free_in_order(pointer, stream) }
    11020 fn cuMemFreeAsync_ptsz(pointer: u64, stream: u64) |process| { process.free_in_order(pointer, per_thread(stream)) }
}

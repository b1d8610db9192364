//! Allocations and virtual memory management. The addresses are real, and never touched by this.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Answer, IDLE, INVALID_ALLOCATION, INVALID_ARGUMENT, Runtime, api, put, with_runtime};
use crate::machine::{MACHINE, MIB, taking};

const PAGE: u64 = 4096;
const BLOCK: u64 = 2 * MIB;

struct Object {
    /// `None` on the host.
    gpu: Option<usize>,
    bytes: u64,
    /// It is cut from a block, which the driver counts whole.
    is_fragment: bool,
    /// References and mappings.
    holds: u32,
}

#[derive(Default)]
pub struct Memory {
    objects: BTreeMap<u64, Object>,
    /// The handle at each address.
    mappings: BTreeMap<u64, u64>,
    /// By card: the bytes of all fragments, which are taken to be packed with no gaps.
    fragments: BTreeMap<usize, u64>,
}

fn new_addresses(bytes: u64) -> u64 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel chooses the address.
    unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, access, flags, -1, 0) as u64 }
}

impl Runtime {
    /// How many bytes of blocks one more fragment of this size needs, beside those that there are.
    fn blocks_for(&self, gpu: usize, bytes: u64) -> u64 {
        let others = self.memory.fragments.get(&gpu).copied().unwrap_or(0);
        (others + bytes).next_multiple_of(BLOCK) - others.next_multiple_of(BLOCK)
    }

    fn allocate(&mut self, pool: u64, bytes: u64, may_be_fragment: bool) -> Answer<u64> {
        let gpu = self.owner(pool)?.0;
        let is_fragment = may_be_fragment && bytes < BLOCK;
        let unit = if may_be_fragment && !is_fragment {
            BLOCK
        } else {
            PAGE
        };
        let bytes = bytes
            .checked_next_multiple_of(unit)
            .filter(|&bytes| bytes > 0);
        let bytes = bytes.ok_or(INVALID_ARGUMENT)?;
        match gpu {
            Some(gpu) if bytes > self.gpus[gpu].gpu.memory_mib * MIB => {
                return Err(INVALID_ALLOCATION);
            }
            Some(gpu) if is_fragment => {
                let blocks = self.blocks_for(gpu, bytes);
                self.gpus[gpu].take(blocks)?;
                *self.memory.fragments.entry(gpu).or_default() += bytes;
            }
            Some(gpu) => self.gpus[gpu].take(bytes)?,
            None => {}
        }
        let (address, holds) = (new_addresses(bytes), 1);
        let object = Object {
            gpu,
            bytes,
            is_fragment,
            holds,
        };
        self.memory.objects.insert(address, object);
        Ok(address)
    }

    fn hold(&mut self, handle: u64) -> Answer {
        let object = self.memory.objects.get_mut(&handle);
        object.ok_or(INVALID_ALLOCATION)?.holds += 1;
        Ok(())
    }

    fn let_go(&mut self, handle: u64) -> Answer {
        let object = self.memory.objects.get_mut(&handle);
        let object = object.ok_or(INVALID_ALLOCATION)?;
        object.holds -= 1;
        if object.holds > 0 {
            return Ok(());
        }
        let (gpu, mut bytes, is_fragment) = (object.gpu, object.bytes, object.is_fragment);
        self.memory.objects.remove(&handle);
        // SAFETY: the mapping is the object's.
        unsafe { libc::munmap(handle as *mut c_void, bytes as usize) };
        if let Some(gpu) = gpu {
            if is_fragment {
                *self.memory.fragments.entry(gpu).or_default() -= bytes;
                bytes = self.blocks_for(gpu, bytes);
            }
            self.gpus[gpu].give_back(bytes);
        }
        Ok(())
    }
}

unsafe fn allocate(pool: u64, bytes: u64, flags: u32, pointer: *mut c_void) -> Answer {
    static IDLE_POINTER: AtomicU64 = AtomicU64::new(PAGE);
    let address = if IDLE.load(Relaxed) {
        IDLE_POINTER.store(IDLE_POINTER.load(Relaxed) + PAGE, Relaxed);
        IDLE_POINTER.load(Relaxed)
    } else {
        let work = || with_runtime(|runtime| runtime.allocate(pool, bytes, flags == 0));
        taking(MACHINE.microseconds.allocate_or_free, work)?
    };
    // SAFETY: the caller's pointer.
    unsafe { put(pointer, address) }
}

fn free(pointer: u64) -> Answer {
    if IDLE.load(Relaxed) || pointer == 0 {
        return Ok(());
    }
    let work = || with_runtime(|runtime| runtime.let_go(pointer));
    taking(MACHINE.microseconds.allocate_or_free, work)
}

api! {
    fn hsa_amd_memory_pool_allocate(pool: u64, bytes: u64, flags: u32, pointer: *mut c_void) { allocate(pool, bytes, flags, pointer) }
    fn hsa_memory_allocate(region: u64, bytes: u64, pointer: *mut c_void) { allocate(region, bytes, 0, pointer) }
    fn hsa_amd_memory_pool_free(pointer: u64) { free(pointer) }
    fn hsa_memory_free(pointer: u64) { free(pointer) }

    fn hsa_amd_vmem_address_reserve(address: *mut c_void, bytes: u64, wish: u64, flags: u64) { put(address, new_addresses(bytes)) }
    fn hsa_amd_vmem_handle_create(pool: u64, bytes: u64, kind: c_int, flags: u64, handle: *mut c_void) {
        put(handle, with_runtime(|runtime| runtime.allocate(pool, bytes, false))?)
    }
    fn hsa_amd_vmem_handle_release(handle: u64) { with_runtime(|runtime| runtime.let_go(handle)) }
    fn hsa_amd_vmem_retain_alloc_handle(place: *mut c_void, address: u64) {
        with_runtime(|runtime| {
            let handle = *runtime.memory.mappings.get(&address).ok_or(INVALID_ALLOCATION)?;
            runtime.hold(handle)?;
            put(place, handle)
        })
    }
    fn hsa_amd_vmem_map(address: u64, bytes: u64, offset: u64, handle: u64, flags: u64) {
        with_runtime(|runtime| {
            runtime.hold(handle)?;
            runtime.memory.mappings.insert(address, handle);
            Ok(())
        })
    }
    fn hsa_amd_vmem_unmap(address: u64, bytes: u64) {
        with_runtime(|runtime| {
            let handle = runtime.memory.mappings.remove(&address).ok_or(INVALID_ALLOCATION)?;
            runtime.let_go(handle)
        })
    }
}

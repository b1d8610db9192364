//! One process's contexts and memory, as the driver would keep them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::machine::{MACHINE, MIB, Unit};
use crate::usage::{self, Published};

pub type Answer<T = ()> = Result<T, c_int>;
pub const INVALID_VALUE: c_int = 1;
pub const OUT_OF_MEMORY: c_int = 2;
pub const INVALID_DEVICE: c_int = 101;
pub const INVALID_CONTEXT: c_int = 201;
const PAGE: u64 = 2 * MIB;
const POOL_CHUNK: u64 = 32 * MIB;

thread_local! {
    pub static CURRENT: Cell<u64> = const { Cell::new(0) };
}

/// Anything that the program holds a handle to.
pub struct Object {
    pub device: usize,
    /// It ends with this context, unless that is 0.
    pub context: u64,
    /// What it takes of the card.
    pub bytes: u64,
    /// References and mappings.
    pub holds: u32,
    pub pool: Option<Pool>,
}

#[derive(Default)]
pub struct Pool {
    pub on_host: bool,
    pub live: BTreeMap<u64, u64>,
    /// Freed in stream order, so not reusable until the program waits.
    pub pending: u64,
    pub keeps: u64,
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    pub devices: Vec<Unit>,
    pub objects: BTreeMap<u64, Object>,
    /// By device.
    pub primary: BTreeMap<usize, u64>,
    pub default_pools: BTreeMap<usize, u64>,
    pub mappings: BTreeMap<u64, u64>,
    pub capturing: bool,
    published: BTreeMap<usize, Published>,
    handles: u64,
}

pub fn in_pages(bytes: u64) -> Answer<u64> {
    match bytes {
        0 => Err(INVALID_VALUE),
        _ => bytes
            .checked_next_multiple_of(if bytes > MIB { PAGE } else { 512 })
            .ok_or(OUT_OF_MEMORY),
    }
}

impl Pool {
    pub fn used(&self) -> u64 {
        self.live.values().sum::<u64>() + self.pending
    }
}

impl Process {
    pub fn unit(&self, device: c_int) -> Answer<Unit> {
        self.devices
            .get(device as usize)
            .copied()
            .ok_or(INVALID_DEVICE)
    }

    pub fn current_device(&self) -> Answer<usize> {
        Ok(self
            .objects
            .get(&CURRENT.get())
            .ok_or(INVALID_CONTEXT)?
            .device)
    }

    pub fn new_handle(&mut self) -> u64 {
        self.handles += 1;
        0x7000_0000_0000 + self.handles * PAGE
    }

    fn publish(&mut self, device: usize) {
        let bytes = self
            .objects
            .values()
            .filter(|object| object.device == device)
            .map(|object| object.bytes)
            .sum();
        let unit = self.devices[device];
        self.published
            .entry(device)
            .or_insert_with(|| Published::new(unit))
            .set(bytes);
    }

    pub fn resize(&mut self, handle: u64, bytes: u64) -> Answer {
        let object = self.objects.get_mut(&handle).ok_or(INVALID_VALUE)?;
        let (device, unit) = (object.device, self.devices[object.device]);
        let _alone = usage::exclusively();
        if bytes.saturating_sub(object.bytes) > usage::free_bytes(unit) {
            let living = usage::processes(unit)
                .into_iter()
                .filter(|(pid, _)| !usage::is_ending(*pid));
            if living.fold(bytes - object.bytes, |sum, (_, held)| {
                sum.saturating_add(held)
            }) > unit.total_bytes()
            {
                usage::note("card-full", &std::process::id().to_string());
            }
            return Err(OUT_OF_MEMORY);
        }
        object.bytes = bytes;
        self.publish(device);
        Ok(())
    }

    pub fn make(&mut self, device: usize, context: u64, bytes: u64) -> Answer<u64> {
        let handle = self.new_handle();
        self.objects.insert(
            handle,
            Object {
                device,
                context,
                bytes: 0,
                holds: 1,
                pool: None,
            },
        );
        self.resize(handle, bytes)
            .inspect_err(|_| drop(self.objects.remove(&handle)))?;
        Ok(handle)
    }

    /// In the current context.
    pub fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        self.make(self.current_device()?, CURRENT.get(), bytes)
    }

    pub fn make_context(&mut self, device: c_int) -> Answer<u64> {
        self.unit(device)?;
        self.make(device as usize, 0, MACHINE.context_mib * MIB)
    }

    pub fn make_pool(&mut self, device: c_int, on_host: bool) -> Answer<u64> {
        self.unit(device)?;
        let handle = self.make(device as usize, 0, 0)?;
        self.objects.get_mut(&handle).unwrap().pool = Some(Pool {
            on_host,
            ..Pool::default()
        });
        Ok(handle)
    }

    pub fn hold(&mut self, handle: u64) -> Answer {
        self.objects
            .get_mut(&handle)
            .map(|object| object.holds += 1)
            .ok_or(INVALID_VALUE)
    }

    /// With its last hold the object goes, and a context takes its memory along.
    pub fn let_go(&mut self, handle: u64) -> Answer {
        let object = self.objects.get_mut(&handle).ok_or(INVALID_VALUE)?;
        object.holds -= 1;
        if object.holds == 0 {
            let device = object.device;
            self.objects
                .retain(|&other, object| other != handle && object.context != handle);
            self.primary.retain(|_, context| *context != handle);
            self.publish(device);
        }
        Ok(())
    }

    pub fn pool(&mut self, handle: u64) -> Answer<&mut Pool> {
        self.objects
            .get_mut(&handle)
            .and_then(|object| object.pool.as_mut())
            .ok_or(INVALID_VALUE)
    }

    pub fn allocate_from(&mut self, pool: u64, bytes: u64) -> Answer<u64> {
        let (bytes, pointer) = (in_pages(bytes)?, self.new_handle());
        // A graph takes its memory only when it is launched.
        if self.capturing {
            return self.allocate(0);
        }
        let needed = self.pool(pool)?.used().saturating_add(bytes);
        if !self.pool(pool)?.on_host && needed > self.objects[&pool].bytes {
            self.resize(
                pool,
                needed
                    .checked_next_multiple_of(POOL_CHUNK)
                    .ok_or(OUT_OF_MEMORY)?,
            )?;
        }
        self.pool(pool)?.live.insert(pointer, bytes);
        Ok(pointer)
    }

    pub fn free(&mut self, pointer: u64) -> Answer {
        for pool in self
            .objects
            .values_mut()
            .filter_map(|object| object.pool.as_mut())
        {
            if let Some(bytes) = pool.live.remove(&pointer) {
                pool.pending += bytes;
                return Ok(());
            }
        }
        self.let_go(pointer)
    }

    pub fn trim(&mut self, pool: u64, keep: u64) -> Answer {
        let floor = self
            .pool(pool)?
            .used()
            .next_multiple_of(POOL_CHUNK)
            .max(keep);
        self.resize(pool, self.objects[&pool].bytes.min(floor))
    }

    pub fn synchronize(&mut self) -> Answer {
        for handle in self.objects.keys().copied().collect::<Vec<_>>() {
            if let Ok(pool) = self.pool(handle) {
                pool.pending = 0;
                let keeps = pool.keeps;
                self.trim(handle, keeps)?;
            }
        }
        Ok(())
    }
}

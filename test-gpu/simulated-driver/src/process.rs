//! One process's objects and what they take of each card, as the driver would keep them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_int;

use crate::cap::Charge;
use crate::cuda::{code, graphs, mem_pools, streams};
use crate::machine::{MIB, Unit};
use crate::usage::{self, Held};

pub type Answer<T = ()> = Result<T, c_int>;
pub const INVALID_VALUE: c_int = 1;
pub const OUT_OF_MEMORY: c_int = 2;
pub const INVALID_DEVICE: c_int = 101;
pub const INVALID_CONTEXT: c_int = 201;
/// `CU_MEM_LOCATION_TYPE_DEVICE`.
pub const ON_DEVICE: u32 = 1;
const PAGE: u64 = 2 * MIB;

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
}

#[derive(Default)]
pub struct Process {
    pub pid: u32,
    pub devices: Vec<Unit>,
    pub objects: BTreeMap<u64, Object>,
    /// Each context's limits, by `CUlimit`.
    pub contexts: BTreeMap<u64, [u64; 3]>,
    /// By device.
    pub primary: BTreeMap<usize, u64>,
    pub mappings: BTreeMap<u64, u64>,
    pub code: code::Code,
    pub graphs: graphs::Graphs,
    pub mem_pools: mem_pools::MemPools,
    pub streams: streams::Streams,
    /// The bytes on each device, where NVML reads them, and where they count against a cap.
    totals: BTreeMap<usize, (u64, Held, Charge)>,
    addresses: u64,
}

pub fn in_pages(bytes: u64) -> Answer<u64> {
    match bytes {
        0 => Err(INVALID_VALUE),
        _ => bytes
            .checked_next_multiple_of(if bytes > MIB { PAGE } else { 512 })
            .ok_or(OUT_OF_MEMORY),
    }
}

/// Notes for the tests if it is living processes that leave no room.
fn check_room(unit: Unit, growth: u64) -> Answer {
    if growth <= usage::free_bytes(unit) {
        return Ok(());
    }
    let processes = usage::processes(unit).into_iter();
    let living = processes.filter(|(pid, _)| !usage::is_ending(*pid));
    if living.fold(growth, |sum, (_, held)| sum.saturating_add(held)) > unit.total_bytes() {
        usage::note("card-full", &std::process::id().to_string());
    }
    Err(OUT_OF_MEMORY)
}

impl Process {
    pub fn unit(&self, device: c_int) -> Answer<Unit> {
        let unit = self.devices.get(device as usize);
        unit.copied().ok_or(INVALID_DEVICE)
    }

    pub fn current_device(&self) -> Answer<usize> {
        let context = self.objects.get(&CURRENT.get());
        Ok(context.ok_or(INVALID_CONTEXT)?.device)
    }

    pub fn new_addresses(&mut self, bytes: u64) -> u64 {
        let first = 0x7000_0000_0000 + self.addresses;
        self.addresses += bytes.next_multiple_of(PAGE);
        first
    }

    pub fn new_handle(&mut self) -> u64 {
        self.new_addresses(PAGE)
    }

    pub fn resize(&mut self, handle: u64, bytes: u64) -> Answer {
        let object = self.objects.get_mut(&handle).ok_or(INVALID_VALUE)?;
        let unit = self.devices[object.device];
        let _alone = (bytes > object.bytes).then(usage::exclusively);
        if bytes > object.bytes {
            check_room(unit, bytes - object.bytes)?;
        }
        let new = || {
            (
                0,
                Held::figure(&unit.uuid()),
                Charge::under_nvidia(unit.uuid()),
            )
        };
        let (total, published, charge) = self.totals.entry(object.device).or_insert_with(new);
        if bytes > object.bytes && !charge.allows(bytes - object.bytes) {
            return Err(OUT_OF_MEMORY);
        }
        *total = *total + bytes - std::mem::replace(&mut object.bytes, bytes);
        published.set(*total);
        charge.set(*total);
        Ok(())
    }

    pub fn make(&mut self, device: usize, context: u64, bytes: u64) -> Answer<u64> {
        let handle = self.new_handle();
        let object = Object {
            device,
            context,
            bytes: 0,
            holds: 1,
        };
        self.objects.insert(handle, object);
        self.resize(handle, bytes)
            .inspect_err(|_| _ = self.objects.remove(&handle))?;
        Ok(handle)
    }

    /// In the current context.
    pub fn allocate(&mut self, bytes: u64) -> Answer<u64> {
        self.make(self.current_device()?, CURRENT.get(), bytes)
    }

    pub fn hold(&mut self, handle: u64) -> Answer {
        self.objects.get_mut(&handle).ok_or(INVALID_VALUE)?.holds += 1;
        Ok(())
    }

    /// With its last hold the object goes, and a context takes its memory along.
    pub fn let_go(&mut self, handle: u64) -> Answer {
        let object = self.objects.get_mut(&handle).ok_or(INVALID_VALUE)?;
        object.holds -= 1;
        if object.holds > 0 {
            return Ok(());
        }
        let mut ending = vec![handle];
        if self.contexts.remove(&handle).is_some() {
            self.primary.retain(|_, context| *context != handle);
            let inside = self
                .objects
                .iter()
                .filter(|(_, object)| object.context == handle);
            ending.extend(inside.map(|(&other, _)| other));
        }
        for handle in ending {
            self.resize(handle, 0)?;
            self.objects.remove(&handle);
        }
        Ok(())
    }
}

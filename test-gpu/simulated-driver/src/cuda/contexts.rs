//! Contexts, and the stack that each reserves for every thread that the card can run at once.

use std::ffi::c_int;

use super::{api, put};
use crate::machine::{MACHINE, MIB, taking};
use crate::process::{Answer, CURRENT, INVALID_CONTEXT, INVALID_VALUE, OUT_OF_MEMORY, Process};

/// As on an H100, where a KiB of stack takes 264 MiB.
pub const MULTIPROCESSORS: u32 = 132;
pub const THREADS_EACH: u32 = 2048;
const STACK: usize = 0;
/// The stack, printf's buffer and the heap. The last two are taken only for code that uses them.
const DEFAULT_LIMITS: [u64; 3] = [1024, MIB, 8 * MIB];

impl Process {
    fn make_context(&mut self, device: c_int) -> Answer<u64> {
        self.unit(device)?;
        let make = || self.make(device as usize, 0, MACHINE.context_mib * MIB);
        let context = taking(MACHINE.microseconds.context, make)?;
        self.contexts.insert(context, DEFAULT_LIMITS);
        Ok(context)
    }

    fn enter_new_context(&mut self, device: c_int) -> Answer<u64> {
        self.make_context(device)
            .inspect(|&context| CURRENT.set(context))
    }

    fn primary_context(&self, device: c_int) -> Answer<u64> {
        self.primary
            .get(&(device as usize))
            .copied()
            .ok_or(INVALID_CONTEXT)
    }

    fn retain_primary(&mut self, device: c_int) -> Answer<u64> {
        let primary = match self.primary_context(device) {
            Ok(primary) => self.hold(primary).map(|()| primary)?,
            Err(_) => self.make_context(device)?,
        };
        self.primary.insert(device as usize, primary);
        Ok(primary)
    }

    fn reset(&mut self, device: c_int) -> Answer {
        while let Ok(context) = self.primary_context(device) {
            self.let_go(context)?;
        }
        Ok(())
    }

    fn limit(&mut self, which: usize) -> Answer<&mut u64> {
        let limits = self
            .contexts
            .get_mut(&CURRENT.get())
            .ok_or(INVALID_CONTEXT)?;
        limits.get_mut(which).ok_or(INVALID_VALUE)
    }

    fn set_limit(&mut self, which: usize, value: u64) -> Answer {
        self.limit(which)?;
        if which == STACK {
            let threads = u64::from(MULTIPROCESSORS * THREADS_EACH);
            let stacks = value
                .saturating_sub(DEFAULT_LIMITS[STACK])
                .checked_mul(threads);
            self.resize(
                CURRENT.get(),
                MACHINE.context_mib * MIB + stacks.ok_or(OUT_OF_MEMORY)?,
            )?;
        }
        *self.limit(which)? = value;
        Ok(())
    }

    /// A launch raises the limit to its kernel's need, and nothing lowers it afterwards.
    pub fn grow_stack(&mut self, frame: u64) -> Answer {
        let limit = frame.max(*self.limit(STACK)?);
        self.set_limit(STACK, limit)
    }
}

api! {
    3020 fn cuCtxCreate_v2(context: *mut u64, flags: u32, device: c_int) |process| { put(context, process.enter_new_context(device)?) }
    11040 fn cuCtxCreate_v3(context: *mut u64, affinity: usize, count: c_int, flags: u32, device: c_int) |process| {
        put(context, process.enter_new_context(device)?)
    }
    12050 fn cuCtxCreate_v4(context: *mut u64, details: usize, flags: u32, device: c_int) |process| {
        put(context, process.enter_new_context(device)?)
    }
    4000 fn cuCtxDestroy_v2(context: u64) |process| { process.let_go(context) }
    4000 fn cuCtxGetCurrent(context: *mut u64) { put(context, CURRENT.get()).err().unwrap_or(0) }
    4000 fn cuCtxSetCurrent(context: u64) {
        CURRENT.set(context);
        0
    }
    2000 fn cuCtxGetDevice(device: *mut c_int) |process| { put(device, process.current_device()? as c_int) }
    3010 fn cuCtxGetLimit(value: *mut u64, which: c_int) |process| { put(value, *process.limit(which as usize)?) }
    3010 fn cuCtxSetLimit(which: c_int, value: u64) |process| {
        process.streams.unsafe_call()?;
        process.set_limit(which as usize, value)
    }

    7000 fn cuDevicePrimaryCtxRetain(context: *mut u64, device: c_int) |process| { put(context, process.retain_primary(device)?) }
    7000 fn cuDevicePrimaryCtxRelease(device: c_int) |process| { process.let_go(process.primary_context(device)?) }
    11000 fn cuDevicePrimaryCtxRelease_v2(device: c_int) |process| { process.let_go(process.primary_context(device)?) }
    7000 fn cuDevicePrimaryCtxReset(device: c_int) |process| { process.reset(device) }
    11000 fn cuDevicePrimaryCtxReset_v2(device: c_int) |process| { process.reset(device) }
    7000 fn cuDevicePrimaryCtxGetState(device: c_int, flags: *mut u32, active: *mut c_int) |process| {
        put(flags, 0).and(put(active, process.primary_context(device).is_ok().into()))
    }

    12040 fn cuGreenCtxCreate(context: *mut u64, resources: usize, device: c_int, flags: u32) |process| {
        let primary = process.retain_primary(device)?;
        put(context, process.make(device as usize, primary, MACHINE.object_mib * MIB)?)
    }
    12040 fn cuGreenCtxDestroy(context: u64) |process| {
        let primary = process.objects.get(&context).ok_or(INVALID_VALUE)?.context;
        process.let_go(context).and(process.let_go(primary))
    }
}

//! What the runtime takes of a card for itself: a queue, and scratch memory for its kernels' stacks.

use std::ffi::c_void;

use super::agents::{COMPUTE_UNITS, LANES, WAVES_PER_UNIT};
use super::{INVALID_AGENT, INVALID_ARGUMENT, api, put, with_runtime};
use crate::machine::{MACHINE, MIB, taking};

/// `hsa_queue_t`.
#[repr(C)]
struct PublicQueue {
    kind_and_features: [u32; 2],
    packets: *const Packet,
    doorbell: u64,
    size: u64,
    id: u64,
}

/// `hsa_kernel_dispatch_packet_t`, whose seventh word is the stack of each thread.
type Packet = [u32; 16];

pub struct Queue {
    gpu: usize,
    packets: &'static [Packet],
    scratch: u64,
}

api! {
    fn hsa_queue_create(
        agent: u64, size: u32, kind: u32, callback: u64, data: u64, private: u32, group: u32, place: *mut c_void
    ) {
        with_runtime(|runtime| {
            let gpu = runtime.owner(agent)?.0.ok_or(INVALID_AGENT)?;
            taking(MACHINE.microseconds.context, || runtime.gpus[gpu].take(MACHINE.context_mib * MIB))?;
            let packets = vec![[0; 16]; size as usize].leak();
            let doorbell = packets.as_ptr() as u64;
            let public = PublicQueue {
                kind_and_features: [kind, 1],
                packets: packets.as_ptr(),
                doorbell,
                size: size.into(),
                id: 0,
            };
            runtime.queues.insert(doorbell, Queue { gpu, packets, scratch: 0 });
            put(place, Box::into_raw(Box::new(public)))
        })
    }
    fn hsa_queue_destroy(public: *const c_void) {
        with_runtime(|runtime| {
            let queue = runtime.queues.remove(&(*public.cast::<PublicQueue>()).doorbell);
            let queue = queue.ok_or(INVALID_ARGUMENT)?;
            runtime.gpus[queue.gpu].give_back(MACHINE.context_mib * MIB + queue.scratch);
            Ok(())
        })
    }
    // A launch is a packet and a ring of the doorbell. The runtime then makes room for a stack for
    // every thread that the card can run, with no call that anything could refuse.
    fn hsa_signal_store_screlease(signal: u64, index: u64) {
        with_runtime(|runtime| {
            let queue = runtime.queues.get_mut(&signal).ok_or(INVALID_ARGUMENT)?;
            let stack = std::ptr::read_volatile(&queue.packets[index as usize % queue.packets.len()][6]);
            let needed = u64::from(stack) * u64::from(COMPUTE_UNITS * WAVES_PER_UNIT * LANES);
            runtime.gpus[queue.gpu].take(needed.saturating_sub(queue.scratch))?;
            queue.scratch = queue.scratch.max(needed);
            Ok(())
        })
    }
    fn hsa_executable_freeze(executable: u64, options: u64) { taking(MACHINE.microseconds.load, || Ok(())) }
}

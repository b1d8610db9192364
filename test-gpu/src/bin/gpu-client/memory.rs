//! Words that allocate, free and wait.

use test_gpu::address_of;

use crate::{Answer, Client};

/// An array descriptor's `Format` and `NumChannels`, which share 64 bits.
const FOUR_FLOATS: u64 = 0x20 | 4 << 32;
/// Where memory is placed: a `CUmemAllocationType`, handle types, a `CUmemLocationType` and its id.
pub const ON_DEVICE: [u32; 4] = [1, 0, 1, 0];
pub const ON_HOST: [u32; 4] = [1, 0, 3, 0];
const MANAGED: [u32; 4] = [2, 0, 1, 0];
/// Of `CUmemPool_attribute`.
const RELEASE_THRESHOLD: u64 = 4;
const RESERVED_NOW: u64 = 5;

/// A `CUmemPoolProps` or a `CUmemAllocationProp`. Both start with the placement, and the rest is zero.
pub fn properties(placement: [u32; 4]) -> [u32; 22] {
    std::array::from_fn(|index| placement.get(index).copied().unwrap_or(0))
}

impl Client {
    pub fn free(&mut self, index: usize) -> Answer<()> {
        let held = self.held.remove(index);
        self.call(held.free_call, &held.arguments)
    }

    /// Maps physical memory, as PyTorch's expandable segments do. Its handle is released at once, so
    /// that only the mapping keeps it allocated.
    fn map(&mut self, bytes: u64, placement: [u32; 4]) -> Answer<()> {
        let handle = self.call_for_value(
            "cuMemCreate",
            &[bytes, address_of(&mut properties(placement))],
        )?;
        let address = self.call_for_value("cuMemAddressReserve", &[bytes])?;
        self.call("cuMemMap", &[address, bytes, 0, handle])?;
        self.hold("cuMemUnmap", &[address, bytes]);
        self.call("cuMemRelease", &[handle])
    }

    /// The same, with a multicast binding to keep it. A real driver would want several cards in the group.
    fn bind_to_multicast(&mut self, bytes: u64) -> Answer<()> {
        let handle = self.call_for_value(
            "cuMemCreate",
            &[bytes, address_of(&mut properties(ON_DEVICE))],
        )?;
        let group = self.call_for_value(
            "cuMulticastCreate@12010",
            &[address_of(&mut [1, bytes, 0, 0])],
        )?;
        self.call("cuMulticastBindMem@12010", &[group, 0, handle, 0, bytes])?;
        self.hold("cuMulticastUnbind@12010", &[group, 0, 0, bytes]);
        self.call("cuMemRelease", &[handle])
    }

    /// A second handle to the last mapping. The next `free` then frees the oldest thing held.
    pub fn retain(&mut self, call: &'static str, free_call: &'static str) -> Answer<()> {
        self.create(call, &[self.last_handle()], free_call)?;
        self.held.reverse();
        Ok(())
    }

    pub fn end_context(&mut self, call: &'static str) -> Answer<()> {
        *self = Self::new(self.driver.route());
        self.call(call, &[0])
    }

    pub fn memory_word(&mut self, word: &str, mib: u64) -> Option<Answer<()>> {
        let bytes = mib << 20;
        // Rows of 1 MiB: 65,536 texels of four floats.
        let mut array_descriptor = [65536, mib, FOUR_FLOATS];
        let mut array_3d_descriptor = [65536, mib, 1, FOUR_FLOATS, 0];
        Some(match word {
            "alloc" => self.create("cuMemAlloc_v2", &[bytes], "cuMemFree_v2"),
            "tiny" => self.create("cuMemAlloc_v2", &[512], "cuMemFree_v2"),
            // All but this much of what is said to be free.
            "leave" => (self.free_mib()).and_then(|free| self.act("alloc", (free - mib) & !1)),
            "managed" => self.create("cuMemAllocManaged", &[bytes, 1], "cuMemFree_v2"),
            "pitched" => {
                let mut pitch = 0u64;
                self.create(
                    "cuMemAllocPitch_v2",
                    &[address_of(&mut pitch), (1 << 20) - 100, mib, 4],
                    "cuMemFree_v2",
                )
            }
            "mapped" => self.map(bytes, ON_DEVICE),
            "hostmapped" => self.map(bytes, ON_HOST),
            "multicast" => self.bind_to_multicast(bytes),
            "retain" => self.retain("cuMemRetainAllocationHandle", "cuMemRelease"),
            "array" => self.create(
                "cuArrayCreate_v2",
                &[address_of(&mut array_descriptor)],
                "cuArrayDestroy",
            ),
            "array3d" => self.create(
                "cuArray3DCreate_v2",
                &[address_of(&mut array_3d_descriptor)],
                "cuArrayDestroy",
            ),
            "mipmap" => self.create(
                "cuMipmappedArrayCreate",
                &[address_of(&mut array_3d_descriptor), 1],
                "cuMipmappedArrayDestroy",
            ),
            "context2" => self.create("cuCtxCreate_v2@3020", &[], "cuCtxDestroy_v2"),
            "context3" => self.create("cuCtxCreate_v3", &[], "cuCtxDestroy_v2"),
            "context4" => self.create("cuCtxCreate_v4@13000", &[], "cuCtxDestroy_v2"),
            "green" => self.create(
                "cuGreenCtxCreate@12040",
                &[0, 0, 1],
                "cuGreenCtxDestroy@12040",
            ),
            "free" => self.free(self.held.len() - 1),
            "release" => self.end_context("cuDevicePrimaryCtxRelease@7000"),
            "reset" => self.end_context("cuDevicePrimaryCtxReset_v2"),
            _ => return None,
        })
    }

    fn allocate_on_stream(&mut self, call: &'static str, arguments: &[u64]) -> Answer<()> {
        let pointer = self.call_for_value(call, &[arguments, &[self.stream]].concat())?;
        self.hold("cuMemFreeAsync", &[pointer, self.stream]);
        Ok(())
    }

    /// The pool is set to keep all that is freed, and so returns nothing until it is trimmed.
    fn allocate_from_new_pool(&mut self, bytes: u64, placement: [u32; 4]) -> Answer<()> {
        let mut keep_all = u64::MAX;
        self.pool =
            self.call_for_value("cuMemPoolCreate", &[address_of(&mut properties(placement))])?;
        self.call(
            "cuMemPoolSetAttribute",
            &[self.pool, RELEASE_THRESHOLD, address_of(&mut keep_all)],
        )?;
        self.allocate_on_stream("cuMemAllocFromPoolAsync", &[bytes, self.pool])
    }

    /// From a pool that the driver itself has for each placement, since CUDA 13.
    fn allocate_from_drivers_pool(
        &mut self,
        getter: &'static str,
        bytes: u64,
        placement: [u32; 4],
    ) -> Answer<()> {
        let [kind, _, location, id] = placement;
        self.pool = self.call_for_value(getter, &[address_of(&mut [location, id]), kind.into()])?;
        self.allocate_on_stream("cuMemAllocFromPoolAsync", &[bytes, self.pool])
    }

    fn wait_for_event(&mut self) -> Answer<()> {
        let event = self.call_for_value("cuEventCreate", &[])?;
        self.call("cuEventRecord", &[event, self.stream])?;
        self.call("cuEventSynchronize", &[event])
    }

    pub fn pool_word(&mut self, word: &str, mib: u64) -> Option<Answer<()>> {
        let bytes = mib << 20;
        Some(match word {
            "async" => self.allocate_on_stream("cuMemAllocAsync", &[bytes]),
            "pool" => self.allocate_from_new_pool(bytes, ON_DEVICE),
            "hostpool" => self.allocate_from_new_pool(bytes, ON_HOST),
            "hostdefault" => {
                self.allocate_from_drivers_pool("cuMemGetDefaultMemPool@13000", bytes, ON_HOST)
            }
            "hostcurrent" => {
                self.allocate_from_drivers_pool("cuMemGetMemPool@13000", bytes, ON_HOST)
            }
            "managedpool" => {
                self.allocate_from_drivers_pool("cuMemGetDefaultMemPool@13000", bytes, MANAGED)
            }
            "query" => self.call(
                "cuMemPoolGetAttribute",
                &[self.pool, RESERVED_NOW, address_of(&mut 0u64)],
            ),
            "trim" => self.call("cuMemPoolTrimTo", &[self.pool, 0]),
            "destroypool" => self.call("cuMemPoolDestroy", &[self.pool]),
            "sync" => self.call("cuStreamSynchronize", &[self.stream]),
            "eventsync" => self.wait_for_event(),
            "ctxsync" => self.call("cuCtxSynchronize", &[]),
            "ctxsync2" => self.call("cuCtxSynchronize_v2@13000", &[self.context]),
            _ => return None,
        })
    }
}

//! Arrays and mipmapped arrays. Their padding shows later, in NVML.

use super::{hooks, linear};
use crate::account::Kind;
use crate::driver::Handle;

/// Sparse and deferred arrays get their memory from `cuMemCreate`.
const HAS_NO_MEMORY: u32 = 0x40 | 0x80;
const LAYERED_OR_CUBEMAP: u32 = 0x01 | 0x04;

/// `CUDA_ARRAY_DESCRIPTOR`.
#[repr(C)]
struct Flat {
    size: [u64; 2],
    format: u32,
    channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
struct Solid {
    size: [u64; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

impl Solid {
    fn bytes(&self, levels: u32) -> u64 {
        let channel_bytes = match self.format {
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            // The 8-bit formats, and a floor for the packed and compressed ones.
            _ => 1,
        };
        let [width, height, depth] = self.size;
        let level_bytes = |level: u32| {
            let depth = if self.flags & LAYERED_OR_CUBEMAP == 0 {
                depth >> level
            } else {
                depth
            };
            let factors = [width >> level, height >> level, depth, self.channels.into()];
            factors
                .into_iter()
                .fold(channel_bytes, |bytes: u64, factor| {
                    bytes.saturating_mul(factor.max(1))
                })
        };
        let levels = if self.flags & HAS_NO_MEMORY == 0 {
            levels.clamp(1, 32)
        } else {
            0
        };
        (0..levels).map(level_bytes).fold(0, u64::saturating_add)
    }
}

hooks! {
    3020 fn cuArrayCreate_v2(array: *mut Handle, shape: *const Flat) |real, account| {
        let solid = shape.as_ref().map(|&Flat { size: [width, height], format, channels }| {
            Solid { size: [width, height, 0], format, channels, flags: 0 }
        });
        linear::allocate(account, solid.map_or(0, |solid| solid.bytes(1)), Kind::Device, array, || real(array, shape))
    }

    3020 fn cuArray3DCreate_v2(array: *mut Handle, shape: *const Solid) |real, account| {
        let bytes = shape.as_ref().map_or(0, |shape| shape.bytes(1));
        linear::allocate(account, bytes, Kind::Device, array, || real(array, shape))
    }

    5000 fn cuMipmappedArrayCreate(array: *mut Handle, shape: *const Solid, levels: u32) |real, account| {
        let bytes = shape.as_ref().map_or(0, |shape| shape.bytes(levels));
        linear::allocate(account, bytes, Kind::Device, array, || real(array, shape, levels))
    }

    2000 fn cuArrayDestroy(array: Handle) |real, account| { linear::free(account, array, || real(array)) }
    5000 fn cuMipmappedArrayDestroy(array: Handle) |real, account| { linear::free(account, array, || real(array)) }
}

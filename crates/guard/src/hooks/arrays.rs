//! Arrays and mipmapped arrays. They are charged for their texels; their padding is measured later,
//! as overhead.

use super::export::hooks;
use super::linear::{self, free};
use crate::abi::{self, Array3dDescriptor, ArrayDescriptor, Handle, Status};
use crate::process::Process;

hooks! {
    3020 fn cuArrayCreate_v2(array: *mut Handle, descriptor: *const ArrayDescriptor) => create(array, descriptor);
    3020 fn cuArray3DCreate_v2(array: *mut Handle, descriptor: *const Array3dDescriptor) => create(array, descriptor);
    5000 fn cuMipmappedArrayCreate(array: *mut Handle, descriptor: *const Array3dDescriptor, levels: u32)
        => create_with_levels(array, descriptor, levels);
    2000 fn cuArrayDestroy(array: Handle) => free(array);
    5000 fn cuMipmappedArrayDestroy(array: Handle) => free(array);
}

/// Arrays with these flags get their memory from `cuMemCreate`, where it is charged.
const HAS_NO_MEMORY: u32 = abi::CUDA_ARRAY3D_SPARSE | abi::CUDA_ARRAY3D_DEFERRED_MAPPING;
/// With these flags the depth is a count of layers or faces, which every mipmap level has in full.
const DEPTH_IS_LAYERS: u32 = abi::CUDA_ARRAY3D_LAYERED | abi::CUDA_ARRAY3D_CUBEMAP;

impl From<ArrayDescriptor> for Array3dDescriptor {
    fn from(descriptor: ArrayDescriptor) -> Self {
        Self {
            width: descriptor.width,
            height: descriptor.height,
            depth: 0,
            format: descriptor.format,
            channels: descriptor.channels,
            flags: 0,
        }
    }
}

/// It errs low: measuring makes up for too low a figure, but too high a one would refuse wrongly.
fn bits_per_texel(descriptor: &Array3dDescriptor) -> u64 {
    let channels = u64::from(descriptor.channels.max(1));
    match descriptor.format {
        abi::CU_AD_FORMAT_UNSIGNED_INT8
        | abi::CU_AD_FORMAT_SIGNED_INT8
        | abi::CU_AD_FORMAT_UNORM_INT8X1..=abi::CU_AD_FORMAT_UNORM_INT8X4
        | abi::CU_AD_FORMAT_SNORM_INT8X1..=abi::CU_AD_FORMAT_SNORM_INT8X4 => 8 * channels,
        abi::CU_AD_FORMAT_UNSIGNED_INT16
        | abi::CU_AD_FORMAT_SIGNED_INT16
        | abi::CU_AD_FORMAT_HALF
        | abi::CU_AD_FORMAT_UNORM_INT16X1..=abi::CU_AD_FORMAT_UNORM_INT16X4
        | abi::CU_AD_FORMAT_SNORM_INT16X1..=abi::CU_AD_FORMAT_SNORM_INT16X4 => 16 * channels,
        abi::CU_AD_FORMAT_UNSIGNED_INT32
        | abi::CU_AD_FORMAT_SIGNED_INT32
        | abi::CU_AD_FORMAT_FLOAT => 32 * channels,
        abi::CU_AD_FORMAT_BC1_UNORM
        | abi::CU_AD_FORMAT_BC1_UNORM_SRGB
        | abi::CU_AD_FORMAT_BC4_UNORM
        | abi::CU_AD_FORMAT_BC4_SNORM => 4,
        // The other compressed formats, and the least for the packed and planar ones.
        _ => 8,
    }
}

/// Each mipmap level has half the sides of the one before.
fn bytes_of_level(descriptor: &Array3dDescriptor, level: u32) -> u64 {
    let depth = if descriptor.flags & DEPTH_IS_LAYERS == 0 {
        descriptor.depth >> level
    } else {
        descriptor.depth
    };
    let sides = [descriptor.width >> level, descriptor.height >> level, depth];
    let times_side = |bits: u64, side: u64| bits.saturating_mul(side.max(1));
    let bits = sides
        .into_iter()
        .fold(bits_per_texel(descriptor), times_side);
    bits / 8
}

fn bytes_of(descriptor: &Array3dDescriptor, levels: u32) -> u64 {
    if descriptor.flags & HAS_NO_MEMORY != 0 {
        return 0;
    }
    (0..levels.clamp(1, 32))
        .map(|level| bytes_of_level(descriptor, level))
        .fold(0, u64::saturating_add)
}

unsafe fn create(
    process: &Process,
    array: *mut Handle,
    descriptor: *const (impl Copy + Into<Array3dDescriptor>),
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointers, passed on.
    unsafe { create_with_levels(process, array, descriptor, 1, call) }
}

unsafe fn create_with_levels(
    process: &Process,
    array: *mut Handle,
    descriptor: *const (impl Copy + Into<Array3dDescriptor>),
    levels: u32,
    call: impl Fn() -> Status,
) -> Status {
    // SAFETY: the program's pointer, which is null or valid.
    let descriptor = unsafe { descriptor.as_ref() };
    let bytes = descriptor.map_or(0, |&descriptor| bytes_of(&descriptor.into(), levels));
    // SAFETY: the program's pointer, passed on.
    unsafe { linear::allocate(process, array, bytes, call) }
}

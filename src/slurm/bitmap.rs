//! Slurm's bitmaps. Slurm does not check an index, so this does.

use std::marker::PhantomData;

use super::sys;

#[derive(Clone, Copy)]
pub struct Bitmap<'a>(*mut sys::bitstr_t, PhantomData<&'a ()>);

impl Bitmap<'_> {
    /// # Safety
    /// `bits` is null, or a bitmap that outlives the result.
    pub unsafe fn new(bits: *mut sys::bitstr_t) -> Option<Self> {
        (!bits.is_null()).then_some(Self(bits, PhantomData))
    }

    pub fn size(self) -> usize {
        // SAFETY: promised to `new`.
        unsafe { sys::slurm_bit_size(self.0) as usize }
    }

    pub fn contains(self, bit: usize) -> bool {
        // SAFETY: promised to `new`, and the bit is in range.
        bit < self.size() && unsafe { sys::slurm_bit_test(self.0, bit as i64) } != 0
    }

    /// A copy for Slurm to own.
    pub fn give_copy(self) -> *mut sys::bitstr_t {
        // SAFETY: promised to `new`.
        unsafe { sys::slurm_bit_copy(self.0) }
    }
}

/// A bitmap that we free.
pub struct OwnedBitmap(*mut sys::bitstr_t);

impl OwnedBitmap {
    pub fn empty(size: usize) -> Self {
        Self(give(size, &[]))
    }

    pub fn copy_of(bitmap: Bitmap) -> Self {
        Self(bitmap.give_copy())
    }

    pub fn get(&self) -> Bitmap<'_> {
        Bitmap(self.0, PhantomData)
    }

    pub fn as_ptr(&self) -> *mut sys::bitstr_t {
        self.0
    }
}

impl Drop for OwnedBitmap {
    fn drop(&mut self) {
        // SAFETY: it is ours, and from Slurm's allocator.
        unsafe { sys::slurm_bit_free(&mut self.0) }
    }
}

/// The bits that are set, or `None` for null.
///
/// # Safety
/// `bits` is null or a bitmap.
pub unsafe fn positions_in(bits: *mut sys::bitstr_t) -> Option<Vec<usize>> {
    // SAFETY: the caller's promise.
    let bitmap = unsafe { Bitmap::new(bits) }?;
    Some(
        (0..bitmap.size())
            .filter(|&bit| bitmap.contains(bit))
            .collect(),
    )
}

/// A new bitmap for Slurm to own. Positions past its size are left out.
pub fn give(size: usize, positions: &[usize]) -> *mut sys::bitstr_t {
    // SAFETY: each bit that is set is in range.
    unsafe {
        let bits = sys::slurm_bit_alloc(size as i64);
        for &bit in positions.iter().filter(|&&bit| bit < size) {
            sys::slurm_bit_set(bits, bit as i64);
        }
        bits
    }
}

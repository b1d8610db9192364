//! Slurm's pack buffers.

use std::marker::PhantomData;
use std::ptr;

use super::memory::slice;
use super::sys;

pub struct Buffer<'a>(*mut sys::buf_t, PhantomData<&'a mut ()>);

impl Buffer<'_> {
    /// # Safety
    /// `buffer` is a buffer that nothing else uses while the result lives.
    pub unsafe fn new(buffer: *mut sys::buf_t) -> Self {
        Self(buffer, PhantomData)
    }

    /// The bytes packed so far.
    pub fn packed(&mut self) -> &mut [u8] {
        // SAFETY: promised to `new`; `processed` bytes from `head` have been written.
        unsafe {
            let length = sys::buf_t_processed(self.0) as usize;
            std::slice::from_raw_parts_mut(sys::buf_t_head(self.0).cast(), length)
        }
    }

    /// The bytes that have yet to be unpacked.
    pub fn unread(&self) -> &[u8] {
        // SAFETY: promised to `new`; `head` has `size` bytes.
        let (all, read) = unsafe {
            (
                slice(
                    sys::buf_t_head(self.0).cast(),
                    sys::buf_t_size(self.0) as usize,
                ),
                sys::buf_t_processed(self.0) as usize,
            )
        };
        all.get(read..).unwrap_or_default()
    }

    pub fn pack_block(&mut self, bytes: &[u8]) {
        // SAFETY: promised to `new`; Slurm only reads the bytes.
        unsafe { sys::slurm_packmem(bytes.as_ptr().cast_mut().cast(), bytes.len() as u32, self.0) }
    }

    /// Reads exactly what `pack_block` wrote, as the next plugin's data follows it.
    pub fn unpack_block(&mut self) -> Option<&[u8]> {
        let (mut bytes, mut length) = (ptr::null_mut(), 0);
        // SAFETY: promised to `new`; on success Slurm points into the buffer, within bounds.
        unsafe {
            (sys::slurm_unpackmem_ptr(&mut bytes, &mut length, self.0) == sys::SUCCESS)
                .then(|| slice(bytes.cast(), length as usize))
        }
    }
}

/// A string as Slurm packs it: its length with the NUL, then its bytes. Absent is length 0.
pub fn packed_text(text: Option<&str>) -> Vec<u8> {
    let bytes = text.map_or(Vec::new(), |text| [text.as_bytes(), b"\0"].concat());
    [&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat()
}

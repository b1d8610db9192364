//! Looks at what may not be a pointer at all, without a crash.

use std::ffi::c_char;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use crate::slurm::sys;

/// These are private to xmalloc.c, list.c and bitstring.c, and the same in every release.
const BLOCK_MAGIC: u64 = 0x42;
const LIST_MAGIC: u32 = 0xDEAD_BEEF;
const BITMAP_MAGIC: u64 = 0x4243_4445;

/// The kernel copies through the pair, and answers a bad address with an error instead of a signal.
pub struct Probe(UnixStream, UnixStream);

impl Probe {
    pub fn new() -> Option<Self> {
        let (writer, reader) = UnixStream::pair().ok()?;
        Some(Self(writer, reader))
    }

    fn read<const SIZE: usize>(&self, address: *const u8) -> Option<[u8; SIZE]> {
        // SAFETY: the kernel checks the address, and only reads there.
        let written = unsafe { libc::write(self.0.as_raw_fd(), address.cast(), SIZE) };
        let mut bytes = [0; SIZE];
        (&self.1)
            .read_exact(&mut bytes[..usize::try_from(written).ok()?])
            .ok()?;
        (written as usize == SIZE).then_some(bytes)
    }

    /// The size of a block from Slurm's allocator, which puts a mark and the size before it.
    pub fn block_size<T>(&self, block: *const T) -> Option<usize> {
        let word = |before| {
            self.read(block.cast::<u8>().wrapping_sub(before))
                .map(u64::from_ne_bytes)
        };
        word(16).filter(|&mark| mark == BLOCK_MAGIC)?;
        Some(word(8)? as usize)
    }

    pub fn is_block<T>(&self, block: *const T) -> bool {
        self.block_size(block).is_some()
    }

    pub fn is_null_or_block<T>(&self, block: *const T) -> bool {
        block.is_null() || self.is_block(block)
    }

    pub fn is_null_or_text(&self, text: *const c_char) -> bool {
        text.is_null() || self.read::<1>(text.cast()).is_some()
    }

    pub fn is_null_or_list(&self, list: *const sys::xlist) -> bool {
        list.is_null() || self.read(list.cast()).map(u32::from_ne_bytes) == Some(LIST_MAGIC)
    }

    pub fn is_null_or_bitmap(&self, bits: *const sys::bitstr_t) -> bool {
        bits.is_null() || self.read(bits.cast()).map(u64::from_ne_bytes) == Some(BITMAP_MAGIC)
    }
}

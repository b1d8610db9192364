//! A hash map by device pointer or handle. It is on the path of every allocation and free.

use core::hash::{BuildHasherDefault, Hasher};

use crate::abi::Handle;

pub type ByHandle<T> = hashbrown::HashMap<Handle, T, BuildHasherDefault<AddressHasher>>;

/// One multiplication. Addresses are multiples of large powers of two, so the product's low bits
/// are all zero, and its upper half is folded onto them.
#[derive(Default)]
pub struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are u64")
    }

    #[inline(always)]
    fn write_u64(&mut self, address: u64) {
        let product = u128::from(address) * 0x9e37_79b9_7f4a_7c15;
        self.0 = (product >> 64) as u64 ^ product as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

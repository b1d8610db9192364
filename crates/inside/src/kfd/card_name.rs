//! What our records call an AMD card or partition, in place of a UUID: `AMD-0000:0a:00.1-41657`.
//!
//! ROCm's own UUID would not do: some cards have none, and on most kernels a card's partitions share one.

use alloc::format;
use alloc::string::String;
use core::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CardName {
    pub domain: u32,
    /// The PCI bus, device and function. A partition has its number in place of the function.
    pub location: u32,
    /// KFD's number for it, which changes with the way that the card is partitioned.
    pub gpu_id: u32,
}

impl CardName {
    /// `None` for any other text, such as the UUID of one of NVIDIA's cards.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, gpu_id) = text.strip_prefix("AMD-")?.split_once('-')?;
        let mut parts = address.split([':', '.']);
        let mut next = || u32::from_str_radix(parts.next()?, 16).ok();
        Some(Self {
            domain: next()?,
            location: next()? << 8 | next()? << 3 | next()?,
            gpu_id: gpu_id.parse().ok()?,
        })
    }

    /// As sysfs writes it.
    pub fn pci_address(self) -> String {
        let (bus, device, function) = (
            self.location >> 8,
            self.location >> 3 & 0x1f,
            self.location & 7,
        );
        format!("{:04x}:{bus:02x}:{device:02x}.{function}", self.domain)
    }

    /// Whether the two differ at most in their function, as the partitions of one card do.
    pub fn is_beside(self, other: Self) -> bool {
        (self.domain, self.location >> 3) == (other.domain, other.location >> 3)
    }
}

impl fmt::Display for CardName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "AMD-{}-{}", self.pci_address(), self.gpu_id)
    }
}

#[test]
fn a_name_is_read_back_as_it_was_written() {
    let name = CardName {
        domain: 1,
        location: 42243,
        gpu_id: 2236,
    };
    assert_eq!(format!("{name}"), "AMD-0001:a5:00.3-2236");
    assert_eq!(CardName::parse("AMD-0001:a5:00.3-2236"), Some(name));
    for other in ["GPU-5e1f0000-0000", "AMD-0001:a5-2236", "AMD-0001:a5:00.3"] {
        assert_eq!(CardName::parse(other), None);
    }
}

//! Which of CUDA's devices one of the job's cards is. The terms name a card by its UUID, as CUDA's
//! own numbers change with `CUDA_VISIBLE_DEVICES`.

use alloc::boxed::Box;
use alloc::ffi::CString;
use core::ffi::{CStr, c_int};

use once_cell::race::OnceBox;

use crate::abi::{CUDA_SUCCESS, Device, Handle, Status, Uuid};
use crate::{driver, nvml};

pub struct Card {
    /// As NVML writes it. Without one, this stands for all cards together.
    uuid: Option<CString>,
    /// The job has no other card, so CUDA need not be asked which card a call is about.
    is_only_card: bool,
    /// Known after `cuInit`. It holds `None` if the card is hidden from this process.
    device: OnceBox<Option<Device>>,
}

impl Card {
    pub fn new(uuid: Option<&str>, is_only_card: bool) -> Self {
        Self {
            uuid: uuid.and_then(|uuid| CString::new(uuid).ok()),
            is_only_card,
            device: OnceBox::new(),
        }
    }

    pub fn uuid(&self) -> Option<&CStr> {
        self.uuid.as_deref()
    }

    pub fn is_only_card(&self) -> bool {
        self.is_only_card
    }

    /// CUDA's device for this card. The job's only card is whichever the calling thread is on.
    pub fn device(&self) -> Option<Device> {
        if self.is_only_card {
            return driver::current_device();
        }
        let find = || self.find_device().map(Box::new);
        *self.device.get_or_try_init(find).ok()?
    }

    /// # Safety
    /// `device` is a handle from NVML.
    pub unsafe fn is_nvml_device(&self, device: Handle) -> bool {
        // SAFETY: the caller's promise.
        self.uuid()
            .is_none_or(|uuid| unsafe { nvml::has_uuid(device, uuid) })
    }

    /// Whether the calling thread's context is on this card.
    pub fn is_current(&self) -> bool {
        self.is_only_card
            || self
                .device()
                .is_some_and(|own| driver::current_device() == Some(own))
    }

    /// The card's real free bytes. CUDA tells them only to a thread whose context is on the card.
    pub fn free_bytes(&self) -> Option<u64> {
        if !self.is_current() {
            return None;
        }
        Some(driver::current_card_memory().ok()?.free)
    }

    #[cold]
    fn find_device(&self) -> Result<Option<Device>, Status> {
        let mut count = 0;
        // SAFETY: it writes one integer.
        let status = unsafe { driver::cuDeviceGetCount(&mut count) };
        if status != CUDA_SUCCESS {
            return Err(status);
        }
        let wanted = self.uuid().and_then(uuid_as_number);
        let own = (0..count)
            .filter_map(device_and_uuid)
            .find(|&(_, uuid)| Some(uuid) == wanted);
        Ok(own.map(|(device, _)| device))
    }
}

/// The `_v2` call gives a MIG slice's own UUID, where the first gave its card's.
fn device_and_uuid(ordinal: c_int) -> Option<(Device, u128)> {
    let (mut device, mut uuid) = (0, Uuid::default());
    // SAFETY: each call writes one value of the type given.
    let is_known = unsafe {
        driver::cuDeviceGet(&mut device, ordinal) == CUDA_SUCCESS
            && driver::cuDeviceGetUuid_v2(&mut uuid, device) == CUDA_SUCCESS
    };
    is_known.then_some((device, u128::from_be_bytes(uuid.bytes)))
}

/// NVML writes CUDA's 16 bytes in hexadecimal, in groups, after `GPU-` or `MIG-`.
fn uuid_as_number(uuid: &CStr) -> Option<u128> {
    let (_, groups) = uuid.to_str().ok()?.split_once('-')?;
    u128::from_str_radix(&groups.replace('-', ""), 16).ok()
}

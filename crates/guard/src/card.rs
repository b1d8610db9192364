//! Which of CUDA's devices or HSA's agents one of the job's cards is. The terms name a card by its UUID,
//! as the libraries' own numbers change with their variables.

use alloc::boxed::Box;
use alloc::ffi::CString;
use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use gpu_mem_inside::kfd::CardName;
use once_cell::race::OnceBox;

use crate::abi::{CUDA_SUCCESS, Device, Handle, Status, Uuid};
use crate::hsa_abi::Agent;
use crate::{driver, hsa, nvml};

pub struct Card {
    /// As the terms have it. Without one, this stands for all cards together.
    uuid: Option<CString>,
    /// What that says, if the card is AMD's.
    pub amd_name: Option<CardName>,
    /// 0 while HSA does not have it.
    agent: AtomicU64,
    /// The job has no other card, so CUDA need not be asked which card a call is about.
    is_only_card: bool,
    /// Known after `cuInit`. It holds `None` if the card is hidden from this process.
    device: OnceBox<Option<Device>>,
}

impl Card {
    pub fn new(uuid: Option<&str>, is_only_card: bool) -> Self {
        Self {
            uuid: uuid.and_then(|uuid| CString::new(uuid).ok()),
            amd_name: uuid.and_then(CardName::parse),
            agent: AtomicU64::new(0),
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

    pub fn agent(&self) -> Option<Agent> {
        Some(self.agent.load(Relaxed)).filter(|&agent| agent != 0)
    }

    /// Whether HSA's card is this one, whose agent it then becomes. One with no UUID keeps the first.
    pub fn take_if_own(&self, gpu: &hsa::Gpu) -> bool {
        let is_own = match self.amd_name {
            Some(name) => (name.domain, name.location) == gpu.place,
            None => self.uuid.is_none(),
        };
        if is_own {
            let _ = self.agent.compare_exchange(0, gpu.agent, Relaxed, Relaxed);
        }
        is_own
    }

    pub fn forget_agent(&self) {
        self.agent.store(0, Relaxed);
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
        if let Some(agent) = self.agent() {
            return hsa::free_bytes(agent);
        }
        if self.amd_name.is_some() || !self.is_current() {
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

//! Words that print what CUDA and NVML say.

use test_gpu::{Driver, MEMORY_V2, Route, address_of};

use crate::{Answer, Client};

/// Our own error: NVML lists no process with our id, as may be so in a container.
const NOT_LISTED: i32 = -1;
/// Of `CUdevice_attribute`.
const MULTIPROCESSOR_COUNT: u64 = 16;
const MAX_THREADS_PER_MULTIPROCESSOR: u64 = 39;

impl Client {
    pub fn uuids(&mut self) -> Answer {
        self.call("cuInit", &[0])?;
        let mut uuids = Vec::new();
        for device in 0..self.call_for_value("cuDeviceGetCount", &[])? {
            let mut bytes = [0u8; 16];
            self.call("cuDeviceGetUuid_v2", &[address_of(&mut bytes), device])?;
            uuids.push(bytes.map(|byte| format!("{byte:02x}")).concat());
        }
        Ok(uuids.join(","))
    }

    /// In MiB: `FREE/TOTAL` by `cuMemGetInfo`, the total by `cuDeviceTotalMem`, and `FREE/TOTAL` by
    /// each version of `nvmlDeviceGetMemoryInfo`.
    pub fn sizes(&mut self, nvml_index: u64) -> Answer {
        if let Some(card) = self.hsa {
            return self.hsa_sizes(card);
        }
        let (mut total, mut device) = (0u64, 0u64);
        let (mut nvml_v1, mut nvml_v2) = ([0u64; 3], [MEMORY_V2, 0, 0, 0, 0]);
        let free = self.call_for_value("cuMemGetInfo_v2", &[address_of(&mut total)])?;
        let device_total = self.call_for_value("cuDeviceTotalMem_v2", &[0])?;
        self.call("nvmlInit_v2", &[])?;
        self.call(
            "nvmlDeviceGetHandleByIndex_v2",
            &[nvml_index, address_of(&mut device)],
        )?;
        self.call(
            "nvmlDeviceGetMemoryInfo",
            &[device, address_of(&mut nvml_v1)],
        )?;
        self.call(
            "nvmlDeviceGetMemoryInfo_v2",
            &[device, address_of(&mut nvml_v2)],
        )?;
        let [v1_total, v1_free, _used] = nvml_v1;
        let [_version, v2_total, _reserved, v2_free, _used] = nvml_v2;
        let in_mib = |free: u64, total: u64| format!("{}/{}", free >> 20, total >> 20);
        Ok(format!(
            "{} {} {} {}",
            in_mib(free, total),
            device_total >> 20,
            in_mib(v1_free, v1_total),
            in_mib(v2_free, v2_total)
        ))
    }

    pub fn free_mib(&mut self) -> Answer<u64> {
        if let Some(card) = self.hsa {
            return self.hsa_free_mib(card);
        }
        Ok(self.call_for_value("cuMemGetInfo_v2", &[address_of(&mut 0u64)])? >> 20)
    }

    /// What NVML lists for this process, on any whole card.
    pub fn own_mib(&mut self) -> Answer<u64> {
        let (mut nvml, mut cards) = (Driver::new(Route::Bypass), 0u32);
        // SAFETY: the arguments of nvml.h. A process's record is three `u64`: its pid, its bytes,
        // and its MIG instance ids.
        unsafe {
            nvml.call("nvmlInit_v2", &[])?;
            nvml.call("nvmlDeviceGetCount_v2", &[address_of(&mut cards)])?;
            for index in 0..cards {
                let (mut card, mut count, mut records) = (0u64, 256u32, [[0u64; 3]; 256]);
                nvml.call(
                    "nvmlDeviceGetHandleByIndex_v2",
                    &[index.into(), address_of(&mut card)],
                )?;
                nvml.call(
                    "nvmlDeviceGetComputeRunningProcesses_v2",
                    &[card, address_of(&mut count), address_of(&mut records)],
                )?;
                let mut listed = records.iter().take(count as usize);
                if let Some(own) = listed.find(|record| record[0] as u32 == std::process::id()) {
                    return Ok(own[1] >> 20);
                }
            }
        }
        Err(NOT_LISTED)
    }

    /// The MiB that NVML lists beyond what it did at the word `mark`.
    pub fn grew(&mut self) -> Answer {
        Ok((self.own_mib()? as i64 - self.mark as i64).to_string())
    }

    /// CUDA's version, and the threads that the card runs at once.
    pub fn facts(&mut self) -> Answer {
        let version = self.call_for_value("cuDriverGetVersion", &[])?;
        let mut attribute = |which| self.call_for_value("cuDeviceGetAttribute", &[which, 0]);
        let threads = attribute(MULTIPROCESSOR_COUNT)? * attribute(MAX_THREADS_PER_MULTIPROCESSOR)?;
        Ok(format!("{version} {threads}"))
    }
}

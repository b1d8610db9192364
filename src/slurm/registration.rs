//! The GRES records that a slurmd sends as it registers.

use gpu_mem_model::GPU_MEM;

use super::buffer::{Buffer, packed_text};
use super::gres_state::GPU_MEM_ID;
use super::sys;

/// Each record ends in its cores, links, name, type and unique id.
const TEXTS_IN_RECORD: usize = 5;

/// What a slurmd with one shared `gpu_mem` record would send.
pub fn of_one_shared_record() -> Vec<u8> {
    let (records, count, cpus) = (1u16, 1u64, 1u32);
    let texts: [_; TEXTS_IN_RECORD] = [None, None, Some(GPU_MEM), None, None];
    [
        &protocol_version()[..],
        &records.to_be_bytes(),
        &sys::GRES_MAGIC.to_be_bytes(),
        &count.to_be_bytes(),
        &cpus.to_be_bytes(),
        &(sys::GRES_CONF_HAS_FILE | sys::GRES_CONF_SHARED).to_be_bytes(),
        &GPU_MEM_ID.to_be_bytes(),
        &texts.map(packed_text).concat(),
    ]
    .concat()
}

/// The first two bytes of what Slurm itself would send.
fn protocol_version() -> Vec<u8> {
    // SAFETY: the buffer is ours from its making to its freeing.
    unsafe {
        let buffer = sys::slurm_init_buf(64);
        sys::gres_node_config_pack(buffer);
        let version = Buffer::new(buffer)
            .packed()
            .iter()
            .copied()
            .take(2)
            .collect();
        sys::slurm_free_buf(buffer);
        version
    }
}

/// The counts of its `gpu_mem` records. `None` if it is not of the form that we write above.
pub fn pools_in(mut bytes: &[u8]) -> Option<Vec<u64>> {
    fn take<const SIZE: usize>(bytes: &mut &[u8]) -> Option<[u8; SIZE]> {
        let (first, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(*first)
    }
    let number = |bytes: &mut &[u8]| take(bytes).map(u32::from_be_bytes);
    let _version = take::<2>(&mut bytes)?;
    let mut pools = Vec::new();
    for _ in 0..u16::from_be_bytes(take(&mut bytes)?) {
        number(&mut bytes).filter(|&magic| magic == sys::GRES_MAGIC)?;
        let count = u64::from_be_bytes(take(&mut bytes)?);
        let _cpus_and_flags = take::<8>(&mut bytes)?;
        if number(&mut bytes)? == *GPU_MEM_ID {
            pools.push(count);
        }
        for _ in 0..TEXTS_IN_RECORD {
            let length = number(&mut bytes)? as usize;
            bytes = bytes.get(length..)?;
        }
    }
    Some(pools)
}

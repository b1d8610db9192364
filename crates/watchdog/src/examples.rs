//! Grants and processes for the unit tests. Sizes are MiB.

use gpu_mem_state::grant::{CardShare, Grant};
use gpu_mem_vendor::ProcessUse;

use crate::holdings::Listed;
use crate::owners::Owner;

/// An empty UUID is a card that NVML did not name.
pub fn grant(job: u32, cards: &[(&str, u64)]) -> Grant {
    let card = |&(uuid, mib): &(&str, u64)| CardShare {
        uuid: (!uuid.is_empty()).then(|| uuid.to_owned()),
        mib,
    };
    Grant {
        job,
        user: 2,
        cards: cards.iter().map(card).collect(),
        ..Grant::default()
    }
}

/// Its pid is its size, so that a test can tell processes apart.
pub fn process(owner: Owner, uuid: &str, mib: u64) -> Listed {
    let process = ProcessUse {
        pid: mib as u32,
        uuid: uuid.to_owned(),
        bytes: mib << 20,
        computes: true,
    };
    Listed { process, owner }
}

pub fn in_job(job: u32, uuid: &str, mib: u64) -> Listed {
    process(Owner::Share(job), uuid, mib)
}

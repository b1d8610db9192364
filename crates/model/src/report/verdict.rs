//! Which jobs on a card the watchdog must end. The figures are bytes.

use std::cmp::Reverse;
use std::fmt;

use super::usage::mib;

/// A job that has a share of the card, or memory on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tenant {
    pub job: u32,
    /// 0 if its share is on another card.
    pub share: u64,
    pub used: u64,
    /// Its excess, if any, has lasted for the grace period.
    pub is_past_grace: bool,
    /// Its CUDA calls pass the guard, so any excess is growth that could not be refused.
    pub is_guarded: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Card {
    /// What the driver can give out, if it would say.
    pub usable: Option<u64>,
    /// What processes in no job with a share hold.
    pub used_by_strangers: u64,
    pub tenants: Vec<Tenant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Offence {
    pub tenant: Tenant,
    /// It is ended only because other jobs could not have their shares beside it.
    pub crowds_others: bool,
}

impl Tenant {
    /// An excess that may be about to pass is held against nobody.
    fn excess(&self) -> u64 {
        if self.is_past_grace {
            self.used.saturating_sub(self.share)
        } else {
            0
        }
    }

    fn claim(&self) -> u64 {
        self.share + self.excess()
    }

    /// The guard's word counts only on the job's own card.
    pub fn is_trusted(&self) -> bool {
        self.is_guarded && self.share > 0
    }
}

impl Card {
    /// A job that gets past the guard may be over by `tolerance`, and a guarded one by any amount,
    /// for as long as every other job can still have its whole share. Beyond that, jobs are ended
    /// until the rest can: unguarded ones first, and then by the largest excess.
    pub fn offences(&self, tolerance: u64) -> Vec<Offence> {
        let is_far_over = |tenant: &Tenant| !tenant.is_trusted() && tenant.excess() > tolerance;
        let mut over: Vec<_> = self
            .tenants
            .iter()
            .filter(|tenant| tenant.excess() > 0)
            .collect();
        over.sort_by_key(|tenant| {
            (
                !is_far_over(tenant),
                tenant.is_trusted(),
                Reverse(tenant.excess()),
            )
        });
        let mut claimed =
            self.used_by_strangers + self.tenants.iter().map(Tenant::claim).sum::<u64>();
        let mut offences = Vec::new();
        for &tenant in over {
            if is_far_over(&tenant) || self.usable.is_some_and(|usable| claimed > usable) {
                claimed -= tenant.claim();
                offences.push(Offence {
                    tenant,
                    crowds_others: !is_far_over(&tenant),
                });
            }
        }
        offences
    }
}

const ASK_FOR_MORE: &str = "Request a larger share with --gres=gpu_mem:SIZE";

impl fmt::Display for Offence {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, share) = (mib(self.tenant.used), mib(self.tenant.share));
        let crowding = if self.crowds_others {
            "; other jobs on the card need that room"
        } else {
            ""
        };
        match share {
            0 => write!(
                formatter,
                "it uses {used} MiB on a GPU that is not its own{crowding}. Leave CUDA_VISIBLE_DEVICES as Slurm sets it"
            ),
            _ => write!(
                formatter,
                "it uses {used} MiB of GPU memory, and its share is {share} MiB{crowding}. {ASK_FOR_MORE}"
            ),
        }
    }
}

/// For a guarded job that is over its share and may stay.
pub fn warning(tenant: &Tenant) -> String {
    format!(
        "job {} has grown to {} MiB of GPU memory, and its share is {} MiB. Its next allocation will be refused, \
         and it will be ended if other jobs on the card need that room. {ASK_FOR_MORE}",
        tenant.job,
        mib(tenant.used),
        mib(tenant.share)
    )
}

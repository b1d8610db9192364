//! Which jobs on a card the watchdog must act against. The figures are bytes.

use std::cmp::Reverse;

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

/// One card or MIG slice, and everything that has a claim on it.
#[derive(Debug, Clone, Default)]
pub struct Card {
    /// What the driver can give out, if it would say.
    pub usable: Option<u64>,
    /// What processes in no job with a share hold.
    pub used_by_strangers: u64,
    pub tenants: Vec<Tenant>,
}

/// A job whose excess cannot stay.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Offence {
    pub tenant: Tenant,
    /// It offends only because other jobs could not have their shares beside it.
    pub crowds_others: bool,
}

impl Tenant {
    /// What it holds beyond its share. Within the grace period that may yet be freed, and counts as 0.
    fn excess(&self) -> u64 {
        if self.is_past_grace {
            self.used.saturating_sub(self.share)
        } else {
            0
        }
    }

    /// What the card must have for this job: its whole share, used or not, and its excess.
    fn claim(&self) -> u64 {
        self.share + self.excess()
    }

    /// Whether its excess is tolerated in any amount. On a card that is not the job's, it never is.
    pub fn is_trusted(&self) -> bool {
        self.is_guarded && self.share > 0
    }
}

impl Card {
    /// A job that gets past the guard may be over by `tolerance`, and a guarded one by any amount,
    /// for as long as every other job can still have its whole share. Beyond that, jobs offend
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

fn on_card(card: Option<&str>) -> String {
    card.map_or(String::new(), |card| format!(" on {card}"))
}

impl Offence {
    /// `card` names the card, for a job that has several.
    pub fn cause(&self, card: Option<&str>) -> String {
        let (used, share, place) = (mib(self.tenant.used), mib(self.tenant.share), on_card(card));
        let crowding = if self.crowds_others {
            "; other jobs on the card need that room"
        } else {
            ""
        };
        match share {
            0 => format!("it uses {used} MiB on a GPU that is not its own{crowding}"),
            _ => format!(
                "it uses {used} MiB of GPU memory{place}, and its share is {share} MiB{crowding}"
            ),
        }
    }

    pub fn fix(&self) -> &'static str {
        match self.tenant.share {
            0 => "Ask for a GPU with --gres, and leave CUDA_VISIBLE_DEVICES as Slurm sets it",
            _ => ASK_FOR_MORE,
        }
    }
}

/// For a guarded job that is over its share and may stay. `card` is as for [`Offence::reason`].
pub fn warning(tenant: &Tenant, card: Option<&str>) -> String {
    format!(
        "job {} has grown to {} MiB of GPU memory{}, and its share is {} MiB. Its next allocation will be refused, \
         and it will be ended if other jobs on the card need that room. {ASK_FOR_MORE}",
        tenant.job,
        mib(tenant.used),
        on_card(card),
        mib(tenant.share)
    )
}

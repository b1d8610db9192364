//! What this process is held to on each card, from the terms in its environment or else its job's.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use gpu_mem_inside::job::{Job, TERMS};
use gpu_mem_ledger::terms::{self, CardTerms, Terms, Unreadable};
use gpu_mem_ledger::{PER_GPU_VARIABLE, SHARE_VARIABLE, layout};

use crate::card::Card;
use crate::environment;
use crate::ledger_slot::{LedgerSlot, Unusable};
use crate::system::{MIB, tell_user};

/// The job's and the step's limits on one card, in bytes, and the count against them.
pub struct Share {
    pub card: Card,
    pub slot: LedgerSlot,
    pub job_limit: u64,
    pub step_limit: u64,
}

impl Share {
    /// `None` if the host is out of memory.
    fn open(terms: &CardTerms, step: u64, is_only_card: bool) -> Option<Self> {
        let path = terms.ledger.as_deref();
        let slot = path
            .and_then(|path| slot_in_jobs_ledger(path, step))
            .or_else(|| LedgerSlot::private(step))?;
        let by_terms = terms.job_mib.saturating_mul(MIB);
        let job_limit = by_terms.min(slot.recorded_share().unwrap_or(u64::MAX));
        Some(Self {
            card: Card::new(terms.uuid.as_deref(), is_only_card),
            slot,
            job_limit,
            step_limit: job_limit.min(terms.step_mib.saturating_mul(MIB)),
        })
    }

    /// What is left under both limits, or `None` if one is passed.
    #[inline(always)]
    pub fn room(&self) -> Option<u64> {
        let totals = self.slot.totals();
        let in_job = self.job_limit.checked_sub(totals.job)?;
        let in_step = self.step_limit.checked_sub(totals.step)?;
        Some(in_job.min(in_step))
    }

    /// Counts `bytes` if they fit by the ledger as it stands.
    #[inline(always)]
    pub fn try_reserve(&self, bytes: u64) -> bool {
        // A request that cannot fit must not, even for a moment, take room from another process.
        if self.room().is_none_or(|room| room < bytes) {
            return false;
        }
        self.slot.add(bytes);
        let fits = self.room().is_some();
        if !fits {
            self.slot.subtract(bytes);
        }
        fits
    }
}

/// `None` in a process with no sign of a share.
fn own_terms() -> Option<Result<Terms, Unreadable>> {
    if !environment::is_trusted() {
        return None;
    }
    match environment::get(TERMS) {
        Some(text) if environment::is_garbled(&text) => return Some(Err(Unreadable::Damaged)),
        Some(text) => return Some(text.parse()),
        None => {}
    }
    let job = Job::own(&environment::get);
    let of_job = job.and_then(|job| job.variable(TERMS).map(str::parse::<Terms>));
    match (of_job, share_of_node()) {
        // A step that has lost only its terms may hold less than its job.
        (Some(Ok(mut terms)), Some(mib)) => {
            let on_each = environment::get(&PER_GPU_VARIABLE.to_string_lossy());
            let mib = on_each.filter(|_| terms.cards.len() > 1).unwrap_or(mib);
            for card in &mut terms.cards {
                card.step_mib = card.step_mib.min(mib.parse().unwrap_or(u64::MAX));
            }
            terms.step = 1 << 32 | rustix::process::getpid().as_raw_pid() as u64;
            Some(Ok(terms))
        }
        (None, Some(_)) => Some(Err(Unreadable::Damaged)),
        (of_job, _) => of_job,
    }
}

fn share_of_node() -> Option<String> {
    environment::get(&SHARE_VARIABLE.to_string_lossy())
}

/// A share for each of the job's cards, so at least one. `None` in a process with no sign of a share.
pub fn find() -> Option<Vec<Share>> {
    let terms = own_terms()?;
    let Terms { step, cards } = terms.unwrap_or_else(fallback_terms);
    let open = |card| Share::open(card, step, cards.len() == 1);
    let shares: Option<Vec<_>> = cards.iter().map(open).collect();
    if shares.is_none() {
        tell_user(
            "gpu_mem: the guard is out of host memory, so only the watchdog holds this process\n",
        );
    }
    shares
}

/// Holds the process alone to its step's share of the node. With no figure, nothing is granted.
fn fallback_terms(why: Unreadable) -> Terms {
    let mib = share_of_node().and_then(|mib| mib.parse().ok());
    let outcome = match mib {
        Some(mib) => format!("this process is held to {mib} MiB by itself"),
        None => "this process gets no GPU memory".into(),
    };
    tell_user(&match why {
        Unreadable::TooNew(version) => format!(
            "gpu_mem: {TERMS} has version {version}, which is too new for this guard's {}, so {outcome}. \
             Preload the guard of the release that started the job\n",
            terms::VERSION
        ),
        Unreadable::Damaged => format!(
            "gpu_mem: cannot read {TERMS}, so {outcome}. Leave that variable as it is set for the job\n"
        ),
    });
    let all_cards = CardTerms {
        uuid: None,
        job_mib: mib.unwrap_or(0),
        step_mib: mib.unwrap_or(0),
        ledger: None,
    };
    Terms {
        step: 0,
        cards: vec![all_cards],
    }
}

/// Tells the user if there is none to be had, as in a container that lacks the file.
fn slot_in_jobs_ledger(path: &str, step: u64) -> Option<LedgerSlot> {
    let cause = match LedgerSlot::in_file(path, step) {
        Ok(slot) => return Some(slot),
        Err(Unusable::TooNew(version)) => format!(
            "the job's ledger {path:?} has version {version}, which is too new for this guard's {}",
            layout::VERSION
        ),
        Err(Unusable::Other) => format!("cannot use the job's ledger {path:?}"),
    };
    tell_user(&format!(
        "gpu_mem: {cause}, so this process is held to the share by itself\n"
    ));
    None
}

//! The guard's state in this process: an account for each of the job's cards, and the ways to tell
//! which of them a call is about.
//!
//! With one card, nothing is asked or searched. Memory on a card that is not the job's is charged
//! to the job's first card, so that it is still limited until the watchdog ends the job.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use crate::abi::{CU_MEM_LOCATION_TYPE_DEVICE, Device, MemLocation};
use crate::account::Account;
use crate::books::Books;
use crate::capture::Captures;
use crate::hsa_abi::{Agent, Pool};
use crate::kfd::KfdEntry;
use crate::{driver, hsa, share};

pub struct Process {
    /// At least one.
    pub accounts: Vec<Account>,
    pub captures: &'static Captures,
    pub kfd_entry: &'static KfdEntry,
    /// Null until HSA is started and first asked about. A list is never freed, as other threads may hold it.
    hsa_gpus: AtomicPtr<Vec<HsaGpu>>,
}

struct HsaGpu {
    gpu: hsa::Gpu,
    /// A position in `accounts`.
    account: usize,
}

/// Not a `Once`, as a child of `fork` must start again.
static PROCESS: AtomicPtr<Process> = AtomicPtr::new(ptr::null_mut());

unsafe extern "C" {
    /// In preload.c: `pthread_atfork`, under whichever name this C library has it.
    fn guard_call_in_each_child(handler: extern "C" fn());
}

/// A child of `fork` has none of its parent's GPU memory, nor its slots in the ledgers.
extern "C" fn forget_parent() {
    PROCESS.store(ptr::null_mut(), Release);
}

impl Process {
    /// `None` in a process with no share, where every hook just passes its call on.
    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        // SAFETY: the pointer is null or to a value that is never freed.
        unsafe { PROCESS.load(Acquire).as_ref() }.or_else(Self::open)
    }

    #[cold]
    fn open() -> Option<&'static Self> {
        static HAS_FORK_HANDLER: AtomicBool = AtomicBool::new(false);
        // Looking for a job reads /proc, which a process outside one must not pay for at each call.
        static HAS_NO_SHARE: AtomicBool = AtomicBool::new(false);
        if HAS_NO_SHARE.load(Acquire) {
            return None;
        }
        let Some(shares) = share::find() else {
            HAS_NO_SHARE.store(true, Release);
            return None;
        };
        if !HAS_FORK_HANDLER.swap(true, AcqRel) {
            // SAFETY: the library is never unloaded, so the handler stays.
            unsafe { guard_call_in_each_child(forget_parent) };
        }
        let captures = &*Box::leak(Box::default());
        let kfd_entry = &*Box::leak(Box::default());
        let open_account = |share| Account::new(share, captures, kfd_entry);
        let accounts = shares.into_iter().map(open_account).collect();
        let process = Box::leak(Box::new(Self {
            accounts,
            captures,
            kfd_entry,
            hsa_gpus: AtomicPtr::default(),
        }));
        // A thread that loses this race leaves empty slots behind.
        let _ = PROCESS.compare_exchange(ptr::null_mut(), process, AcqRel, Acquire);
        Self::get()
    }

    /// The only account, or else the one that `choose` finds, or else the first.
    #[inline(always)]
    fn choose<'a>(&'a self, choose: impl FnOnce() -> Option<&'a Account>) -> &'a Account {
        match &self.accounts[..] {
            [only] => only,
            several => choose().unwrap_or(&several[0]),
        }
    }

    pub fn account_of(&self, device: Device) -> &Account {
        let is_its = |account: &&Account| account.share().card.device() == Some(device);
        self.choose(|| self.accounts.iter().find(is_its))
    }

    /// For the card of the calling thread's context.
    #[inline(always)]
    pub fn current_account(&self) -> &Account {
        self.choose(|| Some(self.account_of(driver::current_device()?)))
    }

    /// For a call that names where its memory is to be, which need not be the current card.
    pub fn account_at(&self, location: MemLocation) -> &Account {
        match location.location_type {
            CU_MEM_LOCATION_TYPE_DEVICE => self.account_of(location.id),
            _ => self.current_account(),
        }
    }

    /// For a call on a handle, which any thread may make whatever its context: the account whose
    /// books have the handle, or else the first.
    #[inline(always)]
    pub fn holder_of(&self, has_handle: impl Fn(&Books) -> bool) -> &Account {
        self.choose(|| self.find_holder(has_handle))
    }

    /// The same, or else the current one, for a handle that may be new.
    #[inline(always)]
    pub fn account_with(&self, has_handle: impl Fn(&Books) -> bool) -> &Account {
        self.choose(|| {
            self.find_holder(has_handle)
                .or_else(|| Some(self.current_account()))
        })
    }

    fn find_holder(&self, has_handle: impl Fn(&Books) -> bool) -> Option<&Account> {
        let has_it = |account: &&Account| account.holdings.with_books(|books| has_handle(books));
        self.accounts.iter().find(has_it)
    }

    #[inline(always)]
    fn hsa_gpus(&self) -> &[HsaGpu] {
        // SAFETY: the pointer is null or to a value that is never freed.
        match unsafe { self.hsa_gpus.load(Acquire).as_ref() } {
            Some(gpus) => gpus,
            None => self.find_hsa_gpus(),
        }
    }

    #[cold]
    fn find_hsa_gpus(&self) -> &[HsaGpu] {
        let Some(gpus) = hsa::gpus() else { return &[] };
        let with_account = |gpu: hsa::Gpu| {
            let mut cards = self.accounts.iter().map(|account| &account.share().card);
            let account = cards.position(|card| card.take_if_own(&gpu)).unwrap_or(0);
            HsaGpu { gpu, account }
        };
        let list: &mut Vec<_> = Box::leak(Box::new(gpus.into_iter().map(with_account).collect()));
        self.hsa_gpus.store(list, Release);
        list
    }

    /// Call when HSA has shut down, as its next start makes new handles.
    pub fn forget_hsa_gpus(&self) {
        self.hsa_gpus.store(ptr::null_mut(), Release);
        for account in &self.accounts {
            account.share().card.forget_agent();
        }
    }

    /// Those whose cards HSA has.
    pub fn hsa_accounts(&self) -> impl Iterator<Item = &Account> {
        self.hsa_gpus();
        let accounts = self.accounts.iter();
        accounts.filter(|account| account.share().card.agent().is_some())
    }

    /// `None` for a pool of the host's memory.
    #[inline(always)]
    pub fn account_of_pool(&self, pool: Pool) -> Option<&Account> {
        let mut gpus = self.hsa_gpus().iter();
        self.accounts
            .get(gpus.find(|one| one.gpu.pools.contains(&pool))?.account)
    }

    /// `None` for a CPU.
    pub fn account_of_agent(&self, agent: Agent) -> Option<&Account> {
        let mut gpus = self.hsa_gpus().iter();
        self.accounts
            .get(gpus.find(|one| one.gpu.agent == agent)?.account)
    }
}

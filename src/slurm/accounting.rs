//! The limits of associations and QOS, from the controller's copy of the accounting database.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use gpu_mem_model::policy::{Counted, Limit, SiteLimit};
use gpu_mem_model::{GPU, GPU_MEM, quoted};

use super::conf::Conf;
use super::memory::{c_string, name, owned, slice};
use super::partitions::Partition;
use super::{list, sys};

/// Whose job it is. `None` stands for the user's default.
#[derive(Debug, Clone, Default)]
pub struct Owner {
    pub user: u32,
    pub account: Option<String>,
    /// From 24.11 it can be a list.
    pub qos: Option<String>,
}

/// The places of our TRES in each of Slurm's arrays of limits, with their types.
type Columns = Vec<(usize, Option<String>)>;

/// Holds the locks under which associations, users, QOS and TRES can be read.
pub struct Accounts {
    locks: sys::assoc_mgr_lock_t,
    gpus: Columns,
    gpu_mem: Columns,
}

impl Drop for Accounts {
    fn drop(&mut self) {
        // SAFETY: these are the locks that `lock` took.
        unsafe { sys::assoc_mgr_unlock(&mut self.locks) }
    }
}

impl Accounts {
    /// `None` where the site enforces no limits.
    ///
    /// # Safety
    /// This is slurmctld, and this thread holds none of the association manager's locks.
    pub(super) unsafe fn lock(conf: Conf) -> Option<Self> {
        if u32::from(conf.raw().accounting_storage_enforce) & sys::ACCOUNTING_ENFORCE_LIMITS == 0 {
            return None;
        }
        let mut accounts = Self {
            locks: sys::assoc_mgr_lock_t {
                assoc: sys::READ_LOCK,
                qos: sys::READ_LOCK,
                tres: sys::READ_LOCK,
                user: sys::READ_LOCK,
                ..Default::default()
            },
            gpus: Vec::new(),
            gpu_mem: Vec::new(),
        };
        // SAFETY: the caller's promise. The array has a name for each TRES, such as `gres/gpu:a100`.
        unsafe {
            sys::assoc_mgr_lock(&mut accounts.locks);
            let names = slice(sys::assoc_mgr_tres_name_array, sys::g_tres_count as usize);
            for (column, &tres) in names.iter().enumerate() {
                let Some(gres) = name(tres).and_then(|tres| tres.strip_prefix("gres/")) else {
                    continue;
                };
                let (gres, gpu_type) = match gres.split_once(':') {
                    Some((gres, gpu_type)) => (gres, Some(gpu_type.to_owned())),
                    None => (gres, None),
                };
                match gres {
                    GPU => accounts.gpus.push((column, gpu_type)),
                    GPU_MEM => accounts.gpu_mem.push((column, gpu_type)),
                    _ => {}
                }
            }
        }
        Some(accounts)
    }

    /// Those that name GPUs or shares, and that Slurm would apply to such a job in this partition.
    pub fn limits(&self, owner: &Owner, partition: Partition) -> Vec<SiteLimit> {
        let mut limits = Vec::new();
        // SAFETY: the locks are held, and each pointer is null or to a record under them.
        unsafe {
            let own = find_association(owner, partition);
            let mut next = own.as_ref();
            while let Some(association) = next {
                let is_own = ptr::eq(association, own);
                self.add_association(association, is_own, &mut limits);
                next = association
                    .usage
                    .as_ref()
                    .and_then(|usage| usage.parent_assoc_ptr.as_ref());
            }
            for qos in find_qos(owner, own).into_iter().chain([partition.qos()]) {
                if let Some(qos) = qos.as_ref() {
                    self.add_qos(qos, &mut limits);
                }
            }
        }
        limits
    }

    unsafe fn add_association(
        &self,
        record: &sys::slurmdb_assoc_rec_t,
        is_own: bool,
        limits: &mut Vec<SiteLimit>,
    ) {
        let of_group = [
            ("GrpTRES", Counted::Jobs, record.grp_tres_ctld),
            ("GrpTRESMins", Counted::Minutes, record.grp_tres_mins_ctld),
            (
                "GrpTRESRunMins",
                Counted::Minutes,
                record.grp_tres_run_mins_ctld,
            ),
        ];
        // A user's association has inherited these, and Slurm looks no further up.
        let of_job = [
            ("MaxTRESPerJob", Counted::Jobs, record.max_tres_ctld),
            ("MaxTRESPerNode", Counted::OnNode, record.max_tres_pn_ctld),
            (
                "MaxTRESMinsPerJob",
                Counted::Minutes,
                record.max_tres_mins_ctld,
            ),
        ];
        // SAFETY: the record is locked, and its members are null, strings, or arrays of limits.
        unsafe {
            let owner = || match name(record.user) {
                Some(user) => format!("user {}", quoted(user)),
                None => format!("account {}", quoted(&owned(record.acct))),
            };
            let all = of_group
                .into_iter()
                .chain(of_job.into_iter().filter(|_| is_own));
            limits.extend(all.filter_map(|field| self.read(field, owner, false)));
        }
    }

    unsafe fn add_qos(&self, record: &sys::slurmdb_qos_rec_t, limits: &mut Vec<SiteLimit>) {
        let all = [
            ("GrpTRES", Counted::Jobs, record.grp_tres_ctld),
            ("GrpTRESMins", Counted::Minutes, record.grp_tres_mins_ctld),
            (
                "GrpTRESRunMins",
                Counted::Minutes,
                record.grp_tres_run_mins_ctld,
            ),
            ("MaxTRESPerJob", Counted::Jobs, record.max_tres_pj_ctld),
            ("MaxTRESPerNode", Counted::OnNode, record.max_tres_pn_ctld),
            ("MaxTRESPerUser", Counted::Jobs, record.max_tres_pu_ctld),
            ("MaxTRESPerAccount", Counted::Jobs, record.max_tres_pa_ctld),
            (
                "MaxTRESMinsPerJob",
                Counted::Minutes,
                record.max_tres_mins_pj_ctld,
            ),
            (
                "MaxTRESRunMinsPerUser",
                Counted::Minutes,
                record.max_tres_run_mins_pu_ctld,
            ),
            (
                "MaxTRESRunMinsPerAccount",
                Counted::Minutes,
                record.max_tres_run_mins_pa_ctld,
            ),
        ];
        // SAFETY: as in `add_association`.
        unsafe {
            let owner = || format!("QOS {}", quoted(&owned(record.name)));
            limits.extend(
                all.into_iter()
                    .filter_map(|field| self.read(field, owner, true)),
            );
        }
    }

    /// # Safety
    /// `counts` is null or has a count for each TRES.
    unsafe fn read(
        &self,
        (name, counted, counts): (&'static str, Counted, *mut u64),
        owner: impl Fn() -> String,
        is_of_qos: bool,
    ) -> Option<SiteLimit> {
        // SAFETY: the caller's promise, under the TRES lock.
        let counts = unsafe { slice(counts, sys::g_tres_count as usize) };
        let set_in = |columns: &Columns| {
            let entry = |(column, gpu_type): &(usize, Option<String>)| {
                let count = counts.get(*column).filter(|&&count| count < sys::NOT_SET)?;
                Some((gpu_type.clone(), *count))
            };
            columns.iter().filter_map(entry).collect()
        };
        let limit = Limit {
            gpus: set_in(&self.gpus),
            gpu_mem: set_in(&self.gpu_mem),
        };
        (limit != Limit::default()).then(|| SiteLimit {
            owner: owner(),
            name,
            counted,
            is_of_qos,
            leaves_shares_alone: false,
            limit,
        })
    }
}

/// Null if there is none, for which Slurm then refuses the job itself.
///
/// # Safety
/// The association and user locks are held.
unsafe fn find_association(owner: &Owner, partition: Partition) -> *mut sys::slurmdb_assoc_rec_t {
    // Slurm finds a default account by a scan of all users, and a named one by a hash. So each user's last
    // default is tried first, and holds if its association still says so.
    static LAST_DEFAULTS: Mutex<BTreeMap<u32, String>> = Mutex::new(BTreeMap::new());
    // SAFETY: the caller's promise; each pointer is null or to a record under those locks.
    unsafe {
        let find = |account| look_up_association(owner.user, account, partition);
        if owner.account.is_some() {
            return find(owner.account.as_deref());
        }
        let mut last_defaults = LAST_DEFAULTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(last) = last_defaults.get(&owner.user) {
            let found = find(Some(last));
            if found.as_ref().is_some_and(|found| found.is_def == 1) {
                return found;
            }
        }
        let found = find(None);
        if let Some(found) = found.as_ref() {
            last_defaults.insert(owner.user, owned(found.acct));
        }
        found
    }
}

/// # Safety
/// As for [`find_association`].
unsafe fn look_up_association(
    user: u32,
    account: Option<&str>,
    partition: Partition,
) -> *mut sys::slurmdb_assoc_rec_t {
    let [account, partition] = [account, partition.name()].map(|name| name.map(c_string));
    let [acct, partition] = [&account, &partition].map(|name| {
        name.as_ref()
            .map_or(ptr::null_mut(), |name| name.as_ptr().cast_mut())
    });
    let mut wanted = sys::slurmdb_assoc_rec_t {
        uid: user,
        acct,
        partition,
        ..Default::default()
    };
    let mut found = ptr::null_mut();
    // SAFETY: the caller's promise. Slurm only lends to `wanted`, and asks no database.
    unsafe { sys::assoc_mgr_fill_in_assoc(ptr::null_mut(), &mut wanted, 0, &mut found, true) };
    found
}

/// # Safety
/// The association and QOS locks are held, and `association` is null or a record.
unsafe fn find_qos(
    owner: &Owner,
    association: *mut sys::slurmdb_assoc_rec_t,
) -> Vec<*mut sys::slurmdb_qos_rec_t> {
    let mut default = sys::slurmdb_qos_rec_t::default();
    // SAFETY: the caller's promise. Slurm gives `default` an id or a constant name.
    unsafe {
        let names = match owner.qos.as_deref().filter(|names| !names.is_empty()) {
            Some(names) => names,
            None => {
                sys::assoc_mgr_get_default_qos_info(association, &mut default);
                name(default.name).unwrap_or_default()
            }
        };
        let mut all = list::items::<sys::slurmdb_qos_rec_t>(sys::assoc_mgr_qos_list);
        all.retain(|&qos| {
            let is_named = |own: &str| names.split(',').any(|name| name.eq_ignore_ascii_case(own));
            (*qos).id == default.id || name((*qos).name).is_some_and(is_named)
        });
        all
    }
}

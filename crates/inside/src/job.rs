//! What any process of a job is to have, as slurmstepd has written it in the job's folder.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use gpu_mem_ledger::terms::{Terms, VARIABLE};

use crate::kfd::{self, CardName};
use crate::{files, index};

/// In a job's folder: a line of `NAME=VALUE` for each variable that gives the job its share.
pub const ENVIRONMENT_FILE: &str = "environment";
/// In a job's folder: the guard's path, as /etc/ld.so.preload would have it.
pub const PRELOAD_FILE: &str = "preload";

/// In a container: the folder of the job that started it, for processes that have lost their terms.
const FOLDER_IN_CONTAINER: &str = "/.gpu_mem_job";
const PRELOAD_IN_CONTAINER: &str = "/etc/ld.so.preload";

pub const LD_PRELOAD: &str = "LD_PRELOAD";
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";
pub const TERMS: &str = match VARIABLE.to_str() {
    Ok(name) => name,
    Err(_) => unreachable!(),
};

/// Gives one of the calling process's variables.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    environment: String,
}

/// A file or folder of the host that a container needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub source: String,
    pub destination: String,
    /// Folders are writable, for the ledgers in them, and files are not.
    pub is_folder: bool,
}

fn folder_in(terms: &Terms) -> Option<&str> {
    let ledger = terms.cards.first()?.ledger.as_deref()?;
    Some(ledger.rsplit_once('/')?.0)
}

/// Whether a mount at this path is in the way of ours at /etc/ld.so.preload.
pub fn covers_preload(path: &str) -> bool {
    ["/etc", "/etc/", PRELOAD_IN_CONTAINER].contains(&path)
}

/// The value of a vendor's `variable` that gives these cards of a grant, in a form that does not
/// depend on which others a process has. `None` if none of them is that vendor's.
pub fn naming_cards<'a>(variable: &str, cards: impl Iterator<Item = &'a str>) -> Option<String> {
    let (mut of_amd, mut of_nvidia) = (Vec::new(), Vec::new());
    for uuid in cards {
        match CardName::parse(uuid) {
            Some(name) => of_amd.push(name),
            None => of_nvidia.push(uuid),
        }
    }
    match variable {
        VISIBLE_DEVICES if !of_nvidia.is_empty() => Some(of_nvidia.join(",")),
        kfd::VISIBLE_DEVICES if !of_amd.is_empty() => kfd::topology::visible_devices(&of_amd),
        _ => None,
    }
}

fn naming_steps_cards(variable: &str, terms: &Terms) -> Option<String> {
    let held = terms.cards.iter().filter(|card| card.step_mib > 0);
    naming_cards(variable, held.filter_map(|card| card.uuid.as_deref()))
}

impl Job {
    /// From the text of [`ENVIRONMENT_FILE`].
    pub fn new(environment: String) -> Self {
        Self { environment }
    }

    fn in_folder(folder: &str) -> Option<Self> {
        files::read(&format!("{folder}/{ENVIRONMENT_FILE}")).map(Self::new)
    }

    /// `None` if the job has no share on this host.
    pub fn with_id(id: u32) -> Option<Self> {
        Self::in_folder(&index::entry(&format!("job_{id}")))
    }

    /// The job of the calling process, by its terms, its container or the index. `None` outside a share.
    pub fn own(own: Lookup) -> Option<Self> {
        let terms = own(TERMS).and_then(|text| text.parse().ok());
        let by_terms = terms.and_then(|terms| Self::in_folder(folder_in(&terms)?));
        by_terms
            .or_else(|| Self::in_folder(FOLDER_IN_CONTAINER))
            .or_else(|| Self::in_folder(&index::own_entry()?))
    }

    fn all_variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.environment
            .lines()
            .filter_map(|line| line.split_once('='))
    }

    /// All but `LD_PRELOAD`, which a caller must add to and not replace.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all_variables().filter(|&(name, _)| name != LD_PRELOAD)
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        Some(self.all_variables().find(|&(own, _)| own == name)?.1)
    }

    pub fn terms(&self) -> Option<Terms> {
        self.variable(TERMS)?.parse().ok()
    }

    /// The guard's path. `None` where the site has turned it off.
    pub fn guard(&self) -> Option<&str> {
        self.variable(LD_PRELOAD)
    }

    /// The variables for a container that the calling process starts. Its own come first, as its
    /// step may hold less than the job. The guard comes in by [`Self::mounts`] instead of by
    /// `LD_PRELOAD`, which stays the image's or the user's.
    ///
    /// A container that `may_lack_cards` numbers those that it has anew, so it gets UUIDs.
    pub fn for_container(&self, own: Lookup, may_lack_cards: bool) -> Vec<(&str, String)> {
        let value_of = |name| own(name).or_else(|| self.variable(name).map(String::from));
        let uuids = |name| naming_steps_cards(name, &value_of(TERMS)?.parse().ok()?);
        let mut variables = Vec::new();
        for (name, _) in self.variables() {
            let mut value = value_of(name).unwrap_or_default();
            // An empty list is how people ask for no GPU.
            if may_lack_cards && !value.is_empty() {
                value = uuids(name).unwrap_or(value);
            }
            variables.push((name, value));
        }
        variables
    }

    /// The guard, and this job's files and no other's. Where the user `binds_etc`, nothing can be
    /// added to it, and the caller must name the guard in `LD_PRELOAD` instead.
    pub fn mounts(&self, binds_etc: bool) -> Vec<Mount> {
        let terms = self.terms();
        let (Some(guard), Some(folder)) = (self.guard(), terms.as_ref().and_then(folder_in)) else {
            return Vec::new();
        };
        let mount = |source: &str, destination: &str, is_folder| Mount {
            source: source.to_string(),
            destination: destination.to_string(),
            is_folder,
        };
        let mut mounts = vec![
            mount(guard, guard, false),
            mount(folder, folder, true),
            mount(folder, FOLDER_IN_CONTAINER, true),
        ];
        if !binds_etc {
            mounts.push(mount(
                &format!("{folder}/{PRELOAD_FILE}"),
                PRELOAD_IN_CONTAINER,
                false,
            ));
        }
        mounts
    }
}

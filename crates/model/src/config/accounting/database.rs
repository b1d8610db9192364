//! A site's associations and QOS: how `sacctmgr` is asked for their limits, and how it is told to change them.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use super::tres;
use crate::policy::Limit;
use crate::syntax::items;
use crate::{GPU, GPU_MEM, Result, error, quoted};

/// The limits by names that every release takes, both to show and to set them.
const ASSOCIATION_LIMITS: [&str; 7] = [
    "GrpTRES",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "MaxTRESPerJob",
    "MaxTRESPerNode",
    "MaxTRESMinsPerJob",
    "MaxTRESRunMins",
];
const QOS_LIMITS: [&str; 10] = [
    "GrpTRES",
    "GrpTRESMins",
    "GrpTRESRunMins",
    "MaxTRESPerJob",
    "MaxTRESPerNode",
    "MaxTRESMinsPerJob",
    "MaxTRESPerUser",
    "MaxTRESPerAccount",
    "MaxTRESRunMinsPU",
    "MaxTRESRunMinsPA",
];
pub(super) const MINIMUM: &str = "MinTRESPerJob";
/// In one command, which keeps it well within the kernel's 128 KiB for an argument.
const MOST_NAMES: usize = 500;

/// What has limits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Owner {
    Account(String),
    User {
        name: String,
        account: String,
        partition: Option<String>,
    },
    Qos(String),
}

#[derive(Debug, Clone)]
pub(super) struct Record {
    pub owner: Owner,
    /// Those that it sets itself and that name GPUs or shares, by their names in `sacctmgr`.
    pub limits: Vec<(&'static str, Limit)>,
    /// A QOS's least request.
    pub minimum: Limit,
    /// The id of an association's parent.
    parent: Option<u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Database {
    cluster: String,
    pub(super) records: Vec<Record>,
    /// Each association's position in `records`, by its id.
    positions: HashMap<u32, usize>,
    /// The QOS that some association lets its jobs use.
    pub(super) granted_qos: HashSet<String>,
}

/// The arguments of `sacctmgr` that list the associations, and those that list the QOS. An account's
/// or a QOS's name comes last, as it may hold the separator.
pub fn queries(cluster: &str) -> [Vec<String>; 2] {
    let (of_association, of_qos) = (ASSOCIATION_LIMITS.join(","), QOS_LIMITS.join(","));
    let query = |words: &[&str]| {
        let all = ["--noheader", "--parsable2", "show"].iter().chain(words);
        all.map(|&word| word.to_owned()).collect()
    };
    [
        query(&[
            "association",
            "WOPLimits",
            &format!("cluster={cluster}"),
            &format!("format=ID,ParentID,QOS,{of_association},Partition,User,Account"),
        ]),
        query(&["qos", &format!("format={MINIMUM},{of_qos},Name")]),
    ]
}

/// A `Grp` limit is not: it holds for all the children together.
pub(super) fn is_inherited(limit: &str) -> bool {
    limit.starts_with("Max")
}

fn parse_limit(list: &str) -> Limit {
    let mut limit = Limit::default();
    for (name, count) in items(list).filter_map(|item| item.split_once('=')) {
        // A limit that was taken back is `NONE`.
        let Ok(count) = count.parse() else { continue };
        let entry = |gres| Some((tres::type_counted(name, gres)?, count));
        limit.gpus.extend(entry(GPU));
        limit.gpu_mem.extend(entry(GPU_MEM));
    }
    limit
}

fn parse_limits(names: &[&'static str], lists: &[&str]) -> Vec<(&'static str, Limit)> {
    let limits = names
        .iter()
        .zip(lists)
        .map(|(&name, list)| (name, parse_limit(list)));
    limits
        .filter(|(_, limit)| *limit != Limit::default())
        .collect()
}

fn columns<const COUNT: usize>(row: &str) -> Result<[&str; COUNT]> {
    let columns: Vec<_> = row.splitn(COUNT, '|').collect();
    columns.try_into().map_err(|_| {
        let row = quoted(row);
        error!(
            Daemon,
            "sacctmgr printed {row}, which does not have the {COUNT} columns that were asked for",
            "see that no name has a line break, or else please report it"
        )
    })
}

impl Database {
    /// From what the [`queries`] print.
    pub fn parse(cluster: &str, associations: &str, qos: &str) -> Result<Self> {
        let mut database = Self {
            cluster: cluster.to_owned(),
            ..Self::default()
        };
        for row in associations.lines() {
            database.add_association(row)?;
        }
        for row in qos.lines() {
            let [minimum, limits @ .., name] = columns::<{ QOS_LIMITS.len() + 2 }>(row)?;
            database.records.push(Record {
                owner: Owner::Qos(name.to_owned()),
                limits: parse_limits(&QOS_LIMITS, &limits),
                minimum: parse_limit(minimum),
                parent: None,
            });
        }
        Ok(database)
    }

    fn add_association(&mut self, row: &str) -> Result {
        let [id, parent, qos, limits @ .., partition, user, account] =
            columns::<{ ASSOCIATION_LIMITS.len() + 6 }>(row)?;
        let granted = items(qos).filter(|name| !name.starts_with('-'));
        self.granted_qos
            .extend(granted.map(|name| name.trim_start_matches('+').to_owned()));
        if let Ok(id) = id.parse() {
            self.positions.insert(id, self.records.len());
        }
        let owner = match user {
            "" => Owner::Account(account.to_owned()),
            _ => Owner::User {
                name: user.to_owned(),
                account: account.to_owned(),
                partition: (!partition.is_empty()).then(|| partition.to_owned()),
            },
        };
        self.records.push(Record {
            owner,
            limits: parse_limits(&ASSOCIATION_LIMITS, &limits),
            minimum: Limit::default(),
            parent: parent.parse().ok(),
        });
        Ok(())
    }

    /// A record's own limit, with the counts of `gpu_mem` that it inherits.
    pub(super) fn with_inherited(&self, record: &Record, name: &str, own: &Limit) -> Limit {
        let mut limit = own.clone();
        if is_inherited(name) {
            let parent =
                |record: &&Record| Some(&self.records[*self.positions.get(&record.parent?)?]);
            // The bound ends a loop in a damaged database.
            for ancestor in std::iter::successors(parent(&record), parent).take(self.records.len())
            {
                for (_, inherited) in ancestor.limits.iter().filter(|(other, _)| *other == name) {
                    limit.gpu_mem.extend(inherited.gpu_mem.iter().cloned());
                }
            }
        }
        limit
    }

    /// The shell command that gives `owner` these settings, such as `GrpTRES=gres/gpu_mem=8192`.
    pub(super) fn command(&self, owner: &Owner, settings: &[String]) -> String {
        let (name, change) = self.change(owner, settings);
        change.command(&[name])
    }

    /// Owners with the same change share a command, as each costs slurmdbd a pass over all associations.
    pub(super) fn commands(&self, changes: &[(&Owner, Vec<String>)]) -> Vec<String> {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (owner, settings) in changes {
            let (name, change) = self.change(owner, settings);
            names.entry(change).or_default().push(name);
        }
        let mut commands = Vec::new();
        for (change, names) in &names {
            commands.extend(names.chunks(MOST_NAMES).map(|some| change.command(some)));
        }
        commands
    }

    /// With the owner's name.
    fn change<'a>(&self, owner: &'a Owner, settings: &'a [String]) -> (&'a str, Change<'a>) {
        let cluster = format!("cluster={}", self.cluster);
        let (entity, name, conditions) = match owner {
            Owner::Qos(name) => ("qos", name, vec![]),
            Owner::Account(name) => ("account", name, vec![cluster]),
            Owner::User {
                name,
                account,
                partition,
            } => {
                // With no condition on the partition, the user's associations with one would change too.
                let partition = format!("partition={}", partition.as_deref().unwrap_or("\"\""));
                (
                    "user",
                    name,
                    vec![format!("account={account}"), partition, cluster],
                )
            }
        };
        let change = Change {
            entity,
            conditions,
            settings,
        };
        (name, change)
    }
}

/// A `sacctmgr modify`, but for the names that it applies to.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change<'a> {
    entity: &'static str,
    conditions: Vec<String>,
    settings: &'a [String],
}

impl Change<'_> {
    fn command(&self, names: &[&str]) -> String {
        let words =
            |words: &[String]| Vec::from_iter(words.iter().map(|word| shell_word(word))).join(" ");
        let names = format!("name={}", names.join(","));
        format!(
            "sacctmgr -i modify {} where {} set {}",
            self.entity,
            words(&[&[names], &self.conditions[..]].concat()),
            words(self.settings)
        )
    }
}

/// A word as a shell takes it literally. Plain ones, which most are, stay unquoted.
fn shell_word(word: &str) -> Cow<'_, str> {
    shell_escape::unix::escape(word.into())
}

impl std::fmt::Display for Owner {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Qos(name) => write!(formatter, "QOS {}", quoted(name)),
            Self::Account(name) => write!(formatter, "account {}", quoted(name)),
            Self::User { name, account, .. } => {
                write!(
                    formatter,
                    "user {} in account {}",
                    quoted(name),
                    quoted(account)
                )
            }
        }
    }
}

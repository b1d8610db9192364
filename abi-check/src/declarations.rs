//! C's declarations, as far as a caller depends on them.

use std::collections::BTreeMap;
use std::fmt;

/// Slurm's own plugins have these, and Slurm loads ours only if they have the same.
const HOOK_PREFIXES: [&str; 2] = ["gres_p_", "cli_filter_p_"];

/// Joins a structure's name to a member's in the names of a row of fields.h.
pub const MEMBER_SEPARATOR: &str = "__";

/// A type, with no typedefs or qualifiers. An enumeration is the integer that holds it.
#[derive(Debug, Clone)]
pub enum Type {
    Void,
    /// Such as `u32`.
    Number(String),
    Pointer(Box<Type>),
    Array(Box<Type>),
    /// By each name that it was reached by: its typedefs and its tag.
    Structure(Vec<String>),
    /// The result, then the parameters.
    Function(Vec<Type>),
}

#[derive(Debug, Clone)]
pub struct Member {
    pub offset: u64,
    pub kind: Type,
}

#[derive(Debug, Clone)]
pub struct Structure {
    pub size: u64,
    pub members: BTreeMap<String, Member>,
}

#[derive(Debug, Default)]
pub struct Declarations {
    /// By their typedefs.
    pub structures: BTreeMap<String, Structure>,
    /// Functions and variables.
    pub symbols: BTreeMap<String, Type>,
    pub constants: BTreeMap<String, i64>,
}

/// What slurm-headers/ declares for one release.
#[derive(Debug, Default)]
pub struct Declared {
    /// What must be as Slurm has it.
    pub whole: Declarations,
    /// The members of fields.h, by structure. These may move.
    pub fields: BTreeMap<String, BTreeMap<String, Member>>,
    /// The sizes of fields.h, which may change.
    pub sizes: BTreeMap<String, u64>,
}

pub fn is_hook(name: &str) -> bool {
    HOOK_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

impl Declared {
    /// Whether the comparison may ask for this name of Slurm's.
    pub fn concerns(&self, name: &str) -> bool {
        let Declarations {
            structures,
            symbols,
            constants,
        } = &self.whole;
        self.fields.contains_key(name)
            || structures.contains_key(name)
            || constants.contains_key(name)
            || symbols.contains_key(name)
            || symbols.contains_key(&format!("slurm_{name}"))
            || is_hook(name)
    }
}

impl Declarations {
    /// A `slurm_` name can be Slurm's alias for plugins, and debug information has only the function behind it.
    pub fn symbol(&self, name: &str) -> Option<&Type> {
        let behind_alias = || self.symbols.get(name.strip_prefix("slurm_")?);
        self.symbols.get(name).or_else(behind_alias)
    }
}

impl Type {
    pub fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Void, Self::Void) => true,
            (Self::Number(one), Self::Number(other)) => one == other,
            (Self::Pointer(one), Self::Pointer(other)) | (Self::Array(one), Self::Array(other)) => {
                one.agrees_with(other)
            }
            (Self::Structure(one), Self::Structure(other)) => {
                one.iter().any(|name| other.contains(name))
            }
            (Self::Function(one), Self::Function(other)) => {
                one.len() == other.len()
                    && one
                        .iter()
                        .zip(other)
                        .all(|(one, other)| one.agrees_with(other))
            }
            _ => false,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Void => write!(out, "void"),
            Self::Number(name) => write!(out, "{name}"),
            Self::Pointer(target) => write!(out, "{target}*"),
            Self::Array(item) => write!(out, "{item}[]"),
            Self::Structure(names) => {
                write!(out, "{}", names.first().map_or("struct", String::as_str))
            }
            Self::Function(types) => {
                let types: Vec<_> = types.iter().map(Self::to_string).collect();
                write!(out, "{}({})", types[0], types[1..].join(", "))
            }
        }
    }
}

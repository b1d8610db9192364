//! The one error type. Programs read its parts, and only people read the sentence that it prints.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// What is at fault, which decides who must act and what must be restarted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    /// What a user typed is malformed, contradicts itself, or is not possible on this Slurm.
    Request,
    /// A well-formed share that no card in its reach can hold.
    NeverFits,
    /// A config file cannot be read, or a line of it cannot be parsed.
    Syntax,
    /// Input past one of our stated limits.
    TooLarge,
    /// A cluster-wide setting in slurm.conf.
    ClusterSetting,
    /// A setting in gpu_mem.conf.
    OwnSetting,
    /// A node's `Gres=` and its lines in gres.conf, on their own or against each other.
    NodeLines,
    /// The config describes other cards than the node has.
    OtherHardware,
    /// The GPU driver fails, or has a card in a state in which it cannot be shared.
    Driver,
    /// A plugin or library is missing, or built for another Slurm.
    Installation,
    /// A daemon does not run, does not answer, or runs with an older config.
    Daemon,
}

/// A file, or a line of one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub file: Arc<Path>,
    /// From 1.
    pub line: Option<u32>,
}

impl Place {
    pub fn whole_file(file: impl Into<Arc<Path>>) -> Self {
        Self {
            file: file.into(),
            line: None,
        }
    }
}

/// A fix to the config files in a form that a program can carry out.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Change {
    /// Gives a key this value, on the line at the error's place.
    SetKey(&'static str, String),
    RemoveKey(String),
    /// Removes an item from a key's list, on the line at the error's place.
    RemoveItem(&'static str, &'static str),
    RemoveLine,
    /// Removes `Flags` from all the node's `gpu` lines, as each would inherit it from another.
    RemoveGpuFlags,
    /// Gives the node these `gpu_mem` counts, by type, in slurm.conf and gres.conf.
    SetCounts(Vec<(Option<String>, u64)>),
    /// Writes the node's `gpu` and `gpu_mem` lines anew, for the cards that it has.
    DescribeCards,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Error {
    pub kind: Kind,
    pub place: Option<Place>,
    /// Only what has been established.
    pub cause: String,
    /// What to do, in the imperative.
    pub fix: String,
    /// Boxed to keep every `Result` small.
    pub change: Option<Box<Change>>,
}

impl Error {
    pub fn new(kind: Kind, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind,
            place: None,
            cause: cause.into(),
            fix: fix.into(),
            change: None,
        }
    }

    pub fn mended_by(mut self, change: Change) -> Self {
        self.change = Some(Box::new(change));
        self
    }

    /// Gives the error a place, unless it has one, which is then the more exact.
    pub fn at<'a>(mut self, place: impl Into<Option<&'a Place>>) -> Self {
        self.place = self.place.or_else(|| place.into().cloned());
        self
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}:{line}", self.file.display()),
            None => write!(formatter, "{}", self.file.display()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(place) = &self.place {
            write!(formatter, "{place}: ")?;
        }
        write!(formatter, "{}; {}", self.cause, self.fix)
    }
}

impl std::error::Error for Error {}

/// An [`Error`] of the named [`Kind`], from two format strings: the cause and the fix. A [`Change`]
/// may follow.
#[macro_export]
macro_rules! error {
    ($kind:ident, $cause:literal, $fix:literal $(,)?) => {
        $crate::Error::new($crate::Kind::$kind, format!($cause), format!($fix))
    };
    ($kind:ident, $cause:literal, $fix:literal, $change:expr $(,)?) => {
        $crate::error!($kind, $cause, $fix).mended_by($change)
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! refuse {
    ($kind:ident, $($parts:tt)*) => {
        return Err($crate::error!($kind, $($parts)*))
    };
}

/// A user's text, made safe for a log or a terminal: quoted, escaped and short.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 60;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

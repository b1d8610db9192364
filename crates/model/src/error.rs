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

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Error {
    pub kind: Kind,
    pub place: Option<Place>,
    /// Only what has been established.
    pub cause: String,
    /// What to do, in the imperative.
    pub fix: String,
}

impl Error {
    pub fn new(kind: Kind, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            kind,
            place: None,
            cause: cause.into(),
            fix: fix.into(),
        }
    }

    /// Gives the error a place, unless it has one, which is then the more exact.
    pub fn at(mut self, place: &Place) -> Self {
        self.place.get_or_insert_with(|| place.clone());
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

/// An [`Error`] of the named [`Kind`], from two format strings: the cause and the fix.
#[macro_export]
macro_rules! error {
    ($kind:ident, $cause:literal, $fix:literal $(,)?) => {
        $crate::Error::new($crate::Kind::$kind, format!($cause), format!($fix))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! refuse {
    ($kind:ident, $cause:literal, $fix:literal $(,)?) => {
        return Err($crate::error!($kind, $cause, $fix))
    };
    ($message:literal $($arguments:tt)*) => {
        return Err($crate::Refusal(format!($message $($arguments)*)))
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

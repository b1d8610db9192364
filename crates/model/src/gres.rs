//! The one parser of GRES lists. It reads every spelling that people or Slurm write:
//!
//! | Where | Example |
//! |---|---|
//! | A request | `gres/gpu:a100:1,gpu_mem=8G` |
//! | A node's `Gres=` | `gpu:a100:no_consume:4(S:0,2)` |
//! | What a job holds, and `GresUsed` | `gpu:(null):1(IDX:0)`, `gpu_mem:600(600/1000,0/1000)` |

const NO_CONSUME: &str = "no_consume";
/// How Slurm prints a type that is absent.
pub(crate) const NO_TYPE: &str = "(null)";

/// One `name[:type][:no_consume][:count][(detail)]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry<'a> {
    /// All of it, as written.
    pub text: &'a str,
    pub name: &'a str,
    /// What follows the name and its separator, if there is one.
    after_name: Option<&'a str>,
    /// What Slurm prints in brackets after the count, or nothing.
    pub detail: &'a str,
}

/// The entries of a list that is separated by commas. Empty ones are left out.
pub fn entries(list: &str) -> impl Iterator<Item = Entry<'_>> {
    let mut in_brackets = false;
    let ends_entry = move |character| {
        match character {
            '(' => in_brackets = true,
            ')' => in_brackets = false,
            _ => {}
        }
        character == ',' && !in_brackets
    };
    list.split(ends_entry)
        .map(Entry::parse)
        .filter(|entry| !entry.name.is_empty())
}

impl<'a> Entry<'a> {
    fn parse(text: &'a str) -> Self {
        let text = text.trim();
        let mut rest = text;
        // Slurm adds a prefix of its own even where the user typed the other spelling.
        while let Some((prefix, after)) = rest.split_once([':', '/']) {
            if !prefix.trim().eq_ignore_ascii_case("gres") {
                break;
            }
            rest = after;
        }
        let (rest, detail) = match rest.strip_suffix(')').and_then(|all| all.rsplit_once('(')) {
            Some((before, detail)) if !before.ends_with(':') => (before, detail),
            _ => (rest, ""),
        };
        let (name, after_name) = match rest.split_once([':', '=']) {
            Some((name, after_name)) => (name, Some(after_name)),
            None => (rest, None),
        };
        Self {
            text,
            name: name.trim(),
            after_name,
            detail,
        }
    }

    /// For a message: quoted, and without the prefix that Slurm has added.
    pub fn shown(&self) -> String {
        let fields: Vec<_> = [self.name].into_iter().chain(self.fields()).collect();
        crate::quoted(&fields.join(":"))
    }

    /// Whether it is for this GRES, in any letter case.
    pub fn is(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    /// The fields after the name, as written. Requests give their last field a meaning of our own.
    pub fn fields(&self) -> impl DoubleEndedIterator<Item = &'a str> + use<'a> {
        let fields = self.after_name.into_iter();
        fields.flat_map(|all| all.split([':', '='])).map(str::trim)
    }

    fn written_count(&self) -> Option<u64> {
        parse_count(self.fields().next_back()?)
    }

    /// The count as Slurm reads it, which is 1 if none is written.
    pub fn count(&self) -> u64 {
        self.written_count().unwrap_or(1)
    }

    pub fn gres_type(&self) -> Option<&'a str> {
        let mut fields = self.fields();
        if self.written_count().is_some() {
            fields.next_back();
        }
        fields.find(|field| ![NO_CONSUME, NO_TYPE, ""].contains(field))
    }

    pub fn is_no_consume(&self) -> bool {
        self.fields().any(|field| field == NO_CONSUME)
    }
}

/// A count with Slurm's suffixes, which multiply by 1024, or by 1000 when they end in plain `B`.
pub fn parse_count(text: &str) -> Option<u64> {
    let digits = text.find(|c: char| !c.is_ascii_digit());
    let (number, suffix) = text.split_at(digits.unwrap_or(text.len()));
    let number: u64 = number.parse().ok()?;
    let suffix = suffix.to_ascii_lowercase();
    let Some(letter) = suffix.chars().next() else {
        return Some(number);
    };
    let power = "kmgtp".find(letter)? as u32 + 1;
    let base: u64 = match &suffix[1..] {
        "" | "ib" => 1024,
        "b" => 1000,
        _ => return None,
    };
    number.checked_mul(base.pow(power))
}

/// Writes `name[:type]:count`.
pub fn entry_text(name: &str, gres_type: Option<&str>, count: impl std::fmt::Display) -> String {
    match gres_type {
        Some(gres_type) => format!("{name}:{gres_type}:{count}"),
        None => format!("{name}:{count}"),
    }
}

//! One of Slurm's config files with all that it includes, and the place of every line.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::syntax;
use crate::{Error, Kind, Place, Result, error, refuse};

/// The limits are for a file together with its includes, each counted as often as it is included.
pub const MOST_BYTES: usize = 64 << 20;
pub const MOST_KEYS: usize = 2_000_000;
pub const MOST_INCLUDES: usize = 20_000;
pub const DEEPEST_INCLUDE: usize = 16;
/// Past this, it is probably no config file.
const MOST_ERRORS: usize = 100;

/// Keys that Slurm takes for the first of each row.
const SYNONYMS: [[&str; 2]; 3] = [["Cores", "CPUs"], ["File", "Files"], ["Links", "Link"]];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Line {
    pub place: Place,
    /// The number of further lines of the file that continue it.
    pub continuations: u32,
    /// At least one.
    pub pairs: Vec<(String, String)>,
}

impl Line {
    pub fn new(place: Place, continuations: u32, pairs: &[(&str, &str)]) -> Self {
        let owned = |&(key, value): &(&str, &str)| (key.to_owned(), value.to_owned());
        Self {
            place,
            continuations,
            pairs: pairs.iter().map(owned).collect(),
        }
    }

    /// Keys have any letter case, and the last of a name counts.
    pub fn get(&self, key: &str) -> Option<&str> {
        let pair = self
            .pairs
            .iter()
            .rfind(|(other, _)| other.eq_ignore_ascii_case(key));
        pair.map(|(_, value)| value.as_str())
    }

    /// For gres.conf, in which some keys have an older name too.
    pub fn get_or_synonym(&self, key: &str) -> Option<&str> {
        self.get(key).or_else(|| self.get(synonym(key)?))
    }

    /// Such as `gres.conf:3`, or `gres.conf:3-4` for a line that is continued.
    pub fn span(&self) -> String {
        match (self.place.line, self.continuations) {
            (Some(first), more @ 1..) => format!("{}-{}", self.place, first + more),
            _ => self.place.to_string(),
        }
    }

    pub fn starts_with(&self, key: &str) -> bool {
        self.pairs[0].0.eq_ignore_ascii_case(key)
    }

    /// Replaces a key's value, or with `None` removes the key. That may leave no pair at all.
    pub fn set(&mut self, key: &str, value: Option<&str>) {
        let is_it = |(other, _): &(String, String)| {
            other.eq_ignore_ascii_case(key)
                || synonym(key).is_some_and(|key| other.eq_ignore_ascii_case(key))
        };
        let at = self
            .pairs
            .iter()
            .position(is_it)
            .unwrap_or(self.pairs.len());
        self.pairs.retain(|pair| !is_it(pair));
        if let Some(value) = value {
            self.pairs.insert(at, (key.to_owned(), value.to_owned()));
        }
    }
}

fn synonym(key: &str) -> Option<&'static str> {
    SYNONYMS
        .iter()
        .find(|[name, _]| *name == key)
        .map(|[_, other]| *other)
}

/// As it could stand in a file.
impl fmt::Display for Line {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (key, value)) in self.pairs.iter().enumerate() {
            let space = if position == 0 { "" } else { " " };
            let quote = if value.is_empty() || value.contains([' ', '\t', '=']) {
                "\""
            } else {
                ""
            };
            let value = value.replace('\\', "\\\\").replace('#', "\\#");
            write!(formatter, "{space}{key}={quote}{value}{quote}")?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone)]
pub struct ConfigFile {
    pub path: Arc<Path>,
    pub lines: Vec<Line>,
    /// What could not be read or parsed.
    pub errors: Vec<Error>,
}

/// Gives a file's text, or why it cannot be read. It may stop once it is past [`MOST_BYTES`].
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> std::result::Result<String, String>;

struct Reader<'a> {
    read_file: ReadFile<'a>,
    config: ConfigFile,
    /// What `%c` stands for in an `Include`.
    cluster_name: String,
    /// The files that are being read, the outermost first.
    open_files: Vec<Arc<Path>>,
    bytes: usize,
    keys: usize,
    includes: usize,
}

impl Reader<'_> {
    /// `Err` ends all reading. Errors after which it can go on are kept in `config`.
    fn read(&mut self, file: Arc<Path>, text: &str) -> Result {
        self.bytes += text.len();
        if self.bytes > MOST_BYTES {
            let mib = MOST_BYTES >> 20;
            refuse!(
                TooLarge,
                "with its includes the config has more than {mib} MiB",
                "use ranges such as n[1-99]"
            );
        }
        self.open_files.push(file.clone());
        for (numbers, text) in syntax::logical_lines(text) {
            let place = Place {
                file: file.clone(),
                line: Some(*numbers.start()),
            };
            let result = match syntax::included_file(&text) {
                Some(name) => self.include(name, &place),
                None => self.add_line(&text, &place, numbers.end() - numbers.start()),
            };
            result.map_err(|error| error.at(&place))?;
        }
        self.open_files.pop();
        Ok(())
    }

    fn include(&mut self, name: &str, place: &Place) -> Result {
        let name = name.replace("%c", &self.cluster_name);
        let file: Arc<Path> = self.config.path.with_file_name("").join(name).into();
        let shown = file.display();
        self.includes += 1;
        if self.open_files.contains(&file) {
            refuse!(
                TooLarge,
                "{shown} includes itself",
                "remove this Include line"
            );
        }
        if self.open_files.len() > DEEPEST_INCLUDE {
            refuse!(
                TooLarge,
                "includes are nested more than {DEEPEST_INCLUDE} deep",
                "include {shown} from slurm.conf or gres.conf itself"
            );
        }
        if self.includes > MOST_INCLUDES {
            refuse!(
                TooLarge,
                "the config includes files more than {MOST_INCLUDES} times",
                "include each file once"
            );
        }
        match (self.read_file)(&file) {
            Ok(text) => self.read(file, &text),
            Err(why) => self.note(
                error!(
                    Syntax,
                    "cannot read {shown}: {why}", "mend the Include line"
                )
                .at(place),
            ),
        }
    }

    fn add_line(&mut self, text: &str, place: &Place, continuations: u32) -> Result {
        let pairs = match syntax::pairs(text) {
            Ok(pairs) => pairs,
            Err(error) => return self.note(error.at(place)),
        };
        self.keys += pairs.len();
        if self.keys > MOST_KEYS {
            refuse!(
                TooLarge,
                "with its includes the config has more than {MOST_KEYS} keys",
                "use ranges such as n[1-99]"
            );
        }
        let line = Line::new(place.clone(), continuations, &pairs);
        if let Some(name) = line.get("ClusterName") {
            self.cluster_name = name.to_lowercase();
        }
        self.config.lines.push(line);
        Ok(())
    }

    fn note(&mut self, error: Error) -> Result {
        if self.config.errors.len() == MOST_ERRORS {
            refuse!(
                TooLarge,
                "more than {MOST_ERRORS} lines cannot be read, so the rest was not",
                "mend those first"
            );
        }
        self.config.errors.push(error);
        Ok(())
    }
}

impl ConfigFile {
    pub fn empty(path: &Path) -> Self {
        Self {
            path: path.into(),
            lines: Vec::new(),
            errors: Vec::new(),
        }
    }

    /// `cluster_name` is slurm.conf's, for the files that do not set it themselves.
    pub fn read(path: &Path, cluster_name: &str, read_file: ReadFile) -> Self {
        let mut reader = Reader {
            read_file,
            config: Self::empty(path),
            cluster_name: cluster_name.to_lowercase(),
            open_files: Vec::new(),
            bytes: 0,
            keys: 0,
            includes: 0,
        };
        let text = read_file(path).map_err(|why| {
            let path = path.display();
            error!(
                Syntax,
                "cannot read {path}: {why}", "create it, or set SLURM_CONF to where slurm.conf is"
            )
        });
        if let Err(error) = text.and_then(|text| reader.read(path.into(), &text)) {
            reader.config.errors.push(error.at(&reader.config.whole()));
        }
        reader.config
    }

    /// Fails only for a config that is endless or past a limit.
    pub fn check_size(&self) -> Result {
        let too_large = self
            .errors
            .iter()
            .find(|error| error.kind == Kind::TooLarge);
        too_large.cloned().map_or(Ok(()), Err)
    }

    pub fn whole(&self) -> Place {
        Place::whole_file(self.path.clone())
    }

    /// The line that sets a cluster-wide key. Nodes and partitions have keys of their own.
    pub fn setting(&self, key: &str) -> Option<&Line> {
        let is_cluster_wide =
            |line: &Line| line.get("PartitionName").or(line.get("NodeName")).is_none();
        self.lines
            .iter()
            .rfind(|line| is_cluster_wide(line) && line.get(key).is_some())
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        self.setting(key)?.get(key)
    }

    /// The line that sets the key, or else the file.
    pub fn place_of(&self, key: &str) -> Place {
        self.setting(key)
            .map_or(self.whole(), |line| line.place.clone())
    }

    pub fn lists(&self, key: &str, item: &str) -> bool {
        self.value(key)
            .is_some_and(|list| syntax::has_item(list, item))
    }
}

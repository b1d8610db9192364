//! Learns from the C compiler what slurm-headers/ declares for one release of Slurm.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use object::Architecture;

use crate::declarations::{Declarations, Declared, MEMBER_SEPARATOR, Member, Type};
use crate::{Result, debug_files, dwarf};

/// A probe has a pointer with the first prefix to each type that it tells of, and an enumerator with
/// the second for each number. Debug information leaves out macros and unused declarations.
const TYPE_OF: &str = "type_of_";
const VALUE_OF: &str = "value_of_";

const FIELDS_PROBE: &str = r#"
#define FIELD(structure, member, type, ...) \
	type *type_of_##structure##__##member; \
	enum { value_of_##structure##__##member = PER_RELEASE(__VA_ARGS__) };
#define SIZE(structure, ...) enum { value_of_##structure##__ = PER_RELEASE(__VA_ARGS__) };
#include "fields.h"
enum { value_of_MICRO_IS_KNOWN = MICRO_IS_KNOWN };
"#;

/// A C compiler and its arguments. Nothing that it makes is run, so it may be for another processor.
#[derive(Clone)]
pub struct Compiler(pub Vec<OsString>);

impl Compiler {
    pub(crate) fn including(&self, folders: &[&Path]) -> Self {
        let options = folders
            .iter()
            .flat_map(|folder| ["-I".into(), folder.into()]);
        Self(self.0.iter().cloned().chain(options).collect())
    }

    /// Compiles `text`, and gives the output file.
    fn run(&self, text: &str, options: &[&str]) -> Result<tempfile::TempPath> {
        let source = tempfile::Builder::new().suffix(".c").tempfile()?;
        let output = tempfile::NamedTempFile::new()?.into_temp_path();
        fs::write(&source, text)?;
        let ran = Command::new(&self.0[0])
            .args(&self.0[1..])
            .args(["-std=gnu11", "-w"])
            .args(options)
            .args([source.path(), "-o".as_ref(), &output])
            .output()
            .map_err(|error| format!("cannot run {:?}: {error}", self.0[0]))?;
        if !ran.status.success() {
            return Err(String::from_utf8_lossy(&ran.stderr).trim().into());
        }
        Ok(output)
    }

    /// Adds the wanted declarations of `text` to `found`, with what a probe tells in place of the probe.
    pub(crate) fn read(
        &self,
        text: &str,
        is_wanted: &dyn Fn(&str) -> bool,
        found: &mut Declarations,
    ) -> Result<Architecture> {
        // It is linked, as an object's debug information is not yet relocated.
        let options = "-g -O0 -fno-lto -fno-eliminate-unused-debug-types -fPIC -shared -nostdlib";
        let library = self.run(text, &options.split(' ').collect::<Vec<_>>())?;
        let information =
            debug_files::find(&library)?.ok_or("the C compiler wrote no debug information")?;
        let is_probe = |name: &str| name.starts_with(TYPE_OF) || name.starts_with(VALUE_OF);
        dwarf::read(
            &information,
            &|name| is_probe(name) || is_wanted(name),
            found,
        )?;
        for (name, kind) in std::mem::take(&mut found.symbols) {
            match (name.strip_prefix(TYPE_OF), kind) {
                (Some(name), Type::Pointer(target)) => {
                    found.symbols.insert(name.to_owned(), *target)
                }
                (_, kind) => found.symbols.insert(name, kind),
            };
        }
        for (name, value) in std::mem::take(&mut found.constants) {
            found
                .constants
                .insert(name.trim_start_matches(VALUE_OF).to_owned(), value);
        }
        Ok(information.architecture)
    }

    /// One of our headers, with only the lines for this release.
    fn for_release(&self, header: &str) -> Result<String> {
        const MARK: &str = "OUR_HEADER_FOLLOWS";
        let text = format!(
            "#include <slurm/slurm.h>\n#include \"release.h\"\n{MARK}\n#include \"{header}\"\n"
        );
        let all = fs::read_to_string(self.run(&text, &["-E", "-P", "-dD"])?)?;
        Ok(all.rsplit(MARK).next().unwrap_or_default().to_owned())
    }
}

pub struct Headers {
    /// Whether release.h has this micro release as one that fields.h is right for.
    pub is_listed: bool,
    pub(crate) compiler: Compiler,
    pub(crate) folder: PathBuf,
    pub(crate) architecture: Architecture,
    pub(crate) declared: Declared,
    /// The probe of constants.h and functions.h, for use after Slurm's own headers too.
    pub(crate) probe: String,
}

impl Headers {
    /// `folder` is slurm-headers/, and `includes` hold Slurm's public headers.
    pub fn read(compiler: Compiler, folder: &Path, includes: &[&Path]) -> Result<Self> {
        let ours = compiler.including(includes).including(&[folder]);
        let constants = ours.for_release("constants.h")?;
        let constants = constants
            .lines()
            .filter_map(|line| line.strip_prefix("#define ")?.split(' ').next());
        let probe = constants
            .map(|name| format!("enum {{ {VALUE_OF}{name} = {name} }};\n"))
            .chain([probe_of_symbols(&ours.for_release("functions.h")?)])
            .collect();
        let hooks = probe_of_symbols(&ours.for_release("hooks.h")?);
        let types = ours.for_release("types.h")?;
        let structures: Vec<_> = types
            .lines()
            .filter_map(|line| line.strip_prefix("} ")?.strip_suffix(';'))
            .collect();

        let mut whole = Declarations::default();
        let text = format!("#include \"all.h\"\n{probe}{hooks}{FIELDS_PROBE}");
        let architecture = ours.read(&text, &|name| structures.contains(&name), &mut whole)?;
        Ok(Self {
            is_listed: whole.constants.remove("MICRO_IS_KNOWN") == Some(1),
            compiler,
            folder: folder.to_owned(),
            architecture,
            declared: with_fields_apart(whole),
            probe,
        })
    }
}

/// Each declaration's name is the last word before its parameters, or before its end.
fn probe_of_symbols(header: &str) -> String {
    let names = header.split(';').filter_map(|declaration| {
        let start = declaration.split('(').next()?.trim();
        start
            .rsplit([' ', '*'])
            .next()
            .filter(|name| !name.is_empty())
    });
    names
        .map(|name| format!("__typeof__({name}) *{TYPE_OF}{name};\n"))
        .collect()
}

fn with_fields_apart(mut whole: Declarations) -> Declared {
    let mut declared = Declared::default();
    for (name, value) in std::mem::take(&mut whole.constants) {
        match (
            name.split_once(MEMBER_SEPARATOR),
            whole.symbols.remove(&name),
        ) {
            (Some((structure, member)), Some(kind)) => {
                let members = declared.fields.entry(structure.to_owned()).or_default();
                let offset = value as u64;
                members.insert(member.to_owned(), Member { offset, kind });
            }
            (Some((structure, _)), None) => {
                declared.sizes.insert(structure.to_owned(), value as u64);
            }
            (None, _) => {
                whole.constants.insert(name, value);
            }
        }
    }
    Declared { whole, ..declared }
}

//! Finds a binary's debug information: in itself, or where a `-dbgsym` or `-debuginfo` package has put it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::DwarfSections;
use object::{Architecture, File, Object, ObjectSection};

use crate::Result;

const BY_BUILD_ID: &str = "/usr/lib/debug/.build-id";

pub struct DebugInformation {
    pub architecture: Architecture,
    pub sections: DwarfSections<Vec<u8>>,
    /// What `dwz` has moved into one file for all of a package's binaries.
    pub shared: Option<DwarfSections<Vec<u8>>>,
}

pub fn find(binary: &Path) -> Result<Option<DebugInformation>> {
    let bytes = fs::read(binary)?;
    let file = File::parse(&*bytes)?;
    if file.has_debug_symbols() {
        return Ok(Some(load(binary, &file)?));
    }
    let Some(id) = file.build_id()? else {
        return Ok(None);
    };
    let name = file.gnu_debuglink()?.map(|(name, _checksum)| name);
    match separate_file(binary, name, id) {
        Some((path, bytes)) => Ok(Some(load(&path, &File::parse(&*bytes)?)?)),
        None => Ok(None),
    }
}

fn load(path: &Path, file: &File) -> Result<DebugInformation> {
    let shared = match file.gnu_debugaltlink()? {
        Some((name, id)) => {
            let missing = || format!("{} is missing", String::from_utf8_lossy(name));
            let (_, bytes) = separate_file(path, Some(name), id).ok_or_else(missing)?;
            Some(sections(&File::parse(&*bytes)?)?)
        }
        None => None,
    };
    Ok(DebugInformation {
        architecture: file.architecture(),
        sections: sections(file)?,
        shared,
    })
}

/// The file with this build id, by that or by a name from the folder of `referrer`. One with another
/// id is left from another build, and would tell of other layouts.
fn separate_file(referrer: &Path, name: Option<&[u8]>, id: &[u8]) -> Option<(PathBuf, Vec<u8>)> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (folder, rest) = hex.split_at_checked(2)?;
    let by_id = PathBuf::from(format!("{BY_BUILD_ID}/{folder}/{rest}.debug"));
    let referrer = referrer.canonicalize().ok()?;
    let by_name = name.map(|name| referrer.with_file_name(OsStr::from_bytes(name)));
    [Some(by_id), by_name]
        .into_iter()
        .flatten()
        .find_map(|path| {
            let bytes = fs::read(&path).ok()?;
            let file = File::parse(&*bytes).ok()?;
            (file.has_debug_symbols() && file.build_id() == Ok(Some(id))).then_some(())?;
            Some((path, bytes))
        })
}

fn sections(file: &File) -> object::Result<DwarfSections<Vec<u8>>> {
    DwarfSections::load(|id| match file.section_by_name(id.name()) {
        Some(section) => section.uncompressed_data().map(Cow::into_owned),
        None => Ok(Vec::new()),
    })
}

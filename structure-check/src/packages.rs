//! The product's packages, and the files at which their crates start.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use toml::Value;

const PLUGIN_STUBS: &str = "plugin-stub";
const OTHER_CRATES: &str = "crates";

pub struct Package {
    /// From the repository's root, so that the root package's is empty.
    folder: PathBuf,
    manifest: Value,
}

/// The root package, and then each that has a folder in `plugin-stub/` or `crates/`.
pub fn of_product() -> Result<Vec<Package>, String> {
    let mut packages = vec![Package::read(PathBuf::new())?];
    for parent in [PLUGIN_STUBS, OTHER_CRATES] {
        for folder in files_in(Path::new(parent))? {
            if folder.join("Cargo.toml").exists() {
                packages.push(Package::read(folder)?);
            }
        }
    }
    Ok(packages)
}

fn files_in(folder: &Path) -> Result<BTreeSet<PathBuf>, String> {
    fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| format!("{}: {error}", folder.display()))
}

impl Package {
    fn read(folder: PathBuf) -> Result<Self, String> {
        let path = folder.join("Cargo.toml");
        let failed = |error: String| format!("{}: {error}", path.display());
        let text = fs::read_to_string(&path).map_err(|error| failed(error.to_string()))?;
        let manifest = toml::from_str(&text).map_err(|error| failed(error.to_string()))?;
        Ok(Self { folder, manifest })
    }

    pub fn manifest_path(&self) -> PathBuf {
        self.folder.join("Cargo.toml")
    }

    /// The manifest's value for a key such as `lints.workspace`.
    pub fn setting(&self, dotted_key: &str) -> Option<&Value> {
        dotted_key
            .split('.')
            .try_fold(&self.manifest, |table, key| table.get(key))
    }

    /// Whether it can reach Slurm's bindings. In any other package, a `sys` is some library's.
    pub fn is_plugin_code(&self) -> bool {
        !self.folder.starts_with(OTHER_CRATES)
    }

    /// The first file of its library, of each program and of its build script.
    pub fn crate_roots(&self) -> Result<BTreeSet<PathBuf>, String> {
        let mut roots = BTreeSet::new();
        let programs = self.setting("bin").and_then(Value::as_array);
        for target in programs.into_iter().flatten().chain(self.setting("lib")) {
            let path = target.get("path").and_then(Value::as_str);
            roots.extend(path.map(|path| self.folder.join(path)));
        }
        let mut by_default =
            Vec::from(["src/lib.rs", "src/main.rs", "build.rs"].map(|name| self.folder.join(name)));
        let programs_folder = self.folder.join("src/bin");
        if programs_folder.is_dir() {
            for program in files_in(&programs_folder)? {
                by_default.extend([program.join("main.rs"), program]);
            }
        }
        roots.extend(by_default.into_iter().filter(|path| path.is_file()));
        if roots.is_empty() {
            return Err(format!(
                "{}: found no source",
                self.manifest_path().display()
            ));
        }
        Ok(roots)
    }
}

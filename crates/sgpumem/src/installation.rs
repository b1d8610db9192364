//! Where Slurm and we are installed, and for which version.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fmt, fs};

pub use gpu_mem_node::programs::run;
use object::{Object, ObjectSection, ObjectSymbol};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8, pub u8, pub u8);

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{:02}.{}", self.0, self.1, self.2)
    }
}

/// One of our files in `lib/slurm-gpu-mem`, beside this program's `bin`.
pub fn own_library(name: &str) -> PathBuf {
    let program = env::current_exe().unwrap_or_default();
    program
        .ancestors()
        .nth(2)
        .unwrap_or(Path::new("/usr"))
        .join("lib/slurm-gpu-mem")
        .join(name)
}

/// Slurm's default `PluginDir`.
pub fn slurm_plugin_dir() -> Option<&'static Path> {
    static FOUND: LazyLock<String> = LazyLock::new(|| {
        run(
            "sh",
            &["-c", include_str!("../../../scripts/slurm-plugin-dir")],
        )
        .unwrap_or_default()
    });
    Some(Path::new(FOUND.trim())).filter(|folder| folder.is_absolute())
}

/// The Slurm version that a plugin was built for.
pub fn built_for(plugin: &Path) -> Option<Version> {
    let bytes = fs::read(plugin).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let symbol = file
        .dynamic_symbols()
        .find(|symbol| symbol.name() == Ok("plugin_version"))?;
    let value = file
        .section_by_index(symbol.section_index()?)
        .ok()?
        .data_range(symbol.address(), 4)
        .ok()??;
    let [_, major, minor, micro] = u32::from_ne_bytes(value.try_into().ok()?).to_be_bytes();
    Some(Version(major, minor, micro))
}

pub fn slurm_version() -> Option<Version> {
    built_for(&slurm_plugin_dir()?.join("gres_gpu.so"))
}

pub fn short_host_name() -> String {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    name.trim().split('.').next().unwrap_or_default().to_owned()
}

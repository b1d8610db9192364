//! Where Slurm and we are installed, and for which version.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fs};

use gpu_mem_model::version::SlurmVersion;
use gpu_mem_node::programs::run;
use object::{Object, ObjectSection, ObjectSymbol};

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
pub fn built_for(plugin: &Path) -> Option<SlurmVersion> {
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
    Some(SlurmVersion::from_number(u32::from_ne_bytes(
        value.try_into().ok()?,
    )))
}

pub fn slurm_version() -> Option<SlurmVersion> {
    static FOUND: LazyLock<Option<SlurmVersion>> =
        LazyLock::new(|| built_for(&slurm_plugin_dir()?.join("gres_gpu.so")));
    *FOUND
}

/// On a host with no Slurm, the newest that we know, which is also the strictest.
pub fn assumed_slurm_version() -> SlurmVersion {
    slurm_version().unwrap_or(SlurmVersion(26, 5, 0))
}

//! Where Slurm's plugins and ours are installed, and for which version.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gpu_mem_model::config::examine::GpuPlugin;
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::version::SlurmVersion;
use gpu_mem_node::programs::run;
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol};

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

/// The file that Slurm would load.
pub fn find_plugin(slurm_conf: &ConfigFile, name: &str) -> Option<PathBuf> {
    let folders: Vec<_> = match slurm_conf.value("PluginDir") {
        Some(list) => list.split(':').map(Path::new).collect(),
        None => slurm_plugin_dir().into_iter().collect(),
    };
    folders
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| path.exists())
}

/// Any `gres/gpu` but the one in Slurm's own folder is taken to be ours.
pub fn gpu_plugin(slurm_conf: &ConfigFile) -> GpuPlugin {
    let real = |path: &Path| path.canonicalize().ok();
    let is_ours =
        |found: PathBuf| found.parent().and_then(real) != slurm_plugin_dir().and_then(real);
    if find_plugin(slurm_conf, "gres_gpu.so").is_some_and(is_ours) {
        GpuPlugin::Ours
    } else if find_plugin(slurm_conf, "gpu_nvml.so").is_some() {
        GpuPlugin::Slurms
    } else {
        GpuPlugin::SlurmsWithoutNvml {
            demands_it: !goes_on_without_nvml(),
        }
    }
}

/// Slurm tells this nowhere but in its log, and only a build that goes on has that line in its library.
fn goes_on_without_nvml() -> bool {
    let library =
        slurm_plugin_dir().and_then(|folder| fs::read(folder.join("libslurmfull.so")).ok());
    library.is_some_and(|bytes| {
        memmem::find(&bytes, b"We were configured to autodetect nvml").is_some()
    })
}

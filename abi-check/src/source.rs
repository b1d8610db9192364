//! A Slurm's source, which need not be configured.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::declarations::Declarations;
use crate::{Headers, Result};

/// One of Slurm's own plugins of each kind, for the hooks that they define.
const PLUGINS: [&str; 3] = [
    "gres/gpu/gres_gpu.c",
    "job_submit/logging/job_submit_logging.c",
    "cli_filter/syslog/cli_filter_syslog.c",
];

pub struct SourceTree {
    /// Such as `22.05.8`.
    pub version: String,
    root: PathBuf,
    /// Holds what Slurm's configure would write, and the source if it came as an archive.
    work: TempDir,
}

impl SourceTree {
    /// `path` is the folder that has `META`, or a tar archive of that folder.
    pub fn open(path: &Path) -> Result<Self> {
        let work = TempDir::new()?;
        let root = match path.is_file() {
            true => unpack(path, work.path().join("source"))?,
            false => path.to_owned(),
        };
        let not_slurm = |why| format!("{} is not Slurm's source: {why}", path.display());
        let read = |name| {
            fs::read_to_string(root.join(name))
                .map_err(|error| not_slurm(format!("{name}: {error}")))
        };
        let meta = read("META")?;
        let number = |key: &str| {
            let value = meta.lines().find_map(|line| line.trim().strip_prefix(key));
            value
                .and_then(|value| value.trim().parse().ok())
                .ok_or_else(|| not_slurm(format!("META has no {key}")))
        };
        let [major, minor, micro]: [u32; 3] =
            [number("Major:")?, number("Minor:")?, number("Micro:")?];

        let definition = format!(
            "#define SLURM_VERSION_NUMBER {}",
            major << 16 | minor << 8 | micro
        );
        let header =
            read("slurm/slurm_version.h.in")?.replace("#undef SLURM_VERSION_NUMBER", &definition);
        fs::create_dir(work.path().join("slurm"))?;
        fs::write(work.path().join("slurm/slurm_version.h"), header)?;
        fs::write(work.path().join("config.h"), include_str!("../config.h"))?;
        let version = format!("{major}.{minor:02}.{micro}");
        Ok(Self {
            version,
            root,
            work,
        })
    }

    /// The folders that hold its headers.
    pub fn includes(&self) -> [&Path; 2] {
        [self.work.path(), &self.root]
    }

    pub(crate) fn declarations(&self, ours: &Headers) -> Result<Declarations> {
        let compiler = ours
            .compiler
            .including(&self.includes())
            .including(&[&ours.folder]);
        let plugins = PLUGINS.map(|plugin| format!("#include \"src/plugins/{plugin}\"\n"));
        let mut found = Declarations::default();
        for text in [&ours.probe].into_iter().chain(&plugins) {
            let text = format!("{}{text}", include_str!("../real.h"));
            compiler.read(&text, &|name| ours.declared.concerns(name), &mut found)?;
        }
        Ok(found)
    }
}

fn unpack(archive: &Path, folder: PathBuf) -> Result<PathBuf> {
    fs::create_dir(&folder)?;
    let mut tar = Command::new("tar");
    let ran = tar
        .args(["--strip-components=1", "-C"])
        .arg(&folder)
        .arg("-xf")
        .arg(archive)
        .output()?;
    match ran.status.success() {
        true => Ok(folder),
        false => Err(format!(
            "cannot unpack {}: {}",
            archive.display(),
            String::from_utf8_lossy(&ran.stderr).trim()
        )
        .into()),
    }
}

//! Whether this Slurm has a slot for each call that we redirect in the controller.

use std::path::{Path, PathBuf};
use std::{env, fs};

use gpu_mem_model::Place;
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::placement::hooks::{Caller, Dependant, Hook};
use gpu_mem_node::layout::slurm_path;
use object::{Object, ObjectSymbol};

use super::findings::Findings;
use crate::installation::{find_plugin, slurm_version};

/// It looks at those of Slurm's files that this host has.
pub fn check(slurm_conf: &ConfigFile, findings: &mut Findings) {
    let Some(slurm) = slurm_version() else {
        return;
    };
    for caller in [Caller::Controller, Caller::SelectPlugin] {
        let path = match caller {
            Caller::Controller => find_daemon(caller.file_name()),
            Caller::SelectPlugin => find_plugin(slurm_conf, caller.file_name()),
        };
        let Some((imports, path)) = path.as_deref().and_then(imports_of).zip(path) else {
            continue;
        };
        let place = Place::whole_file(path);
        for hook in Hook::all(slurm).filter(|hook| hook.caller() == caller) {
            if !imports.iter().any(|symbol| symbol == hook.symbol(slurm)) {
                let error = hook.missing(slurm).at(&place);
                match hook.dependant(slurm) {
                    Dependant::EveryShare | Dependant::ChoiceOfCards => findings.fault(error),
                    Dependant::ChangeOfCounts | Dependant::UseOfEachCard => findings.warning(error),
                }
            }
        }
    }
}

/// A user's `PATH` often lacks the `sbin` beside each `bin`.
fn find_daemon(name: &str) -> Option<PathBuf> {
    let folders = slurm_path();
    let mut paths = env::split_paths(&folders)
        .flat_map(|bin| [bin.join(name), bin.with_file_name("sbin").join(name)]);
    paths.find(|path| path.is_file())
}

fn imports_of(path: &Path) -> Option<Vec<String>> {
    let bytes = fs::read(path).ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let imports = file.dynamic_symbols().filter(ObjectSymbol::is_undefined);
    Some(
        imports
            .filter_map(|symbol| symbol.name().ok().map(String::from))
            .collect(),
    )
}

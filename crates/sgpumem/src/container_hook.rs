//! `sgpumem container-hook`: gives a container that is being made the share of the job that makes it.
//! It runs as that job's user. Outside a share it changes nothing.

use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use gpu_mem_inside::job::{Job, LD_PRELOAD, covers_preload};
use gpu_mem_model::error;
use serde_json::{Value, json};

use crate::outcome::Outcome;

#[derive(clap::Subcommand)]
pub enum Runtime {
    /// As a hook of enroot, and so of Pyxis
    Enroot,
    /// Edit an OCI container's config.json, for Podman or Slurm's --container
    Oci {
        /// The folder that holds it [default: from standard input to standard output]
        bundle: Option<PathBuf>,
    },
}

fn own_variable(name: &str) -> Option<String> {
    env::var(name).ok()
}

pub fn main(runtime: Runtime) -> Outcome {
    match (runtime, Job::own(&own_variable)) {
        (Runtime::Enroot, Some(job)) => add_to_enroot(&job),
        (
            Runtime::Oci {
                bundle: Some(bundle),
            },
            Some(job),
        ) => {
            let path = bundle.join("config.json");
            edit_oci_file(&job, &path)
                .map_err(|cause| format!("{}: {cause}", path.display()).into())
        }
        (Runtime::Oci { bundle: None }, job) => {
            let config = io::read_to_string(io::stdin())?.into_bytes();
            let config = match job {
                Some(job) => added_to_oci(&job, &config)?,
                None => config,
            };
            Ok(io::stdout().write_all(&config)?)
        }
        (_, None) => Ok(()),
    }
}

/// One of the files to which enroot lets its hooks add lines.
fn enroots_file(variable: &str) -> gpu_mem_model::Result<PathBuf> {
    let path = env::var_os(variable).map(PathBuf::from);
    path.ok_or_else(|| {
        error!(
            Request,
            "{variable} is not set", "let enroot run this, from its hooks.d"
        )
    })
}

fn append(path: &Path, text: &str) -> io::Result<()> {
    fs::File::options()
        .append(true)
        .open(path)?
        .write_all(text.as_bytes())
}

fn add_to_enroot(job: &Job) -> Outcome {
    let (environ, fstab) = (
        enroots_file("ENROOT_ENVIRON")?,
        enroots_file("ENROOT_MOUNTS")?,
    );
    // enroot's own hook gives the container the cards in this variable, the job's or else the image's.
    let of_image = String::from_utf8_lossy(&fs::read(&environ)?).into_owned();
    let mut lines = of_image.lines().rev();
    let of_image = lines.find_map(|line| line.strip_prefix("NVIDIA_VISIBLE_DEVICES="));
    let given = own_variable("NVIDIA_VISIBLE_DEVICES").or(of_image.map(String::from));
    let may_lack_cards = given.is_some_and(|cards| cards != "all");
    let mut variables = String::new();
    for (name, value) in job.for_container(&own_variable, may_lack_cards) {
        variables += &format!("{name}={}\n", value.replace('\n', " "));
    }
    let mut mounts = String::new();
    // The user's own mounts come after these.
    for mount in job.mounts(false) {
        let options = if mount.is_folder {
            "x-create=dir,rbind,rw"
        } else {
            "x-create=file,bind,ro"
        };
        mounts += &format!(
            "{} {} none {options},nosuid,nodev,private\n",
            mount.source, mount.destination
        );
    }
    append(&environ, &variables)?;
    Ok(append(&fstab, &mounts)?)
}

/// Slurm gives the user the folder and not the file, so it is replaced. It holds the job's variables.
fn edit_oci_file(job: &Job, path: &Path) -> Outcome {
    let config = added_to_oci(job, &fs::read(path)?)?;
    let draft = path.with_extension("new");
    let mut options = fs::File::options();
    options
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&draft)?
        .write_all(&config)?;
    Ok(fs::rename(draft, path)?)
}

/// The list at `key`, which is made if the config lacks it.
fn list_in<'a>(object: Option<&'a mut Value>, key: &str) -> Option<&'a mut Vec<Value>> {
    object?
        .as_object_mut()?
        .entry(key)
        .or_insert(json!([]))
        .as_array_mut()
}

fn added_to_oci(job: &Job, config: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let not_a_config = || {
        error!(
            Syntax,
            "this is not an OCI container's config.json", "give the one that the runtime is to run"
        )
    };
    let mut config: Value = serde_json::from_slice(config).map_err(|_| not_a_config())?;
    let mounts = list_in(Some(&mut config), "mounts").ok_or_else(not_a_config)?;
    let binds_etc = mounts
        .iter()
        .any(|mount| mount["destination"].as_str().is_some_and(covers_preload));
    add_oci_mounts(job, mounts, binds_etc);
    let variables = list_in(config.get_mut("process"), "env").ok_or_else(not_a_config)?;
    let value_in = |variables: &[Value], name: &str| {
        let mut settings = variables.iter().rev().filter_map(Value::as_str);
        settings.find_map(|setting| Some(setting.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    // Slurm puts the step's variables in the config, and Podman leaves them in the hook's environment.
    // A card that the config names may be the image's choice, so only its wish for none is kept.
    let inherited = |name: &str| {
        let names_cards = name.ends_with("_VISIBLE_DEVICES");
        let in_config = value_in(variables, name).filter(|value| !names_cards || value.is_empty());
        in_config.or_else(|| own_variable(name))
    };
    let mut settings = job.for_container(&inherited, true);
    if let Some(guard) = job.guard().filter(|_| binds_etc) {
        let others = value_in(variables, LD_PRELOAD).unwrap_or_default();
        settings.push((LD_PRELOAD, format!("{guard}:{others}")));
    }
    for (name, value) in settings {
        let prefix = format!("{name}=");
        variables.retain(|setting| {
            !setting
                .as_str()
                .is_some_and(|text| text.starts_with(&prefix))
        });
        variables.push((prefix + &value).into());
    }
    Ok(serde_json::to_vec(&config)?)
}

fn add_oci_mounts(job: &Job, mounts: &mut Vec<Value>, binds_etc: bool) {
    for mount in job.mounts(binds_etc) {
        mounts.retain(|other| other["destination"] != mount.destination);
        let options = if mount.is_folder {
            ["rbind", "rw"]
        } else {
            ["bind", "ro"]
        };
        mounts.push(json!({
            "type": "bind", "source": mount.source, "destination": mount.destination, "options": options,
        }));
    }
}

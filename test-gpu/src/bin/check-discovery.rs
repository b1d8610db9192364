//! Compares our discovery with `nvidia-smi`, and checks that the environment we compute for
//! each card or slice makes CUDA choose the one with that UUID. Needs no Slurm.

use std::env;
use std::process::Command;

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::cards::{DeviceFile, DeviceKind, Vendors};
use gpu_mem_model::node::config::{Flags, Gpu, NodeConfig, Site};
use gpu_mem_model::node::environment::Selection;
use gpu_mem_model::node::hardware::{FoundFile, Hardware};
use gpu_mem_model::node::inventory::{Device, Inventory};
use gpu_mem_model::node::resolve;
use gpu_mem_model::version::SlurmVersion;
use gpu_mem_vendor::{files, naming};

/// As slurmd would see the node if all its device files existed, which in a container they need not.
fn hardware(inventory: &Inventory) -> Hardware {
    let found = |path: &String| FoundFile {
        device: DeviceFile {
            path: path.clone(),
            kind: DeviceKind::Other,
            major: 0,
            minor: 0,
        },
        real_path: path.clone(),
        role: files::role_of(path),
        number: files::number_of(path),
    };
    let paths = inventory.0.iter().flat_map(|device| &device.files);
    Hardware {
        files: paths.map(|path| (path.clone(), Ok(found(path)))).collect(),
        inventory: Some(inventory.clone()),
    }
}

fn output(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

fn main() {
    let conf = GpuMemConf::default();
    let found = gpu_mem_vendor::discover(conf.driver_timeout)
        .unwrap()
        .expect("there is no NVIDIA driver");
    let listed = output(Command::new("nvidia-smi").arg("-L"));
    let queried = output(Command::new("nvidia-smi").args([
        "--query-gpu=index,uuid,name,memory.total",
        "--format=csv,noheader,nounits",
    ]));
    let queried: Vec<_> = queried
        .lines()
        .map(|line| line.to_lowercase().replace(", ", ",").replace(' ', "_"))
        .collect();
    for device in &found.0 {
        let line = format!(
            "{},{},{},{}",
            device.index,
            device.uuid.to_lowercase(),
            device.model,
            device.total_mib
        );
        assert!(
            listed.contains(&device.uuid),
            "nvidia-smi does not list {device:?}"
        );
        assert!(
            device.profile.is_some() || queried.contains(&line),
            "we have {line}, and nvidia-smi {queried:?}"
        );
        for file in device
            .files
            .iter()
            .filter(|file| !std::path::Path::new(file).exists())
        {
            println!(
                "note: {file} does not exist, as may be so in a container; slurmd would need it"
            );
        }
    }
    let slices = found
        .0
        .iter()
        .filter(|device| device.profile.is_some())
        .count();
    assert_eq!(
        slices,
        listed.matches("UUID: MIG-").count(),
        "MIG slices are missing"
    );
    assert!(
        slices > 0 || found.0.len() == queried.len(),
        "cards are missing"
    );
    println!("ok: discovery agrees with nvidia-smi: {}", found.summary());

    let gpu = |device: &Device| Gpu {
        files: device.files.clone(),
        flags: Flags {
            vendors: Vendors {
                nvidia: true,
                ..Vendors::default()
            },
            ..Flags::default()
        },
        ..Gpu::default()
    };
    let config = NodeConfig {
        gpus: found.0.iter().map(gpu).collect(),
        ..NodeConfig::default()
    };
    for use_uuids in [false, true] {
        let site = Site {
            slurm: SlurmVersion(26, 5, 0),
            conf: GpuMemConf {
                use_uuids,
                ..conf.clone()
            },
            constrains_devices: false,
        };
        let resolved = resolve(&site, &config, Some(&hardware(&found))).unwrap();
        let table = resolved.table.expect("the hardware was seen");
        for (position, device) in found.0.iter().enumerate() {
            let variables = naming::true_names(&table, &Selection::new(vec![position], false));
            let client = env::current_exe().unwrap().with_file_name("cuda-client");
            let chosen = output(Command::new(client).arg("uuids").envs(variables.clone()));
            assert_eq!(chosen, device.uuid[4..].replace('-', ""), "{variables:?}");
            println!("ok: {variables:?} selects {}", device.uuid);
        }
    }
}

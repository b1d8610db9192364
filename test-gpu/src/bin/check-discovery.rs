//! Compares our discovery with `nvidia-smi` or with ROCm's runtime, and checks that the environment we
//! compute for each card or slice makes the vendor's library choose that one. Needs no Slurm.

use std::env;
use std::process::Command;

use gpu_mem_inside::kfd::CardName;
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::cards::{DeviceFile, DeviceKind, Maker, Vendors};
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

fn client() -> Command {
    let mut client = Command::new(env::current_exe().unwrap().with_file_name("gpu-client"));
    client
        .env_remove("CUDA_VISIBLE_DEVICES")
        .env_remove("ROCR_VISIBLE_DEVICES");
    client
}

/// As the client's word `uuids` prints it.
fn name_in_client(device: &Device) -> String {
    match CardName::parse(&device.uuid) {
        Some(name) => format!("{:04x}", name.location),
        None => device.uuid[4..].replace('-', ""),
    }
}

/// The room is the first figure that a real card can show to be wrong, as part of it is our allowance.
fn compare_with_rocm(found: &Inventory) {
    let names: Vec<_> = found.0.iter().map(name_in_client).collect();
    assert_eq!(output(client().arg("uuids")), names.join(","));
    for device in &found.0 {
        let only = device.index.to_string();
        let sizes = output(client().arg("sizes").env("ROCR_VISIBLE_DEVICES", only));
        let mut figures = sizes
            .split(['/', ' '])
            .map(|mib| mib.parse::<u64>().unwrap());
        let (free, total) = (figures.next().unwrap(), figures.next().unwrap());
        assert!(device.total_mib <= total, "{device:?} has {sizes}");
        let (name, offered) = (&device.uuid, device.usable_mib());
        println!(
            "note: of {name}, we offer {offered} MiB, and a process with a queue has {free} free"
        );
    }
    println!("ok: discovery agrees with ROCm: {}", found.summary());
}

fn compare_with_nvidia_smi(found: &Inventory) {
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
}

fn main() {
    let conf = GpuMemConf::default();
    let found = gpu_mem_vendor::discover([].into(), conf.driver_timeout);
    let found = found.unwrap().expect("there is no driver");
    match found.0[0].maker {
        Maker::Nvidia => compare_with_nvidia_smi(&found),
        Maker::Amd => compare_with_rocm(&found),
    }
    let gpu = |device: &Device| Gpu {
        files: device.files.clone(),
        flags: Flags {
            vendors: Vendors::ALL,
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
            let chosen = output(client().arg("uuids").envs(variables.clone()));
            assert_eq!(chosen, name_in_client(device), "{variables:?}");
            println!("ok: {variables:?} selects {}", device.uuid);
        }
    }
}

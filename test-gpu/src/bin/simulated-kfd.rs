//! `simulated-kfd COMMAND...` stands in for the part of the kernel that shows AMD's and Intel's cards
//! in sysfs, for as long as the command runs. /sys/class must be an empty tmpfs, and `SIMULATED_GPUS`
//! describes the cards.
//!
//! The files are those of Linux's kfd_topology.c and kfd_process.c, with values from MI210 and MI308X nodes.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs, thread};

use serde_json::Value;

const KFD: &str = "/sys/class/kfd/kfd";

fn write(path: impl AsRef<Path>, text: &str) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, format!("{text}\n")).unwrap();
}

fn add_node(number: usize, gpu_id: u64, properties: &str, heap_type: u32, bytes: u64) {
    let node = format!("{KFD}/topology/nodes/{number}");
    write(format!("{node}/gpu_id"), &gpu_id.to_string());
    write(format!("{node}/properties"), properties);
    let bank = format!("heap_type {heap_type}\nsize_in_bytes {bytes}\nflags 0\nwidth 4096");
    write(format!("{node}/mem_banks/0/properties"), &bank);
}

/// Gives the device's folder, which has this name.
fn add_render_node(minor: u64, device: &str) -> String {
    let (drm, folder) = (
        format!("/sys/class/drm/renderD{minor}"),
        format!("/sys/class/.devices/{device}"),
    );
    fs::create_dir_all(&drm).unwrap();
    fs::create_dir_all(&folder).unwrap();
    symlink(&folder, format!("{drm}/device")).unwrap();
    folder
}

fn add_amd_gpu(number: usize, gpu: &Value) {
    let [gpu_id, minor, location, unique_id, mib] =
        ["gpu_id", "minor", "location", "unique_id", "memory_mib"]
            .map(|key| gpu[key].as_u64().unwrap_or(0));
    let properties = format!(
        "cpu_cores_count 0\nsimd_count 416\nmem_banks_count 1\ngfx_target_version 90010\nvendor_id 4098\n\
         device_id 29711\nlocation_id {location}\ndomain 0\ndrm_render_minor {minor}\nlocal_mem_size 0\n\
         unique_id {unique_id}\nnum_xcc 1"
    );
    add_node(number, gpu_id, &properties, 1, mib << 20);
    // A card's later partitions are platform devices, with none of its files.
    if location & 7 != 0 {
        add_render_node(minor, &format!("amdgpu_xcp_{}", minor - 129));
        return;
    }
    let device = add_render_node(minor, &format!("0000:{:02x}:00.0", location >> 8));
    write(format!("{device}/local_cpulist"), "0");
    for (file, key) in [
        ("product_name", "product"),
        ("current_compute_partition", "partition_mode"),
    ] {
        if let Some(text) = gpu[key].as_str() {
            write(format!("{device}/{file}"), text);
        }
    }
    if let Some(mib) = gpu["card_mib"].as_u64() {
        write(
            format!("{device}/mem_info_vram_total"),
            &(mib << 20).to_string(),
        );
    }
}

/// The socket tells the process's id in this namespace, and closes when the process ends or execs.
fn list_while_it_lives(mut process: UnixStream, state: &Path) -> Option<()> {
    let pid = rustix::net::sockopt::socket_peercred(&process).ok()?.pid;
    let folder = BufReader::new(&process).lines().next()?.ok()?;
    let entry = format!("{KFD}/proc/{pid}");
    // After an exec, the old entry is about to go.
    while symlink(state.join(&folder), &entry).is_err() {
        thread::yield_now();
    }
    let _ = process
        .write_all(b"\n")
        .and_then(|()| process.read(&mut [0]));
    fs::remove_file(entry).ok()
}

fn main() {
    let description = PathBuf::from(env::var_os("SIMULATED_GPUS").expect("SIMULATED_GPUS"));
    let machine: Value = serde_json::from_slice(&fs::read(&description).unwrap()).unwrap();
    let list = |key: &str| machine[key].as_array().cloned().unwrap_or_default();
    for gpu in list("intel_gpus") {
        let [minor, bus] = ["minor", "bus"].map(|key| gpu[key].as_u64().unwrap());
        add_render_node(minor, &format!("0000:{bus:02x}:00.0"));
    }
    if !list("amd_gpus").is_empty() {
        let of_cpu =
            "cpu_cores_count 112\nsimd_count 0\nlocation_id 0\ndomain 0\ndrm_render_minor 0";
        add_node(0, 0, of_cpu, 0, 1 << 40);
        add_node(1, 0, of_cpu, 0, 1 << 40);
        fs::create_dir(format!("{KFD}/proc")).unwrap();
    }
    for (number, gpu) in (2..).zip(&list("amd_gpus")) {
        add_amd_gpu(number, gpu);
    }

    let state = description.with_file_name("state");
    fs::create_dir_all(state.join("processes")).unwrap();
    fs::set_permissions(state.join("processes"), fs::Permissions::from_mode(0o777)).unwrap();
    let socket = state.join("kfd");
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket).unwrap();
    fs::set_permissions(&socket, fs::Permissions::from_mode(0o666)).unwrap();
    thread::spawn(move || {
        for process in listener.incoming().flatten() {
            let state = state.clone();
            thread::spawn(move || list_while_it_lives(process, &state));
        }
    });
    let command: Vec<_> = env::args_os().skip(1).collect();
    let status = Command::new(&command[0]).args(&command[1..]).status();
    process::exit(status.unwrap().code().unwrap_or(1));
}

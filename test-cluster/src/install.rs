//! Puts the product, and the machine that a setup describes, into a sandbox.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::driver::{built, capabilities, render_minors};
use crate::sandbox::Sandbox;
use crate::setup::required_variable;
use crate::{ROOT, Setup};

/// Installs a build, given its folder for one Slurm version, over any other. What is not built is
/// left out, so that an installed package can stand in for it.
pub(crate) fn release(sandbox: &Sandbox, build: &Path) {
    let for_slurm = |name: &str| build.join(name);
    let common = |name: &str| build.with_file_name("common").join(name);
    let plugins = ["gres", "job_submit", "cli_filter", "spank"]
        .map(|kind| for_slurm(&format!("{kind}_gpu_mem.so")));
    let libraries = [
        for_slurm("gres_gpu.so"),
        for_slurm("libgpu_mem_query.so"),
        for_slurm("pam_gpu_mem.so"),
        common("libgpu_mem_guard.so"),
    ];
    let simulated = [
        "libnvidia-ml.so.1",
        "libcuda.so.1",
        "libhsa-runtime64.so.1",
        "libdmem.so",
        "simulated-kfd",
    ]
    .map(|name| built(&format!("test/{name}")));
    for (folder, files) in [
        ("plugins", &plugins[..]),
        ("lib/slurm-gpu-mem", &libraries),
        (
            "bin",
            &[
                common("sgpumem"),
                built("test/gpu-client"),
                built("test/check-cap"),
            ],
        ),
        ("driver", &simulated),
    ] {
        let folder = sandbox.outside(&format!("{ROOT}/{folder}"));
        fs::create_dir_all(&folder).unwrap();
        for file in files.iter().filter(|file| file.exists()) {
            // Not `fs::copy`: another test's fork could inherit the file while it is open for
            // writing, and running it would then fail with ETXTBSY.
            assert!(
                std::process::Command::new("install")
                    .arg(file)
                    .arg(&folder)
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }
}

/// Installs the build under test, and the links and the folder that it and the simulated driver need.
pub(crate) fn product(sandbox: &Sandbox) {
    release(sandbox, Path::new(&required_variable("GPU_MEM_BUILD_DIR")));
    let link = |target: PathBuf, name: &str| {
        let name = sandbox.outside(&format!("{ROOT}/{name}"));
        fs::create_dir_all(name.parent().unwrap()).unwrap();
        symlink(target, name).unwrap();
    };
    let stock = PathBuf::from(required_variable("SLURM_PLUGIN_DIR"));
    link(
        stock.join("gpu_generic.so"),
        "lib/slurm-gpu-mem/stand-in/gpu_nvml.so",
    );
    // The name that Slurm itself looks for.
    link("libnvidia-ml.so.1".into(), "driver/libnvidia-ml.so");
    let state = sandbox.outside(&format!("{ROOT}/driver/state"));
    fs::create_dir(&state).unwrap();
    fs::set_permissions(state, fs::Permissions::from_mode(0o777)).unwrap();
}

/// A real driver on the host is hidden behind a simulated one that says it is not loaded.
fn host_has_driver() -> bool {
    Path::new("/proc/driver/nvidia").exists()
}

/// The variables that every process of the cluster gets.
pub(crate) fn environment(setup: &Setup) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    if setup.driver.is_some() || host_has_driver() {
        variables.push(("LD_LIBRARY_PATH", format!("{ROOT}/driver")));
    }
    if setup.driver.is_some() {
        variables.push(("SIMULATED_GPUS", format!("{ROOT}/driver/gpus.json")));
    }
    if setup.has_dmem {
        variables.push(("LD_PRELOAD", format!("{ROOT}/driver/libdmem.so")));
    }
    if let Some((sockets, cores, threads)) = setup.topology {
        let topology = format!("package:{sockets} core:{cores} pu:{threads}");
        variables.push(("HWLOC_SYNTHETIC", topology));
    }
    variables
}

/// It is started once, so a cluster's AMD and Intel cards do not change.
fn start_kfd() -> String {
    format!(
        "if [ ! -e /dev/dri ]; then
           mkdir /dev/dri; mount -t tmpfs -o mode=755 tmpfs /sys/class
           SIMULATED_GPUS={ROOT}/driver/gpus.json {ROOT}/driver/simulated-kfd sh -c 'echo; exec sleep infinity' \
             </dev/null >{ROOT}/driver/started 2>&1 &
           until [ -s {ROOT}/driver/started ]; do kill -0 $!; sleep 0.02; done
         fi\n"
    )
}

/// Writes the driver's description, and returns a script that makes the kernel's files for it.
pub(crate) fn machine(sandbox: &Sandbox, setup: &Setup) -> String {
    let mut script = "set -e; rm -rf /dev/nvidia* /proc/driver/*\n".to_owned();
    let mut devices = setup.devices.clone();
    if let Some(machine) = &setup.driver {
        sandbox.write(&format!("{ROOT}/driver/gpus.json"), machine.to_string());
    }
    let minors = setup.driver.as_ref().map(render_minors).unwrap_or_default();
    if !minors.is_empty() {
        script += &start_kfd();
        // KFD's stand-in has the numbers of /dev/null, so that it can be opened.
        devices.push("/dev/kfd c 1 3".to_owned());
        let render_file = |minor| format!("/dev/dri/renderD{minor} c 226 {minor}");
        devices.extend(minors.iter().map(render_file));
    } else if Path::new("/sys/class/kfd").exists() {
        script += "mount -t tmpfs tmpfs /sys/class/kfd\n";
    }
    let has_nvidia = |machine: &&serde_json::Value| minors.is_empty() || machine["gpus"].is_array();
    if let Some(machine) = setup.driver.as_ref().filter(has_nvidia) {
        script += "mkdir /proc/driver/nvidia /proc/driver/nvidia-caps /dev/nvidia-caps\n";
        for (name, minor) in capabilities(machine) {
            script += &format!("echo {name} {minor} >>/proc/driver/nvidia-caps/mig-minors\n");
            devices.push(format!("/dev/nvidia-caps/nvidia-cap{minor} c 240 {minor}"));
        }
    }
    for device in devices {
        script += &format!(
            "[ -e {} ] || mknod -m 666 {device}\n",
            device.split(' ').next().unwrap()
        );
    }
    if let Some((sockets, cores, threads)) = setup.topology {
        let (per_socket, last) = (cores * threads, sockets * cores * threads - 1);
        script += &format!(
            "mount -t tmpfs tmpfs /sys/devices/system/cpu; cd /sys/devices/system/cpu; echo 0-{last} | tee online >possible
             mkdir -p cpu{{0..{last}}}/topology
             for cpu in {{0..{last}}}; do echo $((cpu / {per_socket})) >cpu$cpu/topology/physical_package_id; done\n"
        );
    }
    script + &setup.kernel_files
}

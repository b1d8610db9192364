//! A node with its config files and made-up hardware, for the tests of the resolver and its callers.

use std::path::Path;

use gpu_mem_model::config::examine::{Examination, GpuPlugin, Host, examine, syntax_faults};
use gpu_mem_model::config::file::ConfigFile;
use gpu_mem_model::config::nodes::{NodeIndex, SlurmFiles};
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::node::Resolved;
use gpu_mem_model::node::cards::{DeviceFile, DeviceKind};
use gpu_mem_model::node::config::Site;
use gpu_mem_model::node::cores::Topology;
use gpu_mem_model::node::hardware::{FileRole, FoundFile, Hardware};
use gpu_mem_model::node::inventory::{Device, Inventory};
use gpu_mem_model::version::SlurmVersion;
use gpu_mem_model::{Error, Result};

pub const SETTINGS: &str = "SelectType=select/cons_tres GresTypes=gpu,gpu_mem JobSubmitPlugins=gpu_mem CliFilterPlugins=gpu_mem";

/// It runs `n1`. Every file exists but those with "absent" in their names.
pub struct FakeHost {
    pub site: Site,
    pub inventory: Option<Inventory>,
    pub gpu_plugin: GpuPlugin,
}

pub fn card(index: u32, model: &str, total_mib: u64) -> Device {
    Device {
        uuid: format!("GPU-{index}"),
        index,
        files: vec![format!("/dev/nvidia{index}")],
        model: model.to_owned(),
        total_mib,
        shareable: true,
        ..Device::default()
    }
}

/// A slice of card 0, by the numbers of its two files.
pub fn slice(gpu_instance: u32, compute_instance: u32) -> Device {
    let mut slice = card(0, "a100", 5000);
    let files = [gpu_instance, compute_instance]
        .map(|number| format!("/dev/nvidia-caps/nvidia-cap{number}"));
    slice.files.extend(files);
    slice.uuid = format!("MIG-{compute_instance}");
    slice.profile = Some("1g.5gb".to_owned());
    slice
}

pub fn files(slurm_conf: &str, gres_conf: &str) -> SlurmFiles {
    let parse =
        |name: &str, text: &str| ConfigFile::read(Path::new(name), "", &|_| Ok(text.to_owned()));
    SlurmFiles {
        slurm: parse("slurm.conf", slurm_conf),
        gres: parse("gres.conf", gres_conf),
    }
}

/// `n1` has two sockets of four cores with two threads.
pub fn one_node(gres: &str, gres_conf: &str) -> SlurmFiles {
    files(
        &format!("{SETTINGS}\nNodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres={gres}"),
        gres_conf,
    )
}

impl FakeHost {
    pub fn without_driver() -> Self {
        Self {
            site: Site {
                slurm: SlurmVersion(24, 11, 5),
                conf: GpuMemConf::default(),
                constrains_devices: false,
            },
            inventory: None,
            gpu_plugin: GpuPlugin::Ours,
        }
    }

    pub fn with(devices: impl IntoIterator<Item = Device>) -> Self {
        Self {
            inventory: Some(Inventory(Vec::from_iter(devices))),
            ..Self::without_driver()
        }
    }

    pub fn on_slurm(mut self, major: u8, minor: u8) -> Self {
        self.site.slurm = SlurmVersion(major, minor, 0);
        self
    }

    pub fn examine(&self, files: &SlurmFiles) -> Examination {
        assert_eq!(syntax_faults(files), []);
        examine(files, &NodeIndex::new(files).unwrap(), &[], self)
    }

    /// What slurmd would load with the warnings, or the first fault.
    pub fn resolve(&self, gres: &str, gres_conf: &str) -> Result<Resolved> {
        let mut examination = self.examine(&one_node(gres, gres_conf));
        let findings = examination.findings.into_iter().map(|(finding, _)| finding);
        let (faults, warnings): (Vec<_>, Vec<_>) = findings.partition(|finding| finding.is_fault);
        if let Some(fault) = faults.into_iter().next() {
            return Err(fault.error);
        }
        let warnings: Vec<Error> = warnings.into_iter().map(|finding| finding.error).collect();
        Ok(Resolved {
            warnings,
            ..examination.resolved.remove(0).1
        })
    }
}

fn look_at(path: &str) -> std::result::Result<FoundFile, String> {
    if path.contains("absent") {
        return Err("No such file".to_owned());
    }
    let number = path
        .strip_prefix("/dev/nvidia")
        .and_then(|number| number.parse().ok());
    Ok(FoundFile {
        device: DeviceFile {
            path: path.to_owned(),
            kind: DeviceKind::Character,
            major: 195,
            minor: 0,
        },
        real_path: path.to_owned(),
        role: number
            .map(|_| FileRole::Card)
            .or(path.contains("-cap").then_some(FileRole::Slice))
            .map(|role| (Default::default(), role)),
        number,
    })
}

impl Host for FakeHost {
    fn site(&self) -> &Site {
        &self.site
    }

    fn runs(&self, node: &str) -> bool {
        node == "n1"
    }

    fn survey(
        &self,
        files: &[String],
        _always_asks: bool,
        _topology: Topology,
    ) -> Result<Hardware> {
        let devices = self.inventory.iter().flat_map(|inventory| &inventory.0);
        let paths = files.iter().chain(devices.flat_map(|device| &device.files));
        Ok(Hardware {
            files: paths.map(|path| (path.clone(), look_at(path))).collect(),
            inventory: self.inventory.clone(),
        })
    }

    fn gpu_plugin(&self) -> GpuPlugin {
        self.gpu_plugin
    }
}

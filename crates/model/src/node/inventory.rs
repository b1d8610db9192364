//! What the driver reports of a node, and how gres.conf's GPUs match it.

use std::collections::BTreeMap;

use crate::{Refusal, refuse};

/// A whole card, or one MIG slice of a card that is cut up.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Device {
    pub uuid: String,
    /// NVML's index of the card, which follows PCI addresses.
    pub index: u32,
    /// `/dev/nvidiaN`, and for a slice its two files under `/dev/nvidia-caps`.
    pub files: Vec<String>,
    /// The card's name as Slurm spells it, such as `nvidia_a100-sxm4-40gb`.
    pub model: String,
    /// A slice's profile, such as `1g.5gb`.
    pub profile: Option<String>,
    /// 0 for a card that uses the host's memory.
    pub total_mib: u64,
    /// The part of the total that the driver keeps.
    pub reserved_mib: u64,
    /// The machine's numbers of the CPUs nearest to the card.
    pub cpus: Vec<usize>,
    /// The number of NVLinks to each card, by index.
    pub links: BTreeMap<u32, u32>,
    /// False in an exclusive or prohibited compute mode.
    pub shareable: bool,
}

impl Device {
    /// The name in which a configured type must occur.
    pub fn full_type(&self) -> String {
        match &self.profile {
            Some(profile) => format!("{}_{profile}", self.model),
            None => self.model.clone(),
        }
    }

    /// A share of the host's memory would be promised twice: by us, and by Slurm as `--mem`.
    pub fn require_own_memory(&self) -> Result<(), Refusal> {
        if self.total_mib == 0 {
            refuse!(
                "{} ({}) has no memory of its own: it uses the host's, which Slurm gives out by --mem; \
                 offer no gpu_mem on this node, and share the card with Slurm's shard",
                self.files[0],
                self.model
            );
        }
        Ok(())
    }

    pub fn usable_mib(&self) -> u64 {
        self.total_mib.saturating_sub(self.reserved_mib)
    }

    pub fn short_type(&self) -> &str {
        self.profile.as_deref().unwrap_or(&self.model)
    }
}

/// In the order of NVML's indexes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inventory(pub Vec<Device>);

/// Whether a device file is an NVIDIA card's, and not a stand-in or another vendor's.
pub fn is_nvidia_card(path: &str) -> bool {
    path.strip_prefix("/dev/nvidia")
        .is_some_and(|minor| minor.parse::<u32>().is_ok())
}

impl Inventory {
    pub fn has_slices(&self) -> bool {
        self.0.iter().any(|device| device.profile.is_some())
    }

    /// Such as `7 x 1g.5gb, 1 x tesla_t4`.
    pub fn summary(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        self.0
            .iter()
            .for_each(|device| *counts.entry(device.short_type()).or_default() += 1);
        let counts: Vec<_> = counts
            .iter()
            .map(|(name, count)| format!("{count} x {name}"))
            .collect();
        if counts.is_empty() {
            "no GPU".to_owned()
        } else {
            counts.join(", ")
        }
    }

    /// The error for a config that describes other hardware than this.
    pub fn mismatch(&self, what: &str) -> Refusal {
        Refusal(format!(
            "{what}; the driver has {}. If a card is lost or the MIG layout has changed, restore it, \
             or write the lines that `sgpumem config` prints",
            self.summary()
        ))
    }

    /// The device that one GPU of gres.conf is, or `None` if its files are not NVIDIA's.
    pub fn identify(
        &self,
        files: &[String],
        gpu_type: Option<&str>,
    ) -> Result<Option<&Device>, Refusal> {
        if !files.iter().any(|file| is_nvidia_card(file)) {
            return Ok(None);
        }
        let listed = files.join(",");
        let is_slice = listed.contains("/nvidia-caps/");
        let Some(device) = self.0.iter().find(|device| {
            device.profile.is_some() == is_slice
                && device.files.iter().all(|file| files.contains(file))
        }) else {
            let kind = if is_slice { "MIG slice" } else { "whole GPU" };
            return Err(self.mismatch(&format!("gres.conf lists {listed}, which is no {kind}")));
        };
        // A site may invent a type. One that names another device means that files have moved.
        if let Some(gpu_type) = gpu_type {
            let is_of_type =
                |device: &Device| device.full_type().contains(&gpu_type.to_ascii_lowercase());
            if !is_of_type(device) && (is_profile(gpu_type) || self.0.iter().any(is_of_type)) {
                refuse!(
                    "gres.conf gives {listed} Type={gpu_type}, but it is a {}; device numbers can change \
                     at a reboot, and with the MIG layout. Write the lines that `sgpumem config` prints",
                    device.full_type()
                );
            }
        }
        Ok(Some(device))
    }
}

fn is_profile(gpu_type: &str) -> bool {
    gpu_type.starts_with(|c: char| c.is_ascii_digit()) && gpu_type.contains("g.")
}

/// One GPU, as configured or as detected, for [`assign`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Described<'a> {
    pub gpu_type: Option<&'a str>,
    pub files: Option<&'a str>,
}

/// For each configured GPU, the detected one that it is, if any. A GPU with files is the one
/// with those files; a GPU without takes a free one in whose type its own occurs.
pub fn assign(configured: &[Described], detected: &[Described]) -> Vec<Option<usize>> {
    let mut order: Vec<_> = (0..configured.len()).collect();
    // The most exact go first, or `a10` would take an a100.
    order.sort_by_key(|&at| {
        (
            configured[at].files.is_none(),
            std::cmp::Reverse(configured[at].gpu_type.map(str::len)),
        )
    });
    let mut assigned = vec![None; configured.len()];
    for at in order {
        let wanted = configured[at];
        let wanted_type = wanted.gpu_type.unwrap_or_default().to_ascii_lowercase();
        assigned[at] = (detected.iter().enumerate())
            .filter(|(found, _)| !assigned.contains(&Some(*found)))
            .filter(|(_, found)| match wanted.files {
                Some(_) => found.files == wanted.files,
                None => found.gpu_type.unwrap_or_default().contains(&wanted_type),
            })
            // A slice's type holds its card's, so a card's type must take whole cards first.
            .min_by_key(|(_, found)| wanted.gpu_type.and(found.gpu_type.map(str::len)))
            .map(|(found, _)| found);
    }
    assigned
}

/// The `Links` value of one of `devices`, or `None` where no two are linked.
pub fn links_value(device: &Device, devices: &[&Device]) -> Option<String> {
    let linked = |from: &Device, to: &Device| from.links.get(&to.index).copied().unwrap_or(0);
    let any = devices
        .iter()
        .any(|from| devices.iter().any(|to| linked(from, to) > 0));
    let values = devices.iter().map(|other| match other.uuid == device.uuid {
        true => "-1".to_owned(),
        false => linked(device, other).to_string(),
    });
    any.then(|| values.collect::<Vec<_>>().join(","))
}

/// The `Cores` value for a GPU near these sockets. Slurm takes one whole socket or all of them.
pub fn cores_value(
    near: impl IntoIterator<Item = u32>,
    sockets: u32,
    cores_per_socket: u32,
) -> String {
    let mut near = near.into_iter();
    let (first, last) = match near.next() {
        Some(socket) if socket < sockets && near.all(|other| other == socket) => {
            (socket, socket + 1)
        }
        _ => (0, sockets),
    };
    format!(
        "{}-{}",
        first * cores_per_socket,
        (last * cores_per_socket).saturating_sub(1)
    )
}

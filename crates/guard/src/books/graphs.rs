//! The memory of graphs' allocation nodes. A launch takes it and cannot be refused, so it counts
//! from when the node is made. All graphs on a device draw on one store in the driver, which keeps
//! what they free until it is trimmed.

use alloc::vec::Vec;

use super::by_handle::ByHandle;
use super::charge::Charge;
use crate::abi::{Device, Handle};

/// A graph that has allocation nodes, with the executable graphs that were made from it.
struct GraphFamily {
    members: Vec<Handle>,
    /// The bytes at each address that no node or call has freed yet.
    live: ByHandle<u64>,
    /// The most that the store must hold while it runs.
    peak: u64,
}

#[derive(Default)]
pub struct GraphBooks {
    families: Vec<GraphFamily>,
    /// The sum of the families' live bytes.
    live: u64,
    /// The highest of the families' peaks.
    peak: u64,
    /// The devices whose stores these books cover: several only under a limit for all cards.
    pub devices: Vec<Device>,
    /// What has been entered in the sums for all of this.
    pub charge: Charge,
}

impl GraphBooks {
    fn family_of(&self, member: Handle) -> Option<usize> {
        let is_its = |family: &GraphFamily| family.members.contains(&member);
        self.families.iter().position(is_its)
    }

    /// The charge while the driver's stores hold `reserved` bytes.
    pub fn charge_with(&self, reserved: u64) -> Charge {
        Charge {
            listed: reserved,
            unlisted: self.peak.max(self.live).saturating_sub(reserved),
        }
    }

    /// How much the charge would rise with a new allocation node of `bytes`.
    pub fn growth_for(&self, bytes: u64) -> u64 {
        let live = self.live.saturating_add(bytes);
        live.saturating_sub(self.charge.total())
    }

    pub fn allocate(&mut self, graph: Handle, device: Device, address: Handle, bytes: u64) {
        if !self.devices.contains(&device) {
            self.devices.push(device);
        }
        let at = self.family_of(graph).unwrap_or_else(|| {
            self.families.push(GraphFamily {
                members: [graph].into(),
                live: ByHandle::default(),
                peak: 0,
            });
            self.families.len() - 1
        });
        let family = &mut self.families[at];
        self.live = self.live + bytes - family.live.insert(address, bytes).unwrap_or(0);
        family.peak = family.peak.max(self.live);
        self.peak = self.peak.max(self.live);
    }

    /// The charge stays, as the store keeps the memory for other graphs.
    pub fn free(&mut self, address: Handle) {
        let mut families = self.families.iter_mut().rev();
        self.live -= families
            .find_map(|family| family.live.remove(&address))
            .unwrap_or(0);
    }

    /// An executable graph can be launched after its graph is destroyed, so it joins the family.
    pub fn instantiate(&mut self, graph: Handle, executable: Handle) {
        if let Some(at) = self.family_of(graph) {
            self.families[at].members.push(executable);
        }
    }

    /// Nothing can launch a family that has lost its last member. What it has already taken stays
    /// in the driver's store.
    pub fn destroy(&mut self, member: Handle) {
        let Some(at) = self.family_of(member) else {
            return;
        };
        self.families[at].members.retain(|&other| other != member);
        if self.families[at].members.is_empty() {
            self.live -= self.families.remove(at).live.values().sum::<u64>();
            let peaks = self.families.iter().map(|family| family.peak);
            self.peak = peaks.max().unwrap_or(0);
        }
    }

    /// After `cuDeviceGraphMemTrim`. A later launch takes the memory again, and is counted afterwards.
    pub fn trim(&mut self) {
        self.peak = 0;
        for family in &mut self.families {
            family.peak = 0;
        }
    }
}

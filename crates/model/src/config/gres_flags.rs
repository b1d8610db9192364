//! gres.conf's `Flags`. A line with none takes those of the lines before it, and Slurm refuses a
//! line with others.

use super::file::Line;
use crate::node::cards::Vendors;
use crate::node::config::Flags;
use crate::version::SlurmVersion;
use crate::{Change, GPU, Result, refuse};

const VENDORS: [&str; 4] = [
    "nvidia_gpu_env",
    "amd_gpu_env",
    "intel_gpu_env",
    "opencl_env",
];
const NO_VENDOR: &str = "no_gpu_env";
const OTHERS: [&str; 4] = ["countonly", "one_sharing", "explicit", "env_uuid"];

/// Slurm looks for each flag anywhere in the value. `flag` is in lower case.
pub fn has_flag(line: &Line, flag: &str) -> bool {
    line.get("Flags")
        .is_some_and(|flags| flags.to_ascii_lowercase().contains(flag))
}

/// The flags that hold for a GRES from one line on.
#[derive(Clone)]
struct InForce<'a> {
    gres: String,
    flags: Vec<&'static str>,
    /// `None` for Slurm's default, which is every vendor.
    written: Option<&'a str>,
}

/// Reads a node's lines in the order of the file.
pub struct FlagReader<'a> {
    slurm: SlurmVersion,
    /// Slurm remembers them for only one GRES at a time.
    in_force: Option<InForce<'a>>,
}

impl<'a> FlagReader<'a> {
    pub fn new(slurm: SlurmVersion) -> Self {
        Self {
            slurm,
            in_force: None,
        }
    }

    pub fn read(&mut self, line: &'a Line, gres: &str) -> Result<Flags> {
        let earlier = self
            .in_force
            .as_ref()
            .filter(|earlier| earlier.gres == gres);
        let in_force = match (self.written(line, gres)?, earlier) {
            (Some(own), Some(earlier)) => {
                self.require_same(&own, earlier)?;
                Some(own)
            }
            (Some(own), None) => Some(own),
            (None, Some(earlier)) if line.get("Flags").is_none() && !earlier.flags.is_empty() => {
                Some(earlier.clone())
            }
            (None, _) => (gres == GPU).then(|| InForce {
                gres: gres.to_owned(),
                flags: VENDORS.to_vec(),
                written: None,
            }),
        };
        let has = |flag| {
            in_force
                .as_ref()
                .is_some_and(|all| all.flags.contains(&flag))
        };
        let [nvidia, amd, intel, opencl] = VENDORS.map(has);
        let flags = Flags {
            vendors: Vendors {
                nvidia,
                amd,
                intel,
                opencl,
            },
            vendors_are_default: in_force.as_ref().is_some_and(|all| all.written.is_none()),
            count_only: has_flag(line, "countonly"),
            env_uuid: has_flag(line, "env_uuid") || has("env_uuid"),
            others: 0,
        };
        self.in_force = in_force.or(self.in_force.take());
        Ok(flags)
    }

    /// The line's own flags, if they replace the default.
    fn written(&self, line: &'a Line, gres: &str) -> Result<Option<InForce<'a>>> {
        let Some(written) = line.get("Flags") else {
            return Ok(None);
        };
        let mut flags: Vec<_> = VENDORS
            .into_iter()
            .filter(|flag| has_flag(line, flag))
            .collect();
        if has_flag(line, NO_VENDOR) {
            if !flags.is_empty() {
                let change = Change::RemoveItem("Flags", NO_VENDOR);
                refuse!(
                    NodeLines,
                    "Flags has {NO_VENDOR} beside a vendor's flag",
                    "keep one of them",
                    change
                );
            }
            flags.push(NO_VENDOR);
        }
        if flags.is_empty() && !self.slurm.any_flag_drops_vendors() {
            return Ok(None);
        }
        if self.slurm.compares_all_flags() {
            flags.extend(OTHERS.into_iter().filter(|flag| has_flag(line, flag)));
        }
        Ok(Some(InForce {
            gres: gres.to_owned(),
            flags,
            written: Some(written),
        }))
    }

    fn require_same(&self, own: &InForce, earlier: &InForce) -> Result {
        // Being the default is itself one of the flags that later releases compare.
        let only_one_is_default = earlier.written.is_none() && self.slurm.compares_all_flags();
        if own.flags == earlier.flags && !only_one_is_default {
            return Ok(());
        }
        let change = match earlier.written {
            Some(value) => Change::SetKey("Flags", value.to_owned()),
            None => Change::RemoveKey("Flags".to_owned()),
        };
        let gres = &own.gres;
        refuse!(
            NodeLines,
            "an earlier line for {gres} has other Flags",
            "give the node's {gres} lines the same Flags",
            change
        )
    }
}

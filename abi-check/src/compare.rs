//! Sets our declarations beside Slurm's.

use std::collections::BTreeMap;

use crate::declarations::{Declarations, Declared, Member, Structure, is_hook};

#[derive(Debug, Default)]
pub struct Report {
    /// How many things were compared.
    pub count: usize,
    /// What the plugins cannot work with.
    pub differences: Vec<String>,
    /// The rows of fields.h that are otherwise in this Slurm, which the plugins can follow.
    pub moves: Vec<String>,
    /// The structures, functions and variables that nothing told of.
    pub unseen: Vec<String>,
    /// Each offset and size of fields.h by its name in C: Slurm's where that was seen, and else ours.
    pub numbers: BTreeMap<String, u64>,
}

pub fn compare(ours: &Declared, slurm: &Declarations) -> Report {
    let mut report = Report::default();
    report.follow_fields(ours, slurm);
    for (name, structure) in &ours.whole.structures {
        match slurm.structures.get(name) {
            Some(real) => report.compare_whole(name, structure, real),
            None => report.unseen.push(name.clone()),
        }
    }
    for (name, kind) in &ours.whole.symbols {
        match slurm.symbol(name) {
            Some(real) => report.require(
                kind.agrees_with(real),
                format!("{name} is {real}, not {kind}"),
            ),
            None => report.unseen.push(name.clone()),
        }
    }
    for (name, value) in &ours.whole.constants {
        if let Some(real) = slurm
            .constants
            .get(name)
            .copied()
            .or_else(|| size_named_by(name, slurm))
        {
            report.require(real == *value, format!("{name} is {real}, not {value}"));
        }
    }
    for name in slurm.symbols.keys().filter(|name| is_hook(name)) {
        report.require(
            ours.whole.symbols.contains_key(name),
            format!("{name} is a new hook"),
        );
    }
    report
}

/// constants.h has `X_BYTES` for the size of an `x_t`.
fn size_named_by(constant: &str, slurm: &Declarations) -> Option<i64> {
    let structure = constant.strip_suffix("_BYTES")?.to_lowercase() + "_t";
    Some(slurm.structures.get(&structure)?.size as i64)
}

impl Report {
    fn require(&mut self, agrees: bool, difference: String) {
        self.count += 1;
        if !agrees {
            self.differences.push(difference);
        }
    }

    /// Slurm's offset of a member, if it has one of that name.
    fn offset_of(
        &mut self,
        name: &str,
        member: (&String, &Member),
        real: &Structure,
    ) -> Option<u64> {
        let (member, Member { kind, .. }) = member;
        let Some(real) = real.members.get(member) else {
            self.require(false, format!("{name} has no {member}"));
            return None;
        };
        self.require(
            kind.agrees_with(&real.kind),
            format!("{name}.{member} is {}, not {kind}", real.kind),
        );
        Some(real.offset)
    }

    fn compare_whole(&mut self, name: &str, ours: &Structure, real: &Structure) {
        self.require(
            ours.size == real.size,
            format!("{name} has {} bytes, not {}", real.size, ours.size),
        );
        for member @ (member_name, Member { offset, .. }) in &ours.members {
            if let Some(real) = self.offset_of(name, member, real) {
                self.require(
                    real == *offset,
                    format!("{name}.{member_name} is at {real}, not {offset}"),
                );
            }
        }
    }

    fn follow_fields(&mut self, ours: &Declared, slurm: &Declarations) {
        for (name, members) in &ours.fields {
            let real = slurm.structures.get(name);
            if real.is_none() {
                self.unseen.push(name.clone());
            }
            for member @ (member_name, Member { offset, .. }) in members {
                let real = real.and_then(|real| self.offset_of(name, member, real));
                self.follow(format!("{name}_{member_name}_offset"), *offset, real);
            }
            if let Some(&size) = ours.sizes.get(name) {
                self.follow(format!("{name}_bytes"), size, real.map(|real| real.size));
            }
        }
    }

    fn follow(&mut self, name: String, ours: u64, real: Option<u64>) {
        let number = real.unwrap_or(ours);
        if number != ours {
            self.moves.push(format!("{name} is {number}, not {ours}"));
        }
        self.numbers.insert(name, number);
    }
}

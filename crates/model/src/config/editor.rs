//! Changes a copy of the files, a round at a time: by the faults' [`Change`]s, or as its caller says.

use std::collections::HashMap;

use super::describe::Description;
use super::edit::FIRST_ADDED_LINE;
use super::examine::{Examination, Host};
use super::file::{ConfigFile, Line};
use super::gres_line::is_for;
use super::nodes::{IndexedNode, NodeIndex, SlurmFiles};
use super::redescribe::describe_node;
use crate::gres::{entries, entry_text};
use crate::syntax::{self, items};
use crate::{Change, GPU, GPU_MEM, Place};

#[derive(Default)]
pub struct Editor {
    /// The lines of this round, as they will be. One with no pairs is removed.
    changed: HashMap<Place, Line>,
    added_to_slurm_conf: Vec<String>,
    added_to_gres_conf: Vec<String>,
    lines_added: u32,
}

impl Editor {
    /// The files after one round of fixes. `None` if a fault has no fix that can be carried out.
    pub fn apply(
        &mut self,
        files: &SlurmFiles,
        index: &NodeIndex,
        examination: &Examination,
        host: &impl Host,
    ) -> Option<SlurmFiles> {
        examination.faults().next()?;
        let all_lines = files.slurm.lines.iter().chain(&files.gres.lines);
        let by_place: HashMap<_, _> = all_lines.map(|line| (&line.place, line)).collect();
        for (error, node) in examination.faults() {
            let line = error.place.as_ref().and_then(|place| by_place.get(place));
            match (error.change.as_deref()?, line) {
                (Change::SetKey(key, value), None) => {
                    self.added_to_slurm_conf.push(format!("{key}={value}"))
                }
                (Change::SetKey(key, value), Some(line)) => self.line(line).set(key, Some(value)),
                (Change::RemoveKey(key), Some(line)) => self.remove_key(line, key)?,
                (Change::RemoveItem(key, item), Some(line)) => {
                    let kept: Vec<_> = items(line.get(key)?)
                        .filter(|other| !other.eq_ignore_ascii_case(item))
                        .collect();
                    let kept = kept.join(",");
                    self.line(line)
                        .set(key, Some(kept.as_str()).filter(|kept| !kept.is_empty()));
                }
                (Change::RemoveLine, Some(line)) => self.line(line).pairs.clear(),
                (Change::RemoveGpuFlags, _) => {
                    let lines = index.gres_lines_of(node?).into_iter();
                    for line in lines.filter(|line| is_for(line, GPU)) {
                        self.line(line).set("Flags", None);
                    }
                }
                (Change::SetCounts(counts), _) => self.set_counts(index, node?, counts),
                (Change::DescribeCards, _) => self.describe_cards(index, node?, host)?,
                (_, None) => return None,
            }
        }
        let copy = self.finish(files);
        let differs = copy.slurm.lines != files.slurm.lines || copy.gres.lines != files.gres.lines;
        (differs && copy.slurm.errors.is_empty() && copy.gres.errors.is_empty()).then_some(copy)
    }

    /// The files with this round's changes.
    pub fn finish(&mut self, files: &SlurmFiles) -> SlurmFiles {
        let (for_slurm, for_gres) = (
            std::mem::take(&mut self.added_to_slurm_conf),
            std::mem::take(&mut self.added_to_gres_conf),
        );
        let copy = SlurmFiles {
            slurm: self.edited(&files.slurm, for_slurm),
            gres: self.edited(&files.gres, for_gres),
        };
        self.changed.clear();
        copy
    }

    pub fn add_to_slurm_conf(&mut self, line: String) {
        self.added_to_slurm_conf.push(line);
    }

    /// Gives a cluster-wide key a value, on the line that has the key or on a new one.
    pub fn set_setting(&mut self, slurm_conf: &ConfigFile, key: &str, value: &str) {
        match slurm_conf.setting(key) {
            Some(line) => self.line(line).set(key, Some(value)),
            None => self.add_to_slurm_conf(format!("{key}={value}")),
        }
    }

    /// The copy of a line, to be changed.
    pub fn line(&mut self, line: &Line) -> &mut Line {
        self.changed
            .entry(line.place.clone())
            .or_insert_with(|| line.clone())
    }

    fn remove_key(&mut self, line: &Line, key: &str) -> Option<()> {
        line.get_or_synonym(key)?;
        let line = self.line(line);
        line.set(key, None);
        if line.pairs.len() == 1 && line.starts_with("NodeName") {
            line.pairs.clear();
        }
        Some(())
    }

    fn edited(&mut self, file: &ConfigFile, added: Vec<String>) -> ConfigFile {
        let mut copy = ConfigFile::empty(&file.path);
        let lines = file
            .lines
            .iter()
            .map(|line| self.changed.get(&line.place).unwrap_or(line));
        copy.lines
            .extend(lines.filter(|line| !line.pairs.is_empty()).cloned());
        for text in added {
            let place = Place {
                file: file.path.clone(),
                line: Some(FIRST_ADDED_LINE + self.lines_added),
            };
            self.lines_added += 1;
            match syntax::pairs(&text) {
                Ok(pairs) => copy.lines.push(Line::new(place, 0, &pairs)),
                Err(error) => copy.errors.push(error),
            }
        }
        copy
    }

    /// Replaces the entries of these GRES in the node's `Gres=`.
    pub fn set_gres(
        &mut self,
        index: &NodeIndex,
        node: &IndexedNode,
        replaced: &[&str],
        new: &str,
    ) {
        let node_line = index.line_of(node);
        let line = self.line(node_line.line);
        let present = line.get("Gres").unwrap_or(node_line.gres());
        let kept = entries(present).filter(|entry| !replaced.contains(&entry.name));
        let gres: Vec<_> = kept.map(|entry| entry.text).chain(items(new)).collect();
        line.set("Gres", Some(&gres.join(",")));
    }

    /// gres.conf needs no `gpu_mem` line, and one that is removed cannot be wrong for another node.
    pub fn set_counts(
        &mut self,
        index: &NodeIndex,
        node: &IndexedNode,
        counts: &[(Option<String>, u64)],
    ) {
        let new: Vec<_> = counts
            .iter()
            .map(|(gpu_type, mib)| entry_text(GPU_MEM, gpu_type.as_deref(), *mib))
            .collect();
        self.set_gres(index, node, &[GPU_MEM], &new.join(","));
        for line in index
            .gres_lines_of(node)
            .into_iter()
            .filter(|line| is_for(line, GPU_MEM))
        {
            self.line(line).pairs.clear();
        }
    }

    /// Only for a node whose lines are its own, as the others may have other cards.
    fn describe_cards(
        &mut self,
        index: &NodeIndex,
        node: &IndexedNode,
        host: &impl Host,
    ) -> Option<()> {
        if !host.runs(&node.name) || index.line_of(node).node_list() != node.name {
            return None;
        }
        let description = describe_node(index, node, host)?;
        self.replace_cards(index, node, description).ok()
    }

    /// Puts a description in place of the `gpu` and `gpu_mem` of the node, and of the others on its
    /// line of slurm.conf. `Err` is a line of gres.conf that further nodes need.
    pub fn replace_cards<'a>(
        &mut self,
        index: &NodeIndex<'a>,
        node: &IndexedNode,
        description: Description,
    ) -> Result<(), &'a Line> {
        let is_replaced = |line: &&Line| is_for(line, GPU) || is_for(line, GPU_MEM);
        for line in index.gres_lines_of(node).into_iter().filter(is_replaced) {
            if !index.is_only_for_line_of(node, line) {
                return Err(line);
            }
            // The line may also be where the node's detection is set.
            let detector = line.get("AutoDetect").map(String::from);
            let line = self.line(line);
            line.pairs.retain(|(key, _)| {
                detector.is_some()
                    && ["nodename", "autodetect"].contains(&key.to_lowercase().as_str())
            });
        }
        self.set_gres(index, node, &[GPU, GPU_MEM], &description.gres);
        self.added_to_gres_conf.extend(description.gres_conf);
        Ok(())
    }
}

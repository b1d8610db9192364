//! Carries out the faults' fixes on a copy of the files, and examines that again, until nothing is
//! left to mend. One fault can hide another, and the edits that result have been shown to work.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::describe::{self, Described, Description};
use super::examine::{Examination, Finding, Host, examine, listed_files};
use super::file::{ConfigFile, Line};
use super::gres_conf::{self, is_for};
use super::nodes::{IndexedNode, NodeIndex, SlurmFiles};
use super::syntax::{self, items};
use crate::gres::{entries, entry_text};
use crate::placement::node_gres::{CardSize, Unknown, card_sizes, offered, offers_gpu_mem};
use crate::{Change, Error, GPU, GPU_MEM, Place};

/// Each round examines every line, so large files get fewer.
const MOST_LINES_EXAMINED: usize = 200_000;
const MOST_ROUNDS: usize = 300;
/// Lines that are added to the copy are numbered from here, so that later fixes can find them.
const FIRST_ADDED_LINE: u32 = u32::MAX / 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Edit {
    Replace { old: Line, new: Line },
    Remove(Line),
    Add { file: Arc<Path>, new: Line },
}

#[derive(Debug, Default)]
pub struct Mending {
    /// The faults that show only once others are mended.
    pub hidden_faults: Vec<Error>,
    /// Empty unless they leave the files with no fault.
    pub edits: Vec<Edit>,
}

/// `examination` is that of `files`.
pub fn mend(
    files: &SlurmFiles,
    index: &NodeIndex,
    examination: &Examination,
    wanted: &[String],
    host: &impl Host,
) -> Mending {
    let mut mending = Mending::default();
    let mut known: HashSet<_> = faults(examination)
        .map(|(error, _)| error.clone())
        .collect();
    let mut editor = Editor::default();
    let mut next = editor.apply(files, index, examination, host);
    let size = files.slurm.lines.len() + files.gres.lines.len() + index.nodes.len();
    for _ in 0..(MOST_LINES_EXAMINED / size.max(1)).min(MOST_ROUNDS) {
        let Some(copy) = next else { break };
        let Ok(index) = NodeIndex::new(&copy) else {
            break;
        };
        let examination = examine(&copy, &index, wanted, host);
        if !examination.has_faults() {
            mending.edits = [
                differences(&files.slurm, &copy.slurm),
                differences(&files.gres, &copy.gres),
            ]
            .concat();
            break;
        }
        for (error, _) in faults(&examination).filter(|(error, _)| known.insert((*error).clone())) {
            let mut error = error.clone();
            if let Some(place) = &mut error.place {
                place.line = place.line.filter(|&line| line < FIRST_ADDED_LINE);
            }
            mending.hidden_faults.push(error);
        }
        next = editor.apply(&copy, &index, &examination, host);
    }
    mending
}

fn faults(examination: &Examination) -> impl Iterator<Item = (&Error, Option<&IndexedNode>)> {
    let faults = examination
        .findings
        .iter()
        .filter(|(finding, _)| finding.is_fault);
    faults.map(|(Finding { error, .. }, node)| (error, node.as_ref()))
}

fn differences(old: &ConfigFile, new: &ConfigFile) -> Vec<Edit> {
    let by_place: HashMap<_, _> = new.lines.iter().map(|line| (&line.place, line)).collect();
    let mut edits = Vec::new();
    let mut seen = HashSet::new();
    // A file may be included twice.
    for line in old.lines.iter().filter(|line| seen.insert(&line.place)) {
        match by_place.get(&line.place) {
            None => edits.push(Edit::Remove(line.clone())),
            Some(&new) if new != line => edits.push(Edit::Replace {
                old: line.clone(),
                new: new.clone(),
            }),
            Some(_) => {}
        }
    }
    let added = new
        .lines
        .iter()
        .filter(|line| line.place.line >= Some(FIRST_ADDED_LINE));
    edits.extend(added.map(|line| Edit::Add {
        file: new.path.clone(),
        new: line.clone(),
    }));
    edits
}

/// The lines that describe the cards which a node of this host has: by its driver, or else those
/// in gres.conf that exist, with equal parts of its `gpu_mem`.
pub fn describe_node(
    index: &NodeIndex,
    node: &IndexedNode,
    host: &impl Host,
) -> Option<Description> {
    let (node_line, lines) = (index.line_of(node), index.gres_lines_of(node));
    let (gres, topology) = (node_line.gres(), node_line.topology());
    let hardware = host.survey(&listed_files(&lines), true, topology).ok()?;
    let mut gpus = Vec::new();
    if let Some(inventory) = hardware
        .inventory
        .as_ref()
        .filter(|inventory| !inventory.0.is_empty())
    {
        let site_types: Vec<_> = offered(gres, GPU)
            .filter_map(|entry| entry.gres_type())
            .collect();
        gpus = describe::from_inventory(inventory, topology, 0, &site_types).ok()?;
    } else {
        let mut seen = HashSet::new();
        for line in lines.iter().filter(|line| is_for(line, GPU)) {
            let mut devices = gres_conf::devices(line);
            devices.retain(|files| {
                files.iter().all(|file| hardware.file(file).is_ok()) && seen.insert(files.clone())
            });
            gpus.extend(devices.into_iter().map(|files| Described {
                gpu_type: line.get("Type").map(String::from),
                files,
                cores: line.get_or_synonym("Cores").map(String::from),
                ..Described::default()
            }));
        }
        let are_all_typed = gpus.iter().all(|gpu| gpu.gpu_type.is_some());
        for gpu in &mut gpus {
            gpu.gpu_type = gpu.gpu_type.take().filter(|_| are_all_typed);
            gpu.mib = card_mib(gres, gpu.gpu_type.as_deref());
        }
        // Nothing here can tell how a count divides among cards of several types.
        if offers_gpu_mem(gres) && gpus.iter().any(|gpu| gpu.mib == 0) {
            return None;
        }
    }
    if !offers_gpu_mem(gres) {
        gpus.iter_mut().for_each(|gpu| gpu.mib = 0);
    }
    (!gpus.is_empty()).then(|| describe::lines(&node.name, &gpus))
}

/// What `Gres=` gives each card of a type, or 0 if it does not say.
fn card_mib(gres: &str, gpu_type: Option<&str>) -> u64 {
    let sizes = card_sizes(gres, Unknown::AssumeEqual);
    let is_of_type = |size: &&CardSize| {
        size.gpu_type
            .zip(gpu_type)
            .is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    };
    match (sizes.iter().find(is_of_type), &sizes[..]) {
        (Some(size), _) | (None, [size]) => size.mib,
        _ => 0,
    }
}

#[derive(Default)]
struct Editor {
    /// The lines of this round, as they will be. One with no pairs is removed.
    changed: HashMap<Place, Line>,
    added_to_slurm_conf: Vec<String>,
    added_to_gres_conf: Vec<String>,
    lines_added: u32,
}

impl Editor {
    /// The files after one round of fixes. `None` if a fault has no fix that can be carried out.
    fn apply(
        &mut self,
        files: &SlurmFiles,
        index: &NodeIndex,
        examination: &Examination,
        host: &impl Host,
    ) -> Option<SlurmFiles> {
        faults(examination).next()?;
        let all_lines = files.slurm.lines.iter().chain(&files.gres.lines);
        let by_place: HashMap<_, _> = all_lines.map(|line| (&line.place, line)).collect();
        for (error, node) in faults(examination) {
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
        let (for_slurm, for_gres) = (
            std::mem::take(&mut self.added_to_slurm_conf),
            std::mem::take(&mut self.added_to_gres_conf),
        );
        let copy = SlurmFiles {
            slurm: self.edited(&files.slurm, for_slurm)?,
            gres: self.edited(&files.gres, for_gres)?,
        };
        self.changed.clear();
        (copy.slurm.lines != files.slurm.lines || copy.gres.lines != files.gres.lines)
            .then_some(copy)
    }

    fn line(&mut self, line: &Line) -> &mut Line {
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

    fn edited(&mut self, file: &ConfigFile, added: Vec<String>) -> Option<ConfigFile> {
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
            copy.lines
                .push(Line::new(place, 0, &syntax::pairs(&text).ok()?));
        }
        Some(copy)
    }

    /// Replaces the entries of these GRES in the node's `Gres=`.
    fn set_gres(&mut self, index: &NodeIndex, node: &IndexedNode, replaced: &[&str], new: &str) {
        let node_line = index.line_of(node);
        let kept = entries(node_line.gres()).filter(|entry| !replaced.contains(&entry.name));
        let gres: Vec<_> = kept.map(|entry| entry.text).chain([new]).collect();
        self.line(node_line.line).set("Gres", Some(&gres.join(",")));
    }

    /// gres.conf needs no `gpu_mem` line, and one that is removed cannot be wrong for another node.
    fn set_counts(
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
        let is_replaced = |line: &&Line| is_for(line, GPU) || is_for(line, GPU_MEM);
        let replaced: Vec<_> = index
            .gres_lines_of(node)
            .into_iter()
            .filter(is_replaced)
            .collect();
        let is_its_own = |line: &&Line| match line.get("NodeName") {
            Some(list) => list == node.name,
            None => index
                .nodes
                .iter()
                .all(|other| other.name == node.name || index.line_of(other).gres().is_empty()),
        };
        if !host.runs(&node.name)
            || index.line_of(node).node_list() != node.name
            || !replaced.iter().all(is_its_own)
        {
            return None;
        }
        let description = describe_node(index, node, host)?;
        for line in replaced {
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
        Some(())
    }
}

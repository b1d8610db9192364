//! What `sgpumem config` proposes: the least change to a site's files with which a node offers `gpu_mem`.
//! The controller kills jobs whose GPUs change in type or number, so listed GPUs stay as they are.

use super::counts::{self, ByType, pointing_to_anew};
use super::describe::{self, Described, Description, less_reserve};
use super::edit::{self, Edit, is_added};
use super::editor::Editor;
use super::examine::{Host, examine, syntax_faults};
use super::gres_line::is_for;
use super::nodes::{IndexedNode, NodeIndex, SlurmFiles};
use super::slurm_conf::SlurmConf;
use crate::gres::entries;
use crate::placement::node_gres::{gpu_count, offers_gpu_mem};
use crate::{Error, GPU, OTHER_SHARED_GRES, Result, error, refuse};

const STAND_IN_MIB: u64 = 24 << 10;

/// Which cards the node is to offer.
#[derive(Debug, Clone, Default)]
pub enum Cards {
    /// Those in its lines, or if there are none, those of the driver.
    #[default]
    Listed,
    /// Those in its lines, with this much memory on one card of each type.
    OfSizes(ByType),
    /// Those of the driver, whatever its lines say.
    Anew,
    /// Two device files with no GPU behind them.
    StandIns,
}

#[derive(Debug, Clone, Default)]
pub struct Wishes {
    pub cards: Cards,
    /// The MiB of each card to hold back.
    pub reserve: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Proposal {
    pub slurm_conf: Vec<Edit>,
    pub gres_conf: Vec<Edit>,
    /// What to know before making the edits.
    pub notes: Vec<String>,
    /// What would keep slurmd from starting even so, such as a card in an exclusive mode.
    pub faults: Vec<Error>,
}

/// `new_line` gives the node's line for slurm.conf, and is called only if that has none.
pub fn propose(
    files: &SlurmFiles,
    name: &str,
    new_line: impl FnOnce() -> String,
    wishes: &Wishes,
    host: &impl Host,
) -> Result<Proposal> {
    // A line that was not understood could be the node's.
    require_sound_syntax(files)?;
    let (mut editor, mut notes) = (Editor::default(), Vec::new());
    change_settings(files, host, &mut editor, &mut notes);
    if NodeIndex::new(files)?.node(name).is_none() {
        editor.add_to_slurm_conf(new_line());
    }
    let with_node = editor.finish(files);
    require_sound_syntax(&with_node)?;
    let index = NodeIndex::new(&with_node)?;
    let Some(node) = index.node(name) else {
        refuse!(
            Request,
            "{name} is not the name of one node",
            "give one with --node"
        );
    };
    let mut offer = Offer {
        files: &with_node,
        index: &index,
        node,
        editor: &mut editor,
        notes: &mut notes,
    };
    offer.make(wishes, host)?;

    let proposed = editor.finish(&with_node);
    let mut faults = faults_of(&proposed, &NodeIndex::new(&proposed)?, name, host);
    if matches!(wishes.cards, Cards::StandIns) {
        // Their files are yet to be made.
        faults.clear();
    }
    Ok(Proposal {
        slurm_conf: edit::differences(&files.slurm, &proposed.slurm),
        gres_conf: edit::differences(&files.gres, &proposed.gres),
        notes,
        faults,
    })
}

fn require_sound_syntax(files: &SlurmFiles) -> Result {
    syntax_faults(files).into_iter().next().map_or(Ok(()), Err)
}

fn faults_of(files: &SlurmFiles, index: &NodeIndex, name: &str, host: &impl Host) -> Vec<Error> {
    let examination = examine(files, index, &[name.to_owned()], host);
    let faults = examination.faults().map(|(fault, _)| Error {
        place: fault.place.clone().filter(|place| !is_added(place)),
        ..pointing_to_anew(fault.clone())
    });
    faults.collect()
}

fn change_settings(
    files: &SlurmFiles,
    host: &impl Host,
    editor: &mut Editor,
    notes: &mut Vec<String>,
) {
    // A first config names the SelectType, so that it serves on every release.
    if files.slurm.lines.is_empty() {
        for (key, value) in SlurmConf::default().required_settings() {
            editor.set_setting(&files.slurm, key, &value);
        }
        return;
    }
    let conf = SlurmConf::from_file(&files.slurm, host.site().slurm);
    for (key, value) in conf.required_settings() {
        editor.set_setting(&files.slurm, key, &value);
    }
    // Only cons_res saves its jobs in a form that cons_tres reads.
    if !conf.has_cons_tres() && conf.select_type != "select/cons_res" {
        notes.push(format!(
            "Slurm loses all running and waiting jobs when SelectType changes from {}. Let them end first.",
            conf.select_type
        ));
    }
}

/// The change to one node's line of slurm.conf, and to its lines in gres.conf.
struct Offer<'a> {
    files: &'a SlurmFiles,
    index: &'a NodeIndex<'a>,
    node: &'a IndexedNode,
    editor: &'a mut Editor,
    notes: &'a mut Vec<String>,
}

impl<'a> Offer<'a> {
    fn gres(&self) -> &'a str {
        self.index.line_of(self.node).gres()
    }

    fn node_list(&self) -> &'a str {
        self.index.line_of(self.node).node_list()
    }

    fn make(&mut self, wishes: &Wishes, host: &impl Host) -> Result {
        let (name, reserve) = (&self.node.name, wishes.reserve.unwrap_or(0));
        let lists_gpus = gpu_count(self.gres(), None) > 0;
        match (&wishes.cards, lists_gpus) {
            (Cards::Listed, true) if wishes.reserve.is_none() && self.is_sound(host) => {
                return Ok(());
            }
            (Cards::Listed, true) => {
                self.set_counts(&counts::from_driver(self.index, self.node, reserve, host)?);
            }
            (Cards::OfSizes(sizes), true) => {
                self.set_counts(&counts::from_sizes(self.gres(), sizes, reserve)?);
            }
            (Cards::Listed, false) | (Cards::Anew, _) => {
                self.replace_cards(self.of_driver(reserve, host)?)?;
            }
            (Cards::StandIns, false) => {
                self.replace_cards(self.stand_ins(reserve)?)?;
                self.notes
                    .push("For the stand-ins, first run as root:".to_owned());
                self.notes.push(
                    "  mknod /dev/stand-in0 c 195 0; mknod /dev/stand-in1 c 195 1".to_owned(),
                );
            }
            (Cards::StandIns, true) => refuse!(
                Request,
                "slurm.conf gives {name} GPUs already, which stand-ins would replace",
                "leave --stand-ins out, and give --size if no driver tells their memory"
            ),
            (Cards::OfSizes(_), false) => refuse!(
                Request,
                "slurm.conf gives {name} no GPU to have that size",
                "first add gpu:N to its Gres=, and a line with Name=gpu and File= to gres.conf"
            ),
        }
        self.drop_other_sharing();
        if self.node_list() != name {
            self.notes.push(format!(
                "The line is for {}, and takes their cards to be like those of {name}. Give a node with other cards a line of its own.",
                self.node_list()
            ));
        }
        Ok(())
    }

    /// Whether it offers `gpu_mem` already, with counts that slurmd accepts.
    fn is_sound(&self, host: &impl Host) -> bool {
        offers_gpu_mem(self.gres())
            && faults_of(self.files, self.index, &self.node.name, host).is_empty()
    }

    fn set_counts(&mut self, counts: &ByType) {
        self.editor.set_counts(self.index, self.node, counts);
    }

    fn of_driver(&self, reserve: u64, host: &impl Host) -> Result<Description> {
        let topology = self.index.line_of(self.node).topology();
        let inventory = host.survey(&[], true, topology)?.inventory;
        let Some(inventory) = inventory.filter(|found| !found.0.is_empty()) else {
            refuse!(
                Driver,
                "no NVIDIA or AMD GPU was found on this host",
                "run this on a GPU node whose driver is loaded. For other cards, list them in slurm.conf and gres.conf, and give --size. For a trial with no GPU, give --stand-ins"
            );
        };
        let site_types = describe::types_in(self.gres());
        let gpus = describe::from_inventory(&inventory, topology, reserve, &site_types)?;
        Ok(describe::lines(self.node_list(), &gpus))
    }

    fn stand_ins(&self, reserve: u64) -> Result<Description> {
        let mib = less_reserve(STAND_IN_MIB, reserve)?;
        let stand_in = |number| Described {
            files: vec![format!("/dev/stand-in{number}")],
            mib,
            ..Described::default()
        };
        Ok(describe::lines(self.node_list(), &[0, 1].map(stand_in)))
    }

    fn replace_cards(&mut self, description: Description) -> Result {
        let nodes = self.node_list();
        if gpu_count(self.gres(), None) > 0 {
            self.notes.push(format!(
                "Slurm kills jobs whose GPUs change in number or type. Drain {nodes} and let its GPU jobs end first."
            ));
        }
        let replaced = self
            .editor
            .replace_cards(self.index, self.node, description);
        replaced.map_err(|shared| {
            let error = error!(
                NodeLines,
                "this line gives GPUs to {nodes} and to other nodes, so it cannot be written anew",
                "give it a NodeName= with only the others. Or if it is right for {nodes}, write its {GPU}:N in Gres= and leave --anew out"
            );
            error.at(&shared.place)
        })
    }

    /// A node cannot offer `shard` or `mps` beside `gpu_mem`.
    fn drop_other_sharing(&mut self) {
        let (index, node) = (self.index, self.node);
        for other in OTHER_SHARED_GRES {
            if !entries(self.gres()).any(|entry| entry.name == other) {
                continue;
            }
            self.editor.set_gres(index, node, &[other], "");
            for line in index.gres_lines_of(node) {
                if is_for(line, other) && index.is_only_for_line_of(node, line) {
                    self.editor.line(line).pairs.clear();
                }
            }
            self.notes.push(format!(
                "gpu_mem takes the place of {other}. Drain {} and let its jobs end first.",
                self.node_list()
            ));
        }
    }
}

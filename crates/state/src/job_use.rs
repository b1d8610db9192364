//! A job's grant together with the figures of its ledgers, as it is told and recorded.

use gpu_mem_model::Result;
use gpu_mem_model::report::usage::{
    CardUse, Figures, add_share_to_comment, add_whole_gpu_to_comment,
};

use crate::grant::Grant;
use crate::job::JobFolder;
use crate::records::NodeFolder;

pub struct JobUse {
    pub folder: JobFolder,
    pub grant: Grant,
    /// In the order of the grant.
    pub cards: Vec<CardUse>,
    /// It is only measured, and its "share" of each card is the card's pool.
    pub has_whole_gpus: bool,
}

impl JobUse {
    /// Needs root. `None` for a job that has no share on the node and is not measured.
    pub fn read(node: &NodeFolder, job: u32) -> Result<Option<Self>> {
        let folder = node.job_of_either_kind(job);
        let Some(grant) = folder.grant()? else {
            return Ok(None);
        };
        let mut cards = Vec::new();
        for (share, used) in grant.cards.iter().zip(folder.uses()?) {
            cards.push(CardUse {
                share_mib: share.mib,
                figures: used.figures(),
            });
        }
        Ok(Some(Self {
            has_whole_gpus: folder.is_measured(),
            folder,
            grant,
            cards,
        }))
    }

    pub fn highest(&self) -> Figures {
        Figures::highest(self.cards.iter().map(|card| card.figures))
    }

    /// An AdminComment with the peak, and with the size that it is to be compared with wherever
    /// Slurm's accounting lacks that.
    pub fn add_to_comment(&self, comment: &str) -> String {
        let comment = self.highest().add_to_comment(comment);
        let sizes = self.grant.cards.iter().map(|card| card.mib);
        match sizes.min() {
            Some(mib) if self.has_whole_gpus => add_whole_gpu_to_comment(mib, &comment),
            Some(mib) if self.grant.cards.len() > 1 => add_share_to_comment(mib, &comment),
            _ => comment,
        }
    }
}

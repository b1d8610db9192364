//! How we steer `select/cons_tres` without changing what the controller knows of any node.
//!
//! While Slurm tests a job with a share, it is shown a *view* of each node's `gpu_mem` in place of the
//! real state: a copy in which only the cards that we have chosen have room. Slurm then picks nodes,
//! cores and cards as ever, and keeps its own books.

pub(super) mod job_test;
mod node_cards;
mod request;
pub(super) mod reserved;
pub(super) mod views;
pub(super) mod whole_nodes;

pub use job_test::{Attempt, Cards, JobTest, Nodes, Purpose, RankedNode, Victims};

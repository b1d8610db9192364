//! Where a share can run, and where it should.

pub mod choice;
pub mod cluster;
pub mod hooks;
pub mod node_gres;
pub mod nodes;
pub mod plan;
pub mod reach;
pub mod reported;
pub mod rules;

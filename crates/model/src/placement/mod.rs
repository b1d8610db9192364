//! Where a share can run.

pub mod cluster;
pub mod node_gres;
pub mod nodes;

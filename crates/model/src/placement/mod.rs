//! Where a share can run.

pub mod capacity;
pub mod node_gres;

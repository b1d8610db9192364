//! A node: its cards, their pools, and how a job is told of them.

pub mod cards;
pub mod environment;
pub mod inventory;
pub mod plan;
pub mod pools;

//! A node: its cards, their pools, and how a job is told of them.

pub mod cards;
pub mod config;
pub mod cores;
pub(crate) mod detection;
pub mod environment;
pub mod hardware;
pub mod inventory;
pub mod pools;
mod resolve;
mod rules;
mod table;

pub use resolve::{Resolved, resolve};

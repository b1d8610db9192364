//! A site's limits and billing weights on GPUs, and those that would hold shares to the same.

mod billing;
mod cards;
mod counterparts;
pub mod database;
mod findings;
mod plan;
mod tres;

pub use findings::{limit_findings, unbilled_shares};
pub use plan::{Plan, Sharing, plan};

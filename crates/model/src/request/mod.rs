//! What a user asks for, and what becomes of it.

mod amounts;
pub mod binding;
mod decide;
mod gpus;
mod host;
mod limits;
mod lists;
mod raw;
mod share;
mod step;
pub mod whole_nodes;

pub use decide::{decide, respell};
pub use limits::largest_allowed_mib;
pub use lists::{Request, mentions};
pub use raw::{Decision, EnclosingJob, Host, HostAmounts, PerGpu, RawRequest, Size, Stage, Update};
pub use share::{Cards, Scope, Share};

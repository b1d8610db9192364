//! What a user asks for, and what becomes of it.

mod binding;
mod decide;
mod lists;

pub use decide::{Decision, EnclosingJob, FOR_WHOLE_GPUS, RawRequest, Stage, decide};
pub use lists::{Request, Scope, Share, mentions};

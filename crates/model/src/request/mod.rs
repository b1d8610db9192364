//! What a user asks for, and what becomes of it.

pub mod binding;
mod decide;
mod gpus;
mod lists;
mod raw;
mod share;
mod step;

pub use decide::decide;
pub use lists::{Request, mentions};
pub use raw::{Decision, EnclosingJob, FOR_WHOLE_GPUS, RawRequest, Scope, Size, Stage};
pub use share::{Cards, Share};

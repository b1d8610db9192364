//! A job from the inside: how a process finds its job when its environment does not say, and what a
//! container must be given so that the share holds there too, and what AMD's driver says of its cards.
//!
//! The guard links this, so it has no standard library. Root trusts only `kfd`, which reads sysfs. A
//! process that misleads the rest only loses its guard, which leaves it to the watchdog.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod apptainer;
mod files;
pub mod index;
pub mod job;
pub mod kfd;

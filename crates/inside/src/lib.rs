//! A job from the inside: how a process finds its job when its environment does not say, and what a
//! container must be given so that the share holds there too.
//!
//! The guard links this, so it has no standard library. Nothing here is trusted by root: a process
//! that misleads it only loses its guard, which leaves it to the watchdog.
#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod apptainer;
pub mod index;
pub mod job;

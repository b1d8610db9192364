//! Loads Slurm's own library, which is all the `unsafe` that this program has.
#![allow(unsafe_code)]

pub mod controller;
pub mod time;

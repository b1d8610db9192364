//! What people are told of cards and jobs, and what the watchdog concludes from the same figures.

pub mod gres_used;
pub mod occupancy;
pub mod snapshot;
pub mod totals;
pub mod usage;
pub mod verdict;
pub mod whole_gpus;

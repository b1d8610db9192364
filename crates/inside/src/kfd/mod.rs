//! The files of KFD, the part of AMD's kernel driver that ROCm computes through. The guard, slurmd and
//! the watchdog all read them here, so they agree on what a card is called and what a process holds.

mod card_name;
pub mod processes;
pub mod topology;

pub use card_name::CardName;

pub const ROOT: &str = "/sys/class/kfd/kfd";
/// The variable by which ROCm's runtime chooses among the cards that it can open.
pub const VISIBLE_DEVICES: &str = "ROCR_VISIBLE_DEVICES";

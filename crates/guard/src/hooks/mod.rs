//! The hooks: functions with the driver's names, which programs reach in place of the driver's own.
//! Each file has those of one kind of memory. This crate's unwrapped.txt and unwrapped-hsa.txt give
//! the reason for each function that has no hook.

mod arrays;
mod captures;
mod code;
mod contexts;
pub mod export;
mod graphs;
mod hsa_memory;
mod hsa_runtime;
mod hsa_sizes;
mod imports;
mod linear;
mod mem_pools;
mod overhead;
mod physical;
mod sizes;
mod start;

pub fn find_hook(is_wanted: export::Wanted) -> Option<export::Hook> {
    arrays::find_hook(is_wanted)
        .or_else(|| captures::find_hook(is_wanted))
        .or_else(|| code::find_hook(is_wanted))
        .or_else(|| contexts::find_hook(is_wanted))
        .or_else(|| graphs::find_hook(is_wanted))
        .or_else(|| hsa_memory::find_hook(is_wanted))
        .or_else(|| hsa_runtime::find_hook(is_wanted))
        .or_else(|| hsa_sizes::find_hook(is_wanted))
        .or_else(|| imports::find_hook(is_wanted))
        .or_else(|| linear::find_hook(is_wanted))
        .or_else(|| mem_pools::find_hook(is_wanted))
        .or_else(|| physical::find_hook(is_wanted))
        .or_else(|| sizes::find_hook(is_wanted))
        .or_else(|| start::find_hook(is_wanted))
}

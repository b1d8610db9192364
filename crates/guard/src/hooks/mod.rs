//! The hooks: functions with the driver's names, which programs reach in place of the driver's own.
//! Each file has those of one kind of memory. This crate's unwrapped.txt gives the reason for each
//! function that has no hook.

mod arrays;
mod captures;
mod code;
mod contexts;
pub mod export;
mod graphs;
mod imports;
mod linear;
mod mem_pools;
mod overhead;
mod physical;
mod sizes;
mod start;

pub fn all() -> impl Iterator<Item = &'static export::Hook> {
    [
        arrays::HOOKS,
        captures::HOOKS,
        code::HOOKS,
        contexts::HOOKS,
        graphs::HOOKS,
        imports::HOOKS,
        linear::HOOKS,
        mem_pools::HOOKS,
        physical::HOOKS,
        sizes::HOOKS,
        start::HOOKS,
    ]
    .into_iter()
    .flatten()
}

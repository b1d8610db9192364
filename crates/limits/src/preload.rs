//! Limits by preloading the guard. It comes first in `LD_PRELOAD`, and the user's own libraries stay.

use gpu_mem_inside::job::{LD_PRELOAD, TERMS};
use gpu_mem_ledger::terms::Terms;

use crate::limiter::{Environment, Limiter};

pub const GUARD_FILE: &str = "libgpu_mem_guard.so";

pub struct Preload {
    /// The guard's path.
    pub library: String,
}

/// The loader splits the variable at both characters.
fn libraries(list: &str) -> impl Iterator<Item = &str> {
    list.split([':', ' ']).filter(|path| !path.is_empty())
}

fn is_a_guard(library: &str) -> bool {
    library.rsplit('/').next() == Some(GUARD_FILE)
}

impl Limiter for Preload {
    fn hold(&self, terms: &Terms, environment: &mut dyn Environment) {
        environment.set(TERMS, &terms.to_string());
        let old = environment.get(LD_PRELOAD).unwrap_or_default();
        let mut new = vec![self.library.as_str()];
        new.extend(libraries(&old).filter(|&other| other != self.library && !is_a_guard(other)));
        environment.set(LD_PRELOAD, &new.join(":"));
    }

    fn lift(environment: &mut dyn Environment) {
        environment.unset(TERMS);
        let old = environment.get(LD_PRELOAD).unwrap_or_default();
        if !libraries(&old).any(is_a_guard) {
            return;
        }
        let others: Vec<_> = libraries(&old).filter(|other| !is_a_guard(other)).collect();
        if others.is_empty() {
            environment.unset(LD_PRELOAD);
        } else {
            environment.set(LD_PRELOAD, &others.join(":"));
        }
    }
}

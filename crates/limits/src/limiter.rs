//! What each way to limit must provide.

use gpu_mem_ledger::terms::Terms;

/// The variables that the limited processes will start with.
pub trait Environment {
    fn get(&self, name: &str) -> Option<String>;
    fn set(&mut self, name: &str, value: &str);
    fn unset(&mut self, name: &str);
}

pub trait Limiter {
    /// Holds the processes that start with `environment`, and their children, to the terms.
    fn hold(&self, terms: &Terms, environment: &mut dyn Environment);

    /// Takes out of `environment` what [`Self::hold`] has put there.
    fn lift(environment: &mut dyn Environment);
}

//! What a way to limit must provide, if it works through the processes' environment.

use gpu_mem_ledger::terms::Terms;

/// The variables that the limited processes will start with.
pub trait Environment {
    fn get(&self, name: &str) -> Option<String>;
    fn set(&mut self, name: &str, value: &str);
    fn unset(&mut self, name: &str);
}

/// Variables that are kept in a list, to be written out.
impl Environment for Vec<(String, String)> {
    fn get(&self, name: &str) -> Option<String> {
        Some(self.iter().find(|(own, _)| own == name)?.1.clone())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.unset(name);
        self.push((name.to_owned(), value.to_owned()));
    }

    fn unset(&mut self, name: &str) {
        self.retain(|(own, _)| own != name);
    }
}

pub trait Limiter {
    /// Holds the processes that start with `environment`, and their children, to the terms.
    fn hold(&self, terms: &Terms, environment: &mut dyn Environment);

    /// Takes out of `environment` what [`Self::hold`] has put there.
    fn lift(environment: &mut dyn Environment);
}

//! Compares slurm-headers/ with what a Slurm really declares. The C compiler turns our headers, and
//! a Slurm's source, into debug information, so one reader serves those and installed binaries.

mod compare;
mod debug_files;
mod declarations;
mod dwarf;
mod headers;
mod source;

use std::path::PathBuf;

pub use compare::Report;
pub use headers::{Compiler, Headers};
pub use source::SourceTree;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

impl Headers {
    /// Checks layouts, constants and signatures.
    pub fn check_source(&self, source: &SourceTree) -> Result<Report> {
        Ok(compare::compare(
            &self.declared,
            &source.declarations(self)?,
        ))
    }

    /// Checks layouts, enumerations and signatures: debug information seldom has macros. `None` if
    /// none of the files has any, or if they are for another processor.
    pub fn check_binaries(&self, files: &[PathBuf]) -> Result<Option<Report>> {
        let mut slurm = declarations::Declarations::default();
        let mut has_any = false;
        for file in files {
            let found =
                debug_files::find(file).map_err(|error| format!("{}: {error}", file.display()))?;
            if let Some(found) = found.filter(|found| found.architecture == self.architecture) {
                dwarf::read(&found, &|name| self.declared.concerns(name), &mut slurm).map_err(
                    |error| format!("the debug information of {}: {error}", file.display()),
                )?;
                has_any = true;
            }
        }
        Ok(has_any.then(|| compare::compare(&self.declared, &slurm)))
    }
}

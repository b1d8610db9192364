//! What a subcommand returns. `main` prints the error.

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

//! How every plugin is linked. Rust binds all symbols at load, which makes a missing one a failed
//! load and not a crash at the first call. It also drops unused code, which leaves each plugin only
//! the symbols that its own hosts have.

fn main() {
    // Threads and exit handlers of ours outlive Slurm's `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Every launch loads the plugins twice, and pays for each mapping and each further library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,noseparate-code");
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");

    println!("cargo::rerun-if-env-changed=LDFLAGS");
    for flag in std::env::var("LDFLAGS")
        .unwrap_or_default()
        .split_whitespace()
    {
        println!("cargo::rustc-cdylib-link-arg={flag}");
    }
}

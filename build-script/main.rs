//! Generates bindings from slurm-headers/ for the Slurm whose public headers are installed.

mod evidence;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use bindgen::callbacks::{IntKind, ParseCallbacks};

/// The releases at which src/slurm/ changes. From each on, a cfg such as `slurm_since_23_2_0` is set.
const RELEASES: &[[u8; 3]] = &[
    [23, 2, 0],
    [23, 2, 2],
    [23, 11, 0],
    [23, 11, 4],
    [23, 11, 5],
    [24, 5, 0],
    [24, 11, 0],
    [24, 11, 1],
    [26, 5, 0],
];

/// Sets those cfgs when bindgen meets Slurm's version.
#[derive(Debug)]
struct VersionCfgs;

impl ParseCallbacks for VersionCfgs {
    fn int_macro(&self, name: &str, value: i64) -> Option<IntKind> {
        if name == "SLURM_VERSION_NUMBER" {
            let [_, version @ ..] = (value as u32).to_be_bytes();
            for &release @ [major, minor, micro] in RELEASES {
                let cfg = format!("slurm_since_{major}_{minor}_{micro}");
                println!("cargo::rustc-check-cfg=cfg({cfg})");
                if version >= release {
                    println!("cargo::rustc-cfg={cfg}");
                }
            }
        }
        None
    }
}

fn fail(message: &str) -> ! {
    eprintln!("{message}");
    process::exit(1)
}

fn main() {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    println!("cargo::rerun-if-changed=slurm-headers");
    let include = env::var("SLURM_INCLUDE_DIR").unwrap_or_else(|_| "/usr/include".to_owned());
    let version_header = Path::new(&include).join("slurm/slurm_version.h");
    if !version_header.exists() {
        fail(&format!(
            "{} is missing. Install Slurm's headers (libslurm-dev or slurm-devel), \
             or set SLURM_INCLUDE_DIR to the folder that holds slurm/slurm.h.",
            version_header.display()
        ));
    }
    println!("cargo::rerun-if-changed={}", version_header.display());

    let checked_offsets = evidence::checked_offsets(include.as_ref())
        .unwrap_or_else(|error| fail(&error.to_string()));

    let bindings = bindgen::builder()
        .header("slurm-headers/all.h")
        .clang_arg(format!("-I{include}"))
        .allowlist_file(r"(.*/)?slurm-headers/.*")
        .allowlist_function(
            "slurm_(init|strerror|error|info|debug|list_.*|hostlist_.*|spank_log|spank_init|spank_exit|spank_task_exit|load_reservations)",
        )
        .allowlist_function("spank_(get_item|getenv|remote|option_register)")
        .allowlist_function("slurm_free_(node|job|partition|reservation)_info_msg")
        .allowlist_var("SLURM_(VERSION_NUMBER|BATCH_SCRIPT|EXTERN_CONT)|NO_VAL(16)?|JOB_STATE_BASE")
        .allowlist_var("MEM_PER_CPU|JOB_DEF_(CPU|MEM)_PER_GPU")
        .allowlist_type("job_states|slurm_err_t|job_defaults_t")
        .allowlist_item("ESLURM_.*")
        .parse_callbacks(Box::new(VersionCfgs))
        .prepend_enum_name(false)
        .layout_tests(false)
        .derive_debug(false)
        .derive_default(true)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .generate()
        .unwrap_or_else(|error| fail(&error.to_string()))
        .to_string();
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("bindings.rs"), bindings).expect("OUT_DIR is writable");

    let mut offsets = PathBuf::from("slurm-headers/offsets.c");
    if let Some(text) = checked_offsets {
        offsets = out.join("offsets.c");
        fs::write(&offsets, text).expect("OUT_DIR is writable");
    }
    cc::Build::new()
        .file(offsets)
        .file("slurm-headers/accessors.c")
        .includes([include.as_str(), "slurm-headers"])
        .compile("accessors");
}

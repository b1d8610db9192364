//! Generates bindings from slurm-headers/ for the Slurm whose public headers are installed.

use std::path::{Path, PathBuf};
use std::{env, fs, process};

/// What `src/slurm/version.rs` must know, as `(cfg, name that the bindings hold if so)`.
const CFGS: [(&str, &str); 6] = [
    ("slurm_prep_hooks", "gres_p_prep_build_env"),
    ("slurm_info_hooks", "gres_p_get_job_info"),
    ("slurm_frees_shared_cards", "job_record_t_job_state"),
    ("slurm_keeps_requeued_gres", "job_record_t_step_list"),
    ("slurm_forgets_cards", "ask_to_power_up"),
    ("slurm_uuid_flag", "GRES_CONF_UUID"),
];

fn fail(message: &str) -> ! {
    eprintln!("{message}");
    process::exit(1)
}

fn main() {
    println!("cargo::rerun-if-env-changed=SLURM_INCLUDE_DIR");
    println!("cargo::rerun-if-changed=slurm-headers");
    println!("cargo::rerun-if-changed=plugin-stub/accessors.c");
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

    println!("cargo::rerun-if-env-changed=SLURM_ABI_CHECKED");
    let checked = env::var_os("SLURM_ABI_CHECKED").map(|_| "-DSLURM_ABI_CHECKED");

    let bindings = bindgen::builder()
        .clang_args(checked)
        .header("slurm-headers/all.h")
        .clang_arg(format!("-I{include}"))
        .allowlist_file(r"(.*/)?slurm-headers/.*")
        .allowlist_function(
            "slurm_(init|strerror|error|info|debug|list_.*|hostlist_.*|spank_log|spank_task_exit)",
        )
        .allowlist_function("spank_get_item|spank_getenv")
        .allowlist_function("slurm_free_(node|job)_info_msg")
        .allowlist_var("SLURM_(VERSION_NUMBER|BATCH_SCRIPT|EXTERN_CONT)|NO_VAL(16)?|JOB_STATE_BASE")
        .allowlist_type("job_states|slurm_err_t")
        .allowlist_item("ESLURM_.*")
        .prepend_enum_name(false)
        .layout_tests(false)
        .derive_debug(false)
        .derive_default(true)
        .generate_comments(false)
        .formatter(bindgen::Formatter::None)
        .generate()
        .unwrap_or_else(|error| fail(&error.to_string()))
        .to_string();
    for (cfg, name) in CFGS {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        if bindings.contains(name) {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("bindings.rs"), bindings).expect("OUT_DIR is writable");

    cc::Build::new()
        .file("plugin-stub/accessors.c")
        .includes([include.as_str(), "slurm-headers"])
        .flags(checked)
        .compile("accessors");
}

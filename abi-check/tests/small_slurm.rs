//! The check, on a small stand-in for slurm-headers/ and for Slurm. `make test-matrix` runs it on Slurm's source.

use std::fs;
use std::path::Path;
use std::process::Command;

use abi_check::{Compiler, Headers, Report, SourceTree};
use tempfile::TempDir;

const OURS: [(&str, &str); 8] = [
    ("slurm/slurm.h", "#include <stdint.h>"),
    (
        "release.h",
        "#define PER_RELEASE(a, ...) a\n#define MICRO_IS_KNOWN 0",
    ),
    ("constants.h", "#define READ_LOCK 1\n#define LOCK_BYTES 8"),
    (
        "types.h",
        "typedef struct {\nint assoc;\nint qos;\n} lock_t;\ntypedef struct opaque_job job_t;",
    ),
    (
        "functions.h",
        "int slurm_count(job_t *job, uint32_t most);\nextern job_t *first;",
    ),
    ("hooks.h", "void gres_p_load(char *name);"),
    ("fields.h", "SIZE(job_t, 16)\nFIELD(job_t, name, char *, 8)"),
    (
        "all.h",
        "#include <slurm/slurm.h>\n#include \"release.h\"\n#include \"constants.h\"\n#include \"types.h\"\n\
         #include \"functions.h\"\n#include \"hooks.h\"",
    ),
];

const SLURM: &str = "
    typedef enum { NO_LOCK, READ_LOCK } level_t;
    typedef struct { int assoc; int qos; } lock_t;
    typedef struct job { unsigned id; char *name; } job_t;
    job_t *first; lock_t locks; level_t level;
    int count(const struct job *job, unsigned most) { return job->id < most; }
    void gres_p_load(char *name) { first->name = name; }";

/// Builds `source` as `slurm.so` with `script`, and checks that.
fn check(source: &str, script: &str) -> Option<Report> {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    fs::create_dir(folder.join("slurm")).unwrap();
    for (name, text) in OURS.into_iter().chain([("slurm.c", source)]) {
        fs::write(folder.join(name), format!("{text}\n")).unwrap();
    }
    let script = format!(
        "build() {{ cc -O2 -shared -fPIC -Wl,--build-id slurm.c -o slurm.so \"$@\"; }}; {script}"
    );
    assert!(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(folder)
            .status()
            .unwrap()
            .success()
    );
    let headers = Headers::read(Compiler(vec!["cc".into()]), folder, &[]).unwrap();
    assert!(!headers.is_listed);
    headers.check_binaries(&[folder.join("slurm.so")]).unwrap()
}

fn changed(old: &str, new: &str) -> Report {
    assert!(SLURM.contains(old));
    check(&SLURM.replace(old, new), "build -g").unwrap()
}

const SPLIT: &str = "objcopy --only-keep-debug --compress-debug-sections slurm.so slurm.debug
                     objcopy --strip-all --add-gnu-debuglink=slurm.debug slurm.so";

#[test]
fn debug_information_is_read_as_distributions_leave_it() {
    for script in [
        "build -g",
        "build -gdwarf-4",
        "build -ggdb3",
        "build -g -flto",
        &format!("build -g; {SPLIT}"),
    ] {
        let report = check(SLURM, script).unwrap();
        let faults = [report.differences, report.moves, report.unseen].concat();
        assert_eq!((faults, report.count), (vec![], 12), "{script}");
    }
}

#[test]
fn no_debug_information_and_that_of_another_build_prove_nothing() {
    assert!(check(SLURM, "build").is_none());
    let stale =
        format!("build -g; {SPLIT}; build -O0; objcopy --add-gnu-debuglink=slurm.debug slurm.so");
    assert!(check(SLURM, &stale).is_none());
    assert!(
        check(SLURM, "build -g1")
            .unwrap()
            .unseen
            .contains(&"job_t".to_owned())
    );
}

#[test]
fn a_member_that_has_moved_is_followed() {
    let report = changed("unsigned id;", "unsigned id; long added;");
    assert_eq!(report.differences, [""; 0]);
    assert_eq!(
        report.moves,
        [
            "job_t_name_offset is 16, not 8",
            "job_t_bytes is 24, not 16"
        ]
    );
    assert_eq!(
        (
            report.numbers["job_t_name_offset"],
            report.numbers["job_t_bytes"]
        ),
        (16, 24)
    );
}

#[test]
fn any_other_change_is_named() {
    for (old, new, difference) in [
        (
            "char *name; }",
            "void *name; }",
            "job_t.name is void*, not ",
        ),
        ("name", "title", "job_t has no name"),
        (
            "int assoc; int qos;",
            "int qos; int assoc;",
            "lock_t.assoc is at 4, not 0",
        ),
        ("int qos;", "int qos; int user;", "LOCK_BYTES is 12, not 8"),
        ("NO_LOCK,", "NO_LOCK, ANY_LOCK,", "READ_LOCK is 2, not 1"),
        (
            "unsigned most",
            "int most",
            "slurm_count is i32(job*, i32), not i32(job_t*, u32)",
        ),
        (
            "unsigned most",
            "unsigned most, int more",
            "slurm_count is i32(job*, u32, i32)",
        ),
        (
            "void gres_p_load",
            "void gres_p_end(void) {} void gres_p_load",
            "gres_p_end is a new hook",
        ),
    ] {
        let found = changed(old, new).differences;
        assert!(
            found.iter().any(|line| line.starts_with(difference)),
            "{difference}: {found:?}"
        );
    }
    assert_eq!(changed("int count", "int tally").unseen, ["slurm_count"]);
}

#[test]
fn a_source_is_a_folder_or_an_archive_and_anything_else_is_refused() {
    let folder = TempDir::new().unwrap();
    let script = "mkdir -p slurm-x/slurm; touch slurm-x/slurm/slurm_version.h.in
                  printf '  Major:\t26\n  Minor:\t05\n  Micro:\t6\n' >slurm-x/META; tar -czf slurm.tar.gz slurm-x";
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let open = |name: &str| {
        SourceTree::open(&folder.path().join(Path::new(name))).map(|source| source.version)
    };
    for name in ["slurm-x", "slurm.tar.gz"] {
        assert_eq!(open(name).unwrap(), "26.05.6");
    }
    assert!(
        open("slurm-x/slurm")
            .unwrap_err()
            .to_string()
            .contains("is not Slurm's source: META")
    );
    assert!(
        open("slurm-x/META")
            .unwrap_err()
            .to_string()
            .contains("cannot unpack")
    );
}

//! Each test changes a small, sound repository, and runs the check on it.

use std::fs;
use std::process::Command;

const INHERITS: &str = "[lints]\nworkspace = true\n";
const ROOT_MANIFEST: &str =
    "[lints]\nworkspace = true\n[workspace.lints.rust]\nunsafe_code = \"deny\"\n";

const SOUND: [(&str, &str); 12] = [
    ("Cargo.toml", ROOT_MANIFEST),
    ("src/lib.rs", "mod hook; #[allow(unsafe_code)] mod slurm;"),
    ("src/hook.rs", "pub fn run() { crate::slurm::job(); }"),
    ("src/slurm/mod.rs", "mod sys {} pub fn job() { sys::job() }"),
    ("plugin-stub/gres/Cargo.toml", INHERITS),
    ("plugin-stub/gres/src/lib.rs", ""),
    ("crates/guard/Cargo.toml", INHERITS),
    ("crates/guard/src/lib.rs", "#![allow(unsafe_code)]"),
    ("crates/model/Cargo.toml", INHERITS),
    ("crates/model/src/lib.rs", "mod a; mod b;"),
    (A, "pub struct A;"),
    (B, "pub fn b() { crate::a::A; }"),
];
const MODEL: &str = "crates/model/src/lib.rs";
const A: &str = "crates/model/src/a.rs";
const B: &str = "crates/model/src/b.rs";

/// What the check prints once these files are added to the sound repository, or replace its own.
fn check(changes: &[(&str, &str)]) -> String {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in SOUND.iter().chain(changes) {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_structure-check"))
        .current_dir(&root)
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stderr).unwrap();
    let expected_status = if printed.is_empty() { 0 } else { 1 };
    assert_eq!(output.status.code(), Some(expected_status), "{printed}");
    printed
}

#[track_caller]
fn passes(changes: &[(&str, &str)]) {
    assert_eq!(check(changes), "", "{changes:?}");
}

#[track_caller]
fn finds(changes: &[(&str, &str)], words: &str) {
    let printed = check(changes);
    assert!(
        printed.contains(words),
        "{changes:?}: expected {words:?} in {printed:?}"
    );
}

#[test]
fn the_sound_repository_passes() {
    passes(&[]);
}

#[test]
fn a_cycle_is_printed_once_with_the_line_of_each_step() {
    let printed = check(&[
        (MODEL, "mod a; mod b; mod c;"),
        (A, "pub struct A;\nuse crate::c::c;"),
        ("crates/model/src/c.rs", "\n\npub fn c() { super::b::b() }"),
    ]);
    assert_eq!(
        printed,
        "import cycle; move what these modules share into one below them:
  crates/model/src/a.rs:2: uses crate::c
  crates/model/src/c.rs:3: uses crate::b
  crates/model/src/b.rs:1: uses crate::a
"
    );
}

#[test]
fn every_way_to_name_another_module_closes_a_cycle() {
    for code in [
        "use crate::b::b;",
        "use crate::{b::{b as other}};",
        "use super::b::*;",
        "pub use crate::b::b;",
        "use crate::b; fn f() { b::b() }",
        "use crate::b::{self as other}; fn f() { other::b() }",
        "use crate::{b::{self}}; fn f() { b::b() }",
        "use super::*; fn f() { b::b() }",
        "fn f() { use crate::b::b; }",
        "fn f() { crate::b::b() }",
        "fn f() { 0..super::b::b() }",
        "fn f(_: Vec<crate::b::MadeByMacro>) {}",
        r#"fn f() { println!("{}", vec![crate::b::b()]) }"#,
        "hooks! { use crate::b::{b}; }",
        "macro_rules! m { () => { $crate::b::b() } }",
        "#[cfg(other_slurm)] fn f() { crate::b::b() }",
    ] {
        finds(&[(A, &format!("pub struct A; {code}"))], "import cycle");
    }
}

#[test]
fn what_only_looks_like_a_path_closes_no_cycle() {
    for code in [
        "/// See [`crate::b::b`].\nfn f() {}",
        r#"fn f() { "crate::b::b"; } // crate::b::b"#,
        "use other::b; fn f() { b::b() }",
        "use b::b;",
        "fn f(b: B) { b.b::<u8>() }",
        "#[cfg(test)] mod tests { use super::*; use crate::b::b; }",
    ] {
        passes(&[(A, &format!("pub struct A; {code}"))]);
    }
}

#[test]
fn a_cycle_is_followed_through_reexports() {
    let a_uses_b = (A, "pub struct A; use crate::b;  fn f() { b() }");
    for reexport in ["pub use b::b;", "use b::b;"] {
        let root = format!("mod a; mod b; {reexport}");
        finds(&[(MODEL, &root), a_uses_b], "a.rs:1: uses crate::b");
    }
    let (glob, b) = ("mod a; mod b; pub use b::*;", "pub struct B(crate::a::A);");
    finds(
        &[(MODEL, glob), (A, "pub struct A(crate::B);"), (B, b)],
        "a.rs:1: uses crate::b",
    );
    let exported = "#[macro_export] macro_rules! m { () => { $crate::a::A } }";
    finds(
        &[(A, "pub struct A; use crate::m;"), (B, exported)],
        "a.rs:1: uses crate::b",
    );
}

#[test]
fn a_parent_may_declare_and_reexport_a_child_that_uses_it_but_not_use_that_child() {
    let child = (A, "pub struct A(super::Shared); pub(in crate::a) fn f() {}");
    let parent = |code| format!("mod a; mod b; pub struct Shared; {code}");
    for code in [
        "",
        "pub use a::A;",
        "pub(crate) use self::a::*;",
        "fn f(a: u8) { a; }",
    ] {
        passes(&[(MODEL, &parent(code)), child]);
    }
    for code in [
        "use a::A;",
        "fn f(_: a::A) {}",
        "fn f() { assert!(self::a::f()) }",
        "pub use a::A; fn f(_: A) {}",
        "pub use a::*; fn f(_: A) {}",
    ] {
        finds(&[(MODEL, &parent(code)), child], "lib.rs:1: uses crate::a");
    }
}

#[test]
fn many_globs_that_lead_back_and_forth_are_no_cycle() {
    let child = |n| format!("pub use m{n}::*; mod m{n} {{ use super::*; fn f(_: Vec<u8>) {{}} }}");
    let children: String = (0..20).map(child).collect();
    passes(&[(A, &format!("pub struct A; {children}"))]);
}

#[test]
fn modules_are_found_wherever_cargo_and_rustc_look() {
    let cycle = "mod x { struct X(super::y::Y); } mod y { struct Y(super::x::X); }";
    let lib_path = format!("[lib]\npath = \"gres.rs\"\n{INHERITS}");
    for (declaration, file) in [
        ((A, "mod inner;"), "crates/model/src/a/inner.rs"),
        ((A, "mod inner;"), "crates/model/src/a/inner/mod.rs"),
        (
            (A, "#[path = \"c.rs\"] mod inner;"),
            "crates/model/src/c.rs",
        ),
        ((A, ""), "crates/model/src/main.rs"),
        ((A, ""), "crates/model/src/bin/tool.rs"),
        ((A, ""), "crates/model/src/bin/tool/main.rs"),
        (
            ("plugin-stub/gres/Cargo.toml", &lib_path),
            "plugin-stub/gres/gres.rs",
        ),
    ] {
        finds(&[declaration, (file, cycle)], &format!("{file}:1: uses"));
    }
    finds(&[(A, "mod missing;")], "a/missing.rs: No such file");
}

#[test]
fn the_slurm_layer_imports_nothing_above_it() {
    let above = ("src/hook.rs", "pub fn run() {}");
    for code in ["use crate::hook::run;", "m! { super::hook::run() }"] {
        finds(
            &[above, ("src/slurm/mod.rs", code)],
            "src/slurm/mod.rs:1: src/slurm/ may import nothing above it, and this is from src/hook.rs",
        );
    }
    passes(&[above, ("src/slurm/mod.rs", "use gpu_mem_model::Error;")]);
}

#[test]
fn only_the_slurm_layer_names_sys() {
    for (file, code) in [
        ("src/hook.rs", "use crate::slurm::{job, sys};"),
        ("src/hook.rs", "use crate::slurm::sys as raw;"),
        ("src/hook.rs", "hooks! { fn f(job: *mut sys::job_t) {} }"),
        ("plugin-stub/gres/src/lib.rs", "use plugins::slurm::sys::X;"),
    ] {
        finds(
            &[(file, code)],
            &format!("{file}:1: only src/slurm/ may use sys"),
        );
    }
    passes(&[
        ("src/hook.rs", "fn f(sys: u8) {}"),
        (A, "use nix::sys::signal;"),
    ]);
}

#[test]
fn unsafe_code_is_allowed_only_in_the_listed_places() {
    for (file, code) in [
        (A, "#![allow(unsafe_code)]"),
        (A, "#[allow(dead_code, unsafe_code)] fn f() {}"),
        (A, "fn f() { #[expect(unsafe_code)] g(); }"),
        (A, "#![cfg_attr(unix, warn(unsafe_code))]"),
        (A, "m! { #[allow(unsafe_code)] fn f() {} }"),
        (A, "mod slurm { #![allow(unsafe_code)] }"),
        (MODEL, "#[allow(unsafe_code)] mod a; mod b;"),
        ("src/lib.rs", "#![allow(unsafe_code)] mod slurm;"),
        ("plugin-stub/gres/src/lib.rs", "#![allow(unsafe_code)]"),
        ("build.rs", "#![allow(unsafe_code)]"),
    ] {
        finds(
            &[(file, code)],
            &format!("{file}:1: unsafe code may be allowed only in"),
        );
    }
    passes(&[(A, "#![forbid(unsafe_code)]")]);
}

#[test]
fn a_listed_file_does_not_cover_its_neighbours() {
    let with = |declarations| {
        [
            ("crates/vendor/Cargo.toml", INHERITS),
            ("crates/vendor/src/lib.rs", declarations),
            ("crates/vendor/src/nvidia/raw.rs", "#![allow(unsafe_code)]"),
        ]
    };
    passes(&with("mod nvidia { #[allow(unsafe_code)] mod raw; }"));
    finds(
        &with("#[allow(unsafe_code)] mod nvidia { mod raw; }"),
        "crates/vendor/src/lib.rs:1: unsafe code",
    );
}

#[test]
fn every_package_is_under_the_workspaces_lint() {
    for manifest in ["crates/model/Cargo.toml", "plugin-stub/gres/Cargo.toml"] {
        for text in ["", "[lints.rust]\nunsafe_code = \"allow\""] {
            finds(
                &[(manifest, text)],
                &format!("{manifest}: write workspace = true"),
            );
        }
    }
    for text in [INHERITS, &ROOT_MANIFEST.replace("deny", "warn")] {
        finds(&[("Cargo.toml", text)], "write unsafe_code = \"deny\"");
    }
}

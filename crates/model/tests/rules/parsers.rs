//! The parsers of config files and of Slurm's output. `PROPTEST_CASES=1000000` fuzzes them harder.

use std::path::Path;

use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::gres::{entries, entry_text};
use gpu_mem_model::syntax;
use gpu_mem_model::{Result, hostlist};
use proptest::prelude::*;

use crate::{refused, seeded};

fn parse_settings(text: &str) -> Result<GpuMemConf> {
    GpuMemConf::parse(Path::new("gpu_mem.conf"), text)
}

#[test]
fn lines_are_joined_and_stripped_as_slurm_does() {
    let text = "# banner é\r\n\r\nA=1 \\ # more\n  B=x\\#y\\\\\nC=2 \\";
    assert_eq!(
        syntax::logical_lines(text).collect::<Vec<_>>(),
        [
            (3..=4, "A=1   B=x#y\\".to_owned()),
            (5..=5, "C=2 ".to_owned())
        ]
    );
    assert_eq!(
        syntax::pairs(" a = \"b c\"\td+=e=f "),
        Ok(vec![("a", "b c"), ("d", "e=f")])
    );
    refused(
        syntax::pairs("Name=gpu File"),
        "\"File\" is not of the form",
    );
    refused(syntax::pairs("\u{feff}Name=gpu"), "byte order mark");
    assert_eq!(
        [
            syntax::included_file("INCLUDE\t a.conf "),
            syntax::included_file("Includes=1")
        ],
        [Some("a.conf"), None]
    );
}

#[test]
fn ranges() {
    assert_eq!(
        hostlist::expand("n[08-10,3],r[1-2]x[0-0],solo").unwrap(),
        ["n08", "n09", "n10", "n3", "r1x0", "r2x0", "solo"]
    );
    for bad in ["n[2-1]", "n[1", "n1]", "n[]", "n[a]"] {
        refused(hostlist::expand(bad), "is not a range");
    }
    for huge in ["n[0-18446744073709551615]", "a[0-999]b[0-999]"] {
        refused(hostlist::expand(huge), "more than 65536 names");
    }
    refused(
        hostlist::expand(&"n[1]".repeat(300)),
        "longer than 512 bytes",
    );
}

#[test]
fn settings() {
    let conf = parse_settings("\u{feff}GRACE = 10s tolerance=0.5g\r\nGuard=Off # why\n").unwrap();
    assert_eq!(
        (conf.grace.as_secs(), conf.tolerance_mib, conf.guard),
        (10, 512, false)
    );
    for (text, line, words) in [
        ("\nGrace=-1", 2, "0 to 3600"),
        ("GuardPath=lib.so", 1, "absolute"),
        ("Guard=maybe", 1, "yes or no"),
    ] {
        refused(parse_settings(text), &format!("gpu_mem.conf:{line}: "));
        refused(parse_settings(text), words);
    }
}

#[test]
fn a_value_that_looks_like_part_of_a_message_stays_in_the_cause() {
    let error = parse_settings("Guard=\"yes; no\"").unwrap_err();
    assert_eq!(
        [error.cause, error.fix],
        [
            "Guard must be yes or no, not \"yes; no\"",
            "write it as in Guard=yes"
        ]
    );
}

const CONFIG: &str = r#"(Name|Grace|Tolerance|include|[=" #\\\r\n\t,0-9+-]|\PC){0,30}"#;
const RANGES: &str = r"([\[\],-]|[0-9]{1,3}|[0-9]{19,21}|n|\PC){0,12}";
const GRES: &str =
    r"(gpu|gpu_mem|no_consume|IDX:|\(null\)|[:,()/-]|[0-9]{1,3}|[0-9]{19,20}|[KG]|\PC){0,16}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_config_text_is_read_or_refused_at_one_of_its_lines(text in CONFIG) {
        if let Err(error) = parse_settings(&text) {
            let line = error.place.and_then(|place| place.line).unwrap_or(0) as usize;
            prop_assert!((1..=text.lines().count()).contains(&line));
        }
    }

    #[test]
    fn pairs_survive_any_spacing(pairs in prop::collection::vec(("[A-Za-z]{1,5}", "[a-z0-9/,:=-]{1,8}"), 1..5), gap in "[ \t]{0,2}") {
        let line: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}{gap}={gap}{value}")).collect();
        let lines: Vec<_> = syntax::logical_lines(&(line.join(" \\\r\n") + " # note")).collect();
        let expected: Vec<_> = pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        prop_assert_eq!(syntax::pairs(&lines[0].1), Ok(expected));
    }

    #[test]
    fn a_range_is_counted_as_it_expands(text in RANGES) {
        prop_assert_eq!(hostlist::count(&text), hostlist::expand(&text).map(|names| names.len()));
    }

    /// Each of the spellings that a user, slurm.conf and the controller's replies have.
    #[test]
    fn gres_entries_are_read_back_as_they_were_written(
        written in prop::collection::vec(
            ("(gres[:/])?", "gpu|gpu_mem|nic", prop::option::of("a100|1g\\.5gb"), 0..u64::MAX, "|S:0,2|IDX:0-1,3|600/1000,0/1000"),
            0..5,
        )
    ) {
        let text = |(prefix, name, gres_type, count, detail): &(String, String, Option<String>, u64, String)| {
            let detail = if detail.is_empty() { String::new() } else { format!("({detail})") };
            format!("{prefix}{}{detail}", entry_text(name, gres_type.as_deref(), *count))
        };
        let list = written.iter().map(text).collect::<Vec<_>>().join(",");
        let read: Vec<_> = entries(&list).map(|entry| (entry.name, entry.gres_type(), entry.count(), entry.detail)).collect();
        let expected: Vec<_> = (written.iter())
            .map(|(_, name, gres_type, count, detail)| (name.as_str(), gres_type.as_deref(), *count, detail.as_str()))
            .collect();
        prop_assert_eq!(read, expected);
    }

    #[test]
    fn any_text_is_split_into_entries_that_each_read_the_same_alone(list in GRES) {
        for entry in entries(&list).filter(|entry| !entry.text.contains(',')) {
            prop_assert_eq!(entries(entry.text).collect::<Vec<_>>(), [entry]);
        }
    }
}

//! The parsers of config files and of Slurm's output. `PROPTEST_CASES=1000000` fuzzes them harder.

use gpu_mem_model::config::gpu_mem_conf::GpuMemConf;
use gpu_mem_model::report::snapshot::{Job, Node, Phase, Snapshot};
use gpu_mem_model::{
    config::slurm_conf, config::syntax, hostlist, placement::node_gres, preload, report::occupancy,
};
use proptest::prelude::*;

use crate::{refused, seeded};

#[test]
fn lines_are_joined_and_stripped_as_slurm_does() {
    let text = "# banner é\r\n\r\nA=1 \\ # more\n  B=x\\#y\\\\\nC=2 \\";
    assert_eq!(
        syntax::logical_lines(text),
        [(3, "A=1   B=x#y\\".to_owned()), (5, "C=2 ".to_owned())]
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
}

#[test]
fn settings() {
    let conf =
        GpuMemConf::parse("\u{feff}GRACE = 10s tolerance=0.5g\r\nGuard=Off # why\n").unwrap();
    assert_eq!(
        (conf.grace.as_secs(), conf.tolerance_mib, conf.guard),
        (10, 512, false)
    );
    for (text, line, words) in [
        ("\nGrace=-1", 2, "0 to 3600"),
        ("GuardPath=lib.so", 1, "absolute"),
        ("Guard=maybe", 1, "yes or no"),
    ] {
        let (found, refusal) = GpuMemConf::parse(text).unwrap_err();
        assert!(
            found == line && refusal.0.contains(words),
            "{text}: {refusal}"
        );
    }
}

#[test]
fn the_guard_comes_first_and_once() {
    let guard = "/new/libgpu_mem_guard.so";
    assert_eq!(
        preload::with_guard(Some("a.so /old/libgpu_mem_guard.so:b.so"), Some(guard)),
        Some(format!("{guard}:a.so:b.so"))
    );
    assert_eq!(preload::with_guard(Some("a.so b.so"), None), None);
}

const CONFIG: &str = r#"(Name|Grace|Tolerance|include|[=" #\\\r\n\t,0-9+-]|\PC){0,30}"#;
const RANGES: &str = r"([\[\],-]|[0-9]{1,3}|[0-9]{19,21}|n|\PC){0,12}";
const GRES: &str =
    r"(gpu|gpu_mem|no_consume|IDX:|\(null\)|[:,()/-]|[0-9]{1,3}|[0-9]{19,20}|[KG]|\PC){0,16}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_config_text_is_read_or_refused_at_one_of_its_lines(text in CONFIG) {
        if let Err((line, _)) = GpuMemConf::parse(&text) {
            prop_assert!((1..=text.lines().count()).contains(&line));
        }
    }

    #[test]
    fn pairs_survive_any_spacing(pairs in prop::collection::vec(("[A-Za-z]{1,5}", "[a-z0-9/,:=-]{1,8}"), 1..5), gap in "[ \t]{0,2}") {
        let line: Vec<_> = pairs.iter().map(|(key, value)| format!("{key}{gap}={gap}{value}")).collect();
        let lines = syntax::logical_lines(&(line.join(" \\\r\n") + " # note"));
        let expected: Vec<_> = pairs.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
        prop_assert_eq!(syntax::pairs(&lines[0].1), Ok(expected));
    }

    #[test]
    fn any_range_stays_within_the_limit(text in RANGES) {
        prop_assert!(hostlist::expand(&text).unwrap_or_default().len() <= hostlist::MOST_NAMES);
    }

    #[test]
    fn any_gres_text_gives_cards_with_no_more_free_than_they_have(gres in GRES, held in GRES, jobs_are_private: bool) {
        let gres = format!("gpu:2,gpu_mem:900,{gres}");
        let _ = (slurm_conf::node_faults(&gres), node_gres::card_bounds(&gres, node_gres::Unknown::AssumeEqual));
        let node = Node { name: "n".into(), gres, gres_used: held.clone(), ..Node::default() };
        let job = Job { phase: Phase::Holding, nodes: "n".into(), holdings: vec![held], ..Job::default() };
        let snapshot = Snapshot { nodes: vec![node], jobs: vec![job], jobs_are_private };
        for card in occupancy::of_cluster(&snapshot).into_iter().flat_map(|(_, cards)| cards) {
            prop_assert!(card.size_mib.is_none() || card.free_mib <= card.size_mib);
        }
    }
}

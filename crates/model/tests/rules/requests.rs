use gpu_mem_model::Result;
use gpu_mem_model::placement::node_gres::{Unknown, card_sizes};
use gpu_mem_model::placement::reach::{NodeFilter, NodeOptions};
use gpu_mem_model::request::{Request, Scope, Size};
use gpu_mem_model::retry::{self, Failure};
use gpu_mem_model::size::{LARGEST_CARD_MIB, parse_mib, parse_share_mib};
use proptest::prelude::*;

use crate::{refused, seeded};

fn rewritten(gres: &str) -> Result<Option<String>> {
    Ok(
        Request::parse(&[(Scope::Node, gres)], Size::default(), None)?
            .map(|request| request.as_share("gres/").remove(0)),
    )
}

#[test]
fn sizes() {
    for (text, mib) in [
        ("250", 250),
        ("8G", 8192),
        (" 8 gB\r", 8192),
        ("8GiB", 8192),
        ("1.5G", 1536),
        (".5g", 512),
        ("0.1G", 103),
        ("102401K", 101),
        ("1T", 1 << 20),
        ("4T", LARGEST_CARD_MIB),
        ("0250", 250),
    ] {
        assert_eq!(parse_share_mib(text), Ok(mib), "{text}");
    }
    for (text, words) in [
        ("", "not a size"),
        ("1.2.3G", "not a size"),
        ("+5G", "not a size"),
        ("-1", "negative"),
        ("1e3", "unknown unit"),
        ("8Gbit", "unknown unit"),
        ("4.001T", "larger than any GPU"),
        ("99", "did you mean 99G?"),
        ("1.5", "did you mean 1.5G?"),
        ("99M", "100M or more"),
        ("0", "100M or more"),
    ] {
        refused(parse_share_mib(text), words);
    }
}

#[test]
fn lists_become_what_slurm_schedules() {
    for (typed, expected) in [
        ("gres:gpu:1,gres:gpu_mem:250", "gres/gpu_mem:250"),
        ("gres/gpu:a100:1,gres/gpu_mem:8G", "gres/gpu_mem:a100:8192"),
        (
            "gres/gpu:1g.5gb,gres/gpu_mem:1g.5gb:4G",
            "gres/gpu_mem:1g.5gb:4096",
        ),
        (
            "gpu:a100:2,gpu_mem:1G",
            "gres/gpu_mem:a100:01024,gres/gpu_mem:a100:2048",
        ),
        ("gres:gres/gpu_mem=8G,gres:gpu:0,gres:", "gres/gpu_mem:8192"),
        (
            "gres/nic:mlx:2,gres/gpumem:3,gres/gpu_mem:1G",
            "gres/nic:mlx:2,gres/gpumem:3,gres/gpu_mem:1024",
        ),
    ] {
        assert_eq!(rewritten(typed).unwrap().unwrap(), expected);
    }
    for untouched in [
        "",
        "none",
        "gres/gpu:2",
        "gres/gpu:oops:-1",
        "gres/gpu_memory:1",
        "gres/gpu:gpu_mem:1",
    ] {
        assert_eq!(rewritten(untouched), Ok(None));
    }
}

#[test]
fn lists_that_are_refused() {
    for (typed, words) in [
        ("gpu_mem:a100", "has no size"),
        ("gpu_mem:", "has no size"),
        ("gpu_mem:a100:", "has no size"),
        ("gpu_mem::8G", "not of the form"),
        ("gpu_mem:a:b:8G", "not of the form"),
        ("gpu:-1,gpu_mem:8G", "not of the form gpu"),
        ("gpu:1,gpu:1,gpu_mem:8G", "gpu is given more than once"),
        ("gpu:1025,gpu_mem:8G", "no node can have"),
        ("gpu_mem:4G,gpu_mem:8G", "gpu_mem is given more than once"),
        (
            "gpu_mem:0400,gpu_mem:900",
            "gpu_mem is given more than once",
        ),
        ("gpu_mem:400,gpu_mem:800", "gpu_mem is given more than once"),
        (
            "gpu:2,gpu_mem:0400,gpu_mem:800",
            "gpu_mem is given more than once",
        ),
        ("gpu:t4:1,gpu_mem:a100:8G", "name one type"),
        ("gpu_mem:8G(IDX:0)", "in brackets"),
        ("shard:1,gpu_mem:8G", "ask for one of them"),
    ] {
        refused(rewritten(typed), words);
    }
    refused(
        rewritten(&format!("gpu_mem:{}", "1".repeat(1 << 20))),
        "longer than 1024",
    );
    refused(
        Request::parse(&[(Scope::Job, "gpu_mem:8G")], Size::default(), None),
        "--gres=gpu_mem:8192",
    );
}

#[test]
fn whole_gpus_take_the_place_of_a_share() {
    let request = Request::parse(
        &[
            (Scope::Node, "nic:1"),
            (Scope::Task, "cpu=2,gres/gpu_mem:t4:1G"),
        ],
        Size::default(),
        None,
    );
    assert_eq!(
        request.unwrap().unwrap().as_whole_gpus("gres/", "2"),
        ["nic:1,gres/gpu:t4:2", "cpu=2"]
    );
}

#[test]
fn bounds_from_the_config_are_never_too_low() {
    let bounds = |gres, unknown| -> Vec<_> {
        card_sizes(gres, unknown)
            .iter()
            .map(|card| (card.gpu_type, card.mib))
            .collect()
    };
    assert_eq!(
        bounds("gpu:2,gpu_mem:2K", Unknown::AssumeTotal),
        [(None, 2048)]
    );
    assert_eq!(
        bounds("gpu:2(S:0,2),gpu_mem:2K(S:0,2)", Unknown::AssumeEqual),
        [(None, 1024)]
    );
    assert_eq!(
        bounds("gpu:t4:2,gpu_mem:1001", Unknown::AssumeTotal),
        [(Some("t4"), 501)]
    );
    assert_eq!(
        bounds(
            "gpu:a:1,gpu:b:2,gpu_mem:a:500,gpu_mem:b:600",
            Unknown::AssumeTotal
        ),
        [(Some("a"), 500), (Some("b"), 300)]
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_unit_agrees(gib in 1..=4096u64, spelling in "[gG]([iI]?[bB])?") {
        prop_assert_eq!(parse_mib(&format!("{gib}{spelling}")), Ok(gib * 1024));
        prop_assert_eq!(parse_mib(&format!("{}k", gib << 20)), Ok(gib * 1024));
    }

    /// The controller reads again what the client has rewritten.
    #[test]
    fn rewriting_twice_changes_nothing(
        gres in "((gres[:/])?(gpu|nic)(:(a100|[0-3]))?,){0,2}(gres[:/])?gpu_mem[:=](a100:)?[0-9]{1,4}[MG]?"
    ) {
        if let Ok(Some(once)) = rewritten(&gres) {
            prop_assert_eq!(rewritten(&once), Ok(Some(once.clone())));
        }
    }

    #[test]
    fn any_text_gives_an_answer_that_is_safe_to_print(text in "(gpu_mem|gpu|[:,=0-9G.]|\\PC|[\\x00-\\x1f]){0,12}") {
        if let Err(refusal) = rewritten(&format!("gpu_mem:{text}")) {
            prop_assert!(!refusal.to_string().contains(char::is_control), "{refusal:?}");
        }
    }
}

#[test]
fn a_constraint_admits_the_nodes_that_slurm_would() {
    for (constraint, features, is_admitted) in [
        ("a", "b,a", true),
        ("a", "ab", false),
        ("a&b", "a", false),
        ("a,b", "a,b", true),
        ("a|b", "b", true),
        ("[a|b]", "c", false),
        ("a|b&c", "a", false),
        ("a|(b&c)", "a", true),
        ("(a|b)&(c|d)", "b,d", true),
        ("(a|b)&(c|d)", "a,b", false),
        ("[a*1&b*2]", "", true),
    ] {
        let options = NodeOptions {
            constraint: Some(constraint.to_owned()),
            ..NodeOptions::default()
        };
        let filter = NodeFilter::new(&options, (None, None));
        assert_eq!(
            filter.admits("n1", features),
            is_admitted,
            "{constraint} on {features}"
        );
    }
}

#[test]
fn a_retry_at_least_doubles_and_the_last_has_all_that_it_may() {
    let next = |needed, retries: u64, allowed| {
        let comment = retry::with_answer(&retry::with_retries("the site's  own", retries), allowed);
        assert!(comment.starts_with("the site's  own "));
        Failure::new(1000, needed, 8000, &comment).next_share_mib()
    };
    assert_eq!(next(1001, 0, 9000), Ok(2000));
    assert_eq!(next(3000, 1, 9000), Ok(3300));
    assert_eq!(next(7900, 0, 9000), Ok(8000));
    assert_eq!(next(1001, 0, 1500), Ok(1500));
    assert_eq!(next(1001, 2, 9000), Ok(8000));
    for (outcome, words) in [
        (next(1001, 3, 9000), "tried again 3 times"),
        (next(8001, 0, 9000), "--gpu-mem-retry allows only 8000"),
        (next(1600, 0, 1500), "your limits allow only 1500"),
    ] {
        assert!(outcome.unwrap_err().contains(words), "{words}");
    }
}

//! The text of the terms. `gpu-mem-state` tests the stored samples of version 1.

use gpu_mem_ledger::terms::{CardTerms, Terms, Unreadable};

const TWO_CARDS: &str = "version:2,step:5,card:GPU-a,job_mib:4096,step_mib:1024,ledger:/run/n:1/ledger,\
                         card:GPU-b,job_mib:2048,step_mib:0,ledger:";

#[test]
fn version_2_has_named_fields_and_an_amount_for_each_card() {
    let card = |uuid: &str, job_mib, step_mib, ledger: Option<&str>| CardTerms {
        uuid: Some(uuid.to_owned()),
        job_mib,
        step_mib,
        ledger: ledger.map(String::from),
    };
    let terms = Terms {
        step: 5,
        cards: vec![
            card("GPU-a", 4096, 1024, Some("/run/n:1/ledger")),
            card("GPU-b", 2048, 0, None),
        ],
    };
    assert_eq!(terms.to_string(), TWO_CARDS);
    assert_eq!(TWO_CARDS.parse(), Ok(terms));
}

#[test]
fn a_later_version_is_too_new_whatever_follows() {
    for text in [
        "version:3",
        "version:3,anything",
        &TWO_CARDS.replace("version:2", "version:3"),
    ] {
        assert_eq!(text.parse::<Terms>(), Err(Unreadable::TooNew(3)), "{text}");
    }
}

#[test]
fn anything_else_is_damaged() {
    for (good, bad) in [
        ("version:2", "version:1"),
        ("version:2", "version:two"),
        ("step:5,", ""),
        ("job_mib:4096", "job_mib:-1"),
        ("job_mib:4096,step_mib:1024", "step_mib:1024,job_mib:4096"),
        ("step_mib:0,ledger:", "step_mib:0"),
        ("step_mib:0,ledger:", "step_mib:0,ledger:,more:1"),
        // It could not be told from the other card.
        ("card:GPU-b", "card:"),
    ] {
        let text = TWO_CARDS.replace(good, bad);
        assert_eq!(text.parse::<Terms>(), Err(Unreadable::Damaged), "{text}");
    }
}

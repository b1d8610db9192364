//! What a job is told to ask for next time.

use gpu_mem_model::report::usage::{Figures, Notice};
use gpu_mem_model::size::{LARGEST_CARD_MIB, parse_share_mib};
use proptest::prelude::*;

use crate::seeded;

fn figures(peak: u64, needed: u64) -> Figures {
    Figures { peak, needed }
}

fn line_in_8g(figures: Figures) -> String {
    Notice {
        figures,
        share_mib: 8192,
        ..Notice::default()
    }
    .line()
}

#[test]
fn a_refusal_raises_the_advice_past_the_request_and_the_context() {
    assert!(line_in_8g(figures(2300, 0)).ends_with("--gres=gpu_mem:2600M would do"));
    assert!(line_in_8g(figures(2300, 11300)).ends_with("ask for --gres=gpu_mem:13G or more"));
    assert!(line_in_8g(figures(8500, 0)).ends_with("ask for --gres=gpu_mem:10G or more"));
    assert!(
        line_in_8g(figures(2300, LARGEST_CARD_MIB))
            .ends_with("a request larger than any GPU was refused")
    );
}

#[test]
fn with_nothing_measured_there_is_no_figure() {
    assert_eq!(figures(0, 0).suggestion(Some(8192)), None);
    assert_eq!(
        line_in_8g(figures(0, 0)),
        "no GPU memory use was measured in the 8192 MiB requested"
    );
    assert_eq!(figures(0, 0).add_to_comment("site"), "site");
}

#[test]
fn a_sites_admin_comment_keeps_its_text() {
    assert_eq!(figures(5, 0).add_to_comment(""), "gpu_mem_peak=5");
    assert_eq!(
        figures(70, 0).add_to_comment("x gpu_mem_peak=5,y"),
        "x gpu_mem_peak=70,y"
    );
    let twice = figures(7, 90).add_to_comment(&figures(50, 0).add_to_comment("{\"a\": 1}"));
    assert_eq!(twice, "{\"a\": 1} gpu_mem_peak=50 gpu_mem_needed=90");
    assert_eq!(Figures::in_comment(&twice), figures(50, 90));
    assert_eq!(Figures::in_comment("gpu_mem_peak=2000"), figures(2000, 0));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_suggestion_is_a_request_that_is_enough_and_fits_the_card_if_any_does(
        peak in 1..100_000u64, needed in 0..100_000u64, card in 100..100_000u64
    ) {
        let suggestion = figures(peak, needed).suggestion(Some(card)).unwrap();
        let mib = parse_share_mib(suggestion.strip_prefix("gpu_mem:").unwrap()).unwrap();
        prop_assert!(mib >= peak.max(needed));
        prop_assert_eq!(mib <= card, peak.max(needed) <= card);
    }
}

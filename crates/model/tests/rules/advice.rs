//! What a job is told to ask for next time.

use gpu_mem_model::report::usage::{CardUse, Ending, Figures, Notice};
use gpu_mem_model::report::whole_gpus;
use gpu_mem_model::size::{LARGEST_CARD_MIB, parse_share_mib};
use gpu_mem_model::version::SlurmVersion;
use proptest::prelude::*;

use crate::seeded;

fn figures(peak: u64, needed: u64) -> Figures {
    Figures { peak, needed }
}

fn in_8g(figures: Figures) -> CardUse {
    CardUse {
        share_mib: 8192,
        figures,
    }
}

fn lines(cards: &[CardUse], one_of_several: Option<&str>) -> Vec<String> {
    let notice = Notice {
        cards,
        one_of_several,
        ..Notice::default()
    };
    notice.lines()
}

fn line_in_8g(figures: Figures) -> String {
    lines(&[in_8g(figures)], None).join("\n")
}

#[test]
fn each_card_has_a_line_and_the_one_that_needed_most_has_the_advice() {
    assert_eq!(
        lines(&[figures(3000, 0), figures(1000, 0)].map(in_8g), None),
        [
            "peak GPU memory use on card 0 was 3000 MiB of the 8192 MiB requested; gpu_mem:3300M would do",
            "peak GPU memory use on card 1 was 1000 MiB of the 8192 MiB requested",
        ]
    );
    assert_eq!(
        lines(&[figures(0, 0), figures(100, 9000)].map(in_8g), Some("n2")),
        [
            "no GPU memory use was measured on card 0 of n2 in the 8192 MiB requested",
            "peak GPU memory use on card 1 of n2 was 100 MiB of the 8192 MiB requested; a request that would \
             have made it 9000 MiB was refused; ask for gpu_mem:10G or more",
        ]
    );
}

#[test]
fn a_refusal_on_one_card_is_not_advised_away_by_room_on_another() {
    let refused = CardUse {
        share_mib: 1024,
        figures: figures(900, 1500),
    };
    let lines = lines(&[refused, in_8g(figures(3000, 0))], None);
    assert!(lines[0].ends_with("1500 MiB was refused"), "{lines:?}");
    assert!(
        lines[1].ends_with("ask for gpu_mem:3300M or more"),
        "{lines:?}"
    );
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
fn a_whole_gpu_job_is_advised_only_a_share_that_is_smaller_and_can_be_had() {
    let advice = |peaks: &[u64], one_of_several, slurm| {
        let cards: Vec<_> = peaks.iter().map(|&peak| in_8g(figures(peak, 0))).collect();
        let lines = whole_gpus::lines(&cards, one_of_several, SlurmVersion(slurm, 11, 0));
        let (_, advice) = lines.last()?.split_once("; a share of --gres=")?;
        Some(advice.trim_end_matches(" would do").to_owned())
    };
    assert_eq!(advice(&[6500], None, 22).unwrap(), "gpu_mem:7G");
    assert_eq!(advice(&[3000, 0], None, 23).unwrap(), "gpu:2,gpu_mem:3300M");
    assert_eq!(advice(&[3000, 0], None, 22), None);
    assert_eq!(advice(&[6600], None, 23), None);
    assert_eq!(advice(&[0], None, 23), None);
    assert_eq!(advice(&[1000], Some("n2"), 23), None);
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
    let cards = [figures(7, 90), figures(50, 0)];
    assert_eq!(Figures::highest(cards.into_iter()), figures(50, 90));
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

#[test]
fn the_last_ending_replaces_an_earlier_one_and_nothing_else_in_a_comment() {
    let first = Ending::Processes.add_to_comment("it uses 900 MiB", "site [a]");
    let with_peak = Figures {
        peak: 900,
        needed: 0,
    }
    .add_to_comment(&first);
    let last = Ending::Job.add_to_comment("it uses 950 MiB", &with_peak);
    assert_eq!(
        last,
        "site [a] gpu_mem_ended=[job: it uses 950 MiB] gpu_mem_peak=900"
    );
    assert_eq!(Figures::in_comment(&last).peak, 900);
}

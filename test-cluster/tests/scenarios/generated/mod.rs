//! Seeded setups, sound and faulty. `sgpumem check` passes exactly those on which the node comes up
//! and every job gets a card of its own, and the edits that it prints turn the others into such.
//!
//! `GENERATED_SETUPS=2000` tries that many, all of them on real daemons.

mod generator;
mod machine;

use std::collections::{BTreeMap, BTreeSet};
use std::env;

use test_cluster::driver::cards_named;
use test_cluster::{Cluster, Hosts, ROOT, slurm_lacks_hwloc};

use crate::check::{check, try_to_start};
use generator::{Generated, generate};

const SETUPS: u64 = 160;
const ON_DAEMONS_EVERY: u64 = 3;
/// The setups are spread over this many tests, which run side by side.
const PARTS: u64 = 4;

/// Carries out the lines `FILE:LINE: replace with: TEXT`, `FILE:LINE: remove` and `FILE: add: TEXT`.
/// Returns whether there were any.
fn apply_edits(cluster: &Cluster, printed: &str) -> bool {
    let Some((_, edits)) = printed.split_once("by their present line numbers:\n") else {
        return false;
    };
    let mut files = BTreeMap::new();
    for edit in edits.lines() {
        let (place, action) = edit.trim().split_once(": ").unwrap();
        let (file, span) = place.split_once(':').unwrap_or((place, ""));
        let read = || {
            cluster
                .admin(&format!("sed 's/^/>/' {file}"))
                .ok()
                .lines()
                .map(|line| line[1..].to_owned())
                .collect()
        };
        let lines: &mut Vec<String> = files.entry(file).or_insert_with(read);
        if let Some(text) = action.strip_prefix("add: ") {
            lines.push(text.to_owned());
            continue;
        }
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let [first, last] = [first, last].map(|number| number.parse::<usize>().unwrap() - 1);
        lines[first..=last].fill(String::new());
        if action != "remove" {
            lines[first] = action.strip_prefix("replace with: ").unwrap().to_owned();
        }
    }
    for (file, lines) in files {
        cluster
            .admin(&format!("cat >{file} <<'END'\n{}\nEND", lines.join("\n")))
            .ok();
    }
    true
}

/// Fills the node with one share and whole-GPU jobs, and says what went wrong, if anything did.
/// `allowed` are the cards that the files offer.
fn run_jobs(
    cluster: &Cluster,
    generated: &Generated,
    allowed: &BTreeSet<String>,
) -> Result<(), String> {
    let state = try_to_start(cluster);
    if state != "State=IDLE" {
        return Err(state);
    }
    let trial = cluster.user("sbatch --test-only --gres=gpu_mem:100 --wrap=true");
    if !trial.success {
        return Err(trial.stderr);
    }
    let offered = cluster
        .admin("sinfo -h -o %G | grep -oP '\\bgpu:([^:,]+:)?\\K\\d+(?=[,(]|$)'")
        .ok();
    let gpus: usize = offered
        .lines()
        .map(|count| count.parse::<usize>().unwrap())
        .sum();
    let mut cards = Vec::new();
    for turn in 0..gpus {
        let gres = if turn == generated.turn_of_share % gpus {
            "gpu_mem:100"
        } else {
            "gpu:1"
        };
        cards.push(if generated.has_driver {
            let job = cluster.submit_script(&format!("--gres={gres}"), "gpu-client uuids");
            cards_named(&job.runs().output())
        } else {
            cluster.submit(&format!("--gres={gres}")).card()
        });
    }
    if BTreeSet::from_iter(&cards).len() < gpus || !cards.iter().all(|card| allowed.contains(card))
    {
        return Err(format!(
            "the jobs are on {cards:?}, and the files offer {allowed:?}"
        ));
    }
    Ok(())
}

fn config(cluster: &Cluster) -> String {
    let script = format!(
        "cd {ROOT}; grep -E '^(NodeName|GresTypes|JobSubmit|PluginDir)' slurm.conf; cat gres.conf driver/gpus.json"
    );
    cluster.admin(&script).stdout
}

/// Returns whether `check` passed it as it was.
fn try_setup(seed: u64, on_daemons: bool) -> bool {
    // The last of these lines tells which setup a failure is from.
    println!("setup {seed}");
    let generated = generate(seed);
    let cluster = generated.setup.clone().prepare();
    let checked = check(&cluster);
    let story = format!("setup {seed}:\n{}\n{}", config(&cluster), checked.stdout);
    assert!(
        checked.success || checked.stderr.ends_with("fault(s) found"),
        "{story}\n{}",
        checked.stderr
    );
    assert!(
        checked.success || !generated.is_plain,
        "a plain setup was refused: {story}"
    );

    let mut allowed = &generated.listed_cards;
    if !checked.success {
        if on_daemons {
            let unmended = generated.setup.clone().prepare();
            let outcome = run_jobs(&unmended, &generated, allowed);
            assert!(
                outcome.is_err(),
                "check found a fault, and the node works: {story}"
            );
            unmended.forget_daemons();
        }
        if !apply_edits(&cluster, &checked.stdout) {
            // With no driver, only a person knows how much memory each type of card has.
            assert!(
                !generated.has_driver && generated.has_several_types,
                "no edits: {story}"
            );
            return false;
        }
        let again = check(&cluster);
        assert!(
            again.success,
            "{story}\nafter its edits:\n{}\n{}",
            config(&cluster),
            again.stdout
        );
        allowed = &generated.all_cards;
    }
    if on_daemons {
        let outcome = run_jobs(&cluster, &generated, allowed);
        assert_eq!(outcome, Ok(()), "{story}\nas it ran:\n{}", config(&cluster));
        // This compares the pools that `check` works out with those that slurmd has loaded.
        cluster.start_watchdog("n1");
        let running = check(&cluster);
        assert!(
            running.success,
            "{story}\nwith the daemons up:\n{}",
            running.stdout
        );
    }
    checked.success
}

fn try_part(part: u64) {
    if slurm_lacks_hwloc() {
        return;
    }
    let (setups, every) = match env::var("GENERATED_SETUPS") {
        Ok(count) => (count.parse().unwrap(), 1),
        Err(_) => (SETUPS, ON_DAEMONS_EVERY),
    };
    let seeds = (part..setups).step_by(PARTS as usize);
    let passed: Vec<_> = seeds
        .map(|seed| try_setup(seed, seed % every == 0))
        .collect();
    let sound = passed.iter().filter(|&&passed| passed).count();
    println!("{sound} of {} setups were sound", passed.len());
    assert!(
        (passed.len() / 5..passed.len() * 4 / 5).contains(&sound),
        "the generator is lopsided"
    );
}

#[test]
fn first_quarter() {
    try_part(0);
}

#[test]
fn second_quarter() {
    try_part(1);
}

#[test]
fn third_quarter() {
    try_part(2);
}

#[test]
fn fourth_quarter() {
    try_part(3);
}

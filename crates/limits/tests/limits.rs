//! What a step is held to, and what that does to its environment.

use std::collections::BTreeMap;

use gpu_mem_limits::terms::{self, StepShare, Terms};
use gpu_mem_limits::{Environment, Limiter, configured, lift_inherited};
use gpu_mem_model::gpu_mem_conf::GpuMemConf;
use gpu_mem_state::grant::{CardShare, Grant, distinct_cards};
use gpu_mem_state::records::NodeFolder;

const GUARD: &str = "/new/libgpu_mem_guard.so";
const TERMS: &str = "version:2,step:0,card:,job_mib:100,step_mib:100,ledger:";

#[derive(Debug, PartialEq)]
struct Variables(BTreeMap<String, String>);

impl Environment for Variables {
    fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).cloned()
    }

    fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.to_owned(), value.to_owned());
    }

    fn unset(&mut self, name: &str) {
        self.0.remove(name);
    }
}

fn variables(pairs: &[(&str, &str)]) -> Variables {
    let owned = |&(name, value): &(&str, &str)| (name.to_owned(), value.to_owned());
    Variables(pairs.iter().map(owned).collect())
}

fn site(guard: bool) -> GpuMemConf {
    GpuMemConf {
        guard,
        guard_path: Some(GUARD.to_owned()),
        ..GpuMemConf::default()
    }
}

#[test]
fn the_guard_comes_first_and_once() {
    let mut environment = variables(&[("LD_PRELOAD", "a.so /old/libgpu_mem_guard.so:b.so")]);
    let limiter = configured(&site(true)).unwrap();
    limiter.hold(&TERMS.parse().unwrap(), &mut environment);
    let libraries = format!("{GUARD}:a.so:b.so");
    assert_eq!(
        environment,
        variables(&[("LD_PRELOAD", &libraries), ("SLURM_GPU_MEM_GUARD", TERMS)])
    );
    assert!(configured(&site(false)).is_none());
}

#[test]
fn lifting_leaves_only_the_users_own_libraries() {
    for (before, after) in [
        (GUARD, &[][..]),
        ("a.so /old/libgpu_mem_guard.so", &[("LD_PRELOAD", "a.so")]),
        ("a.so b.so", &[("LD_PRELOAD", "a.so b.so")]),
    ] {
        let mut environment = variables(&[("LD_PRELOAD", before), ("SLURM_GPU_MEM_GUARD", TERMS)]);
        lift_inherited(&mut environment);
        assert_eq!(environment, variables(after));
    }
}

/// For a job with 4,000 MiB of each card.
fn terms_of_step(job_cards: &[Option<&str>], mib: u64, uuids: &[&str]) -> Terms {
    let share = |uuid: &Option<&str>| CardShare {
        uuid: uuid.map(String::from),
        mib: 4000,
    };
    let grant = Grant {
        cards: distinct_cards(job_cards.iter().map(share).collect()),
        ..Grant::default()
    };
    let step = StepShare {
        number: 3,
        mib,
        uuids: uuids.to_vec(),
    };
    terms::for_step(&grant, &NodeFolder::new("n1").job(7), &step)
}

#[test]
fn a_step_has_its_part_of_each_card_that_it_holds_and_nothing_of_the_others() {
    assert_eq!(
        terms_of_step(&[Some("A"), Some("B"), Some("C")], 2000, &["A", "C"]).to_string(),
        "version:2,step:3,\
         card:A,job_mib:4000,step_mib:1000,ledger:/run/slurm-gpu-mem/n1/7/ledger,\
         card:B,job_mib:4000,step_mib:0,ledger:/run/slurm-gpu-mem/n1/7/ledger.1,\
         card:C,job_mib:4000,step_mib:1000,ledger:/run/slurm-gpu-mem/n1/7/ledger.2"
    );
}

#[test]
fn cards_that_nvml_has_not_named_have_one_limit_together() {
    assert_eq!(
        terms_of_step(&[None, Some("B")], 2000, &["B"]).to_string(),
        "version:2,step:3,card:,job_mib:8000,step_mib:2000,ledger:/run/slurm-gpu-mem/n1/7/ledger"
    );
}

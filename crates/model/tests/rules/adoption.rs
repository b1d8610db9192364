//! What `sgpumem config` proposes, and what `check` reads in Lua filters.

use gpu_mem_model::Result;
use gpu_mem_model::config::adopt::{Cards, Proposal, Wishes, propose};
use gpu_mem_model::config::lua::{cli_filter_runs_too_late, job_submit_misses_shares};
use gpu_mem_model::config::slurm_conf::SlurmConf;

use crate::mending::edit_text;
use crate::node::{FakeHost, SETTINGS, card, files};
use crate::refused;

fn for_n1(host: &FakeHost, slurm_conf: &str, gres_conf: &str, cards: Cards) -> Result<Proposal> {
    let wishes = Wishes {
        cards,
        reserve: None,
    };
    let new_line = || "NodeName=n1 CPUs=4".to_owned();
    propose(&files(slurm_conf, gres_conf), "n1", new_line, &wishes, host)
}

fn edits(proposal: &Proposal) -> Vec<String> {
    assert_eq!(proposal.faults, []);
    let edits = proposal.slurm_conf.iter().chain(&proposal.gres_conf);
    edits.map(edit_text).collect()
}

fn with_gres(gres: &str) -> String {
    format!("{SETTINGS}\nNodeName=n1 Gres={gres}")
}

fn sizes(sizes: &[(&str, u64)]) -> Cards {
    let size = |&(name, mib): &(&str, u64)| ((!name.is_empty()).then(|| name.to_owned()), mib);
    Cards::OfSizes(sizes.iter().map(size).collect())
}

fn two_types() -> FakeHost {
    FakeHost::with([
        card(0, "nvidia_a100", 4000),
        card(1, "tesla_t4", 1000),
        card(2, "nvidia_a100", 4000),
    ])
}

#[test]
fn a_sites_types_lists_and_other_gres_stay() {
    let slurm_conf = "grestypes = nic,gpu  # ours\nJobSubmitPlugins=lua,require_timelimit\nCliFilterPlugins=lua\n\
                      NodeName=DEFAULT Gres=nic:2,gpu:Big:2,gpu:small:1\nnodename=n[1-8] \\\n Weight=5\nNodeName=cpu Gres=nic:1";
    let gres_conf =
        "Name=gpu Type=big File=/dev/nvidia[0,2]\nName=gpu Type=small File=/dev/nvidia1";
    let proposal = for_n1(&two_types(), slurm_conf, gres_conf, Cards::Listed).unwrap();
    assert_eq!(
        edits(&proposal),
        [
            "slurm.conf:1 GresTypes=nic,gpu,gpu_mem",
            "slurm.conf:2 JobSubmitPlugins=lua,require_timelimit,gpu_mem",
            "slurm.conf:3 CliFilterPlugins=lua,gpu_mem",
            "slurm.conf:5 nodename=n[1-8] Weight=5 Gres=nic:2,gpu:Big:2,gpu:small:1,gpu_mem:Big:8000,gpu_mem:small:1000",
        ]
    );
    assert!(proposal.notes[0].contains("for n[1-8]"));
}

#[test]
fn only_the_listed_cards_count_however_they_are_listed() {
    for (gres, gres_conf, added) in [
        ("gpu:2", "Name=gpu File=/dev/nvidia[0-1]", "gpu_mem:5000"),
        (
            "gpu:1",
            "Name=gpu Type=t4 File=/dev/nvidia1",
            "gpu_mem:1000",
        ),
        ("gpu:3", "AutoDetect=nvml", "gpu_mem:9000"),
        (
            "gpu:t4:1,gpu:a100:2",
            "AutoDetect=nvml",
            "gpu_mem:t4:1000,gpu_mem:a100:8000",
        ),
        ("gpu:a100:2", "AutoDetect=nvidia", "gpu_mem:a100:8000"),
        (
            "gpu:a100:1,gpu:a100:1",
            "Name=gpu Type=a100 File=/dev/nvidia[0,2]",
            "gpu_mem:a100:8000",
        ),
    ] {
        let proposal = for_n1(&two_types(), &with_gres(gres), gres_conf, Cards::Listed).unwrap();
        assert_eq!(
            edits(&proposal),
            [format!("slurm.conf:2 NodeName=n1 Gres={gres},{added}")]
        );
    }
}

#[test]
fn with_no_driver_each_type_needs_its_size() {
    let propose = |cards| {
        let gres_conf = "Name=gpu Type=a File=/dev/nvidia[0-1]\nName=gpu Type=b File=/dev/nvidia2";
        for_n1(
            &FakeHost::without_driver(),
            &with_gres("gpu:a:2,gpu:b:1"),
            gres_conf,
            cards,
        )
    };
    refused(propose(Cards::Listed), "--size a=SIZE --size b=SIZE");
    refused(propose(sizes(&[("", 1000)])), "needs its own size");
    refused(
        propose(sizes(&[("a", 1000), ("c", 500)])),
        "no GPU of type \"c\"",
    );
    refused(propose(Cards::Anew), "no NVIDIA or AMD GPU");
    assert!(
        edits(&propose(sizes(&[("b", 500), ("A", 1000)])).unwrap())[0]
            .ends_with("gpu_mem:a:2000,gpu_mem:b:500")
    );
}

#[test]
fn a_sound_count_stays_and_a_wrong_one_is_replaced() {
    let propose = |count| {
        let gres_conf = format!("Name=gpu File=/dev/nvidia0\nName=gpu_mem Count={count}");
        let slurm_conf = with_gres(&format!("gpu:1,gpu_mem:{count}"));
        edits(&for_n1(&two_types(), &slurm_conf, &gres_conf, Cards::Listed).unwrap())
    };
    assert_eq!(propose(3500), [""; 0]);
    assert_eq!(
        propose(4),
        [
            "slurm.conf:2 NodeName=n1 Gres=gpu:1,gpu_mem:4000",
            "gres.conf:2 -"
        ]
    );
}

#[test]
fn cards_are_described_anew_only_when_asked() {
    let host = FakeHost::with([card(0, "nvidia_a100", 4000)]);
    let (slurm_conf, gres_conf) = (
        with_gres("gpu:a100:2"),
        "Name=gpu Type=a100 File=/dev/nvidia[0-1]",
    );
    refused(
        for_n1(&host, &slurm_conf, gres_conf, Cards::Listed),
        "--anew",
    );
    let proposal = for_n1(&host, &slurm_conf, gres_conf, Cards::Anew).unwrap();
    assert!(edits(&proposal)[0].ends_with("Gres=gpu:a100:1,gpu_mem:a100:4000"));
    assert!(proposal.notes[0].contains("Drain n1"));
    let with_another = format!("{slurm_conf}\nNodeName=n2 Gres=gpu:a100:2");
    refused(
        for_n1(&host, &with_another, gres_conf, Cards::Anew),
        "gres.conf:1: this line gives GPUs to n1 and to other nodes",
    );
}

#[test]
fn a_site_with_no_files_gets_every_line() {
    let proposal = for_n1(
        &FakeHost::with([card(0, "l4", 1000)]),
        "",
        "",
        Cards::Listed,
    )
    .unwrap();
    assert_eq!(
        edits(&proposal),
        [
            "slurm.conf SelectType=select/cons_tres",
            "slurm.conf GresTypes=gpu,gpu_mem",
            "slurm.conf JobSubmitPlugins=gpu_mem",
            "slurm.conf CliFilterPlugins=gpu_mem",
            "slurm.conf NodeName=n1 CPUs=4 Gres=gpu:l4:1,gpu_mem:l4:1000",
            "gres.conf NodeName=n1 Name=gpu Type=l4 File=/dev/nvidia0",
            "gres.conf NodeName=n1 Name=gpu_mem Type=l4 Count=1000",
        ]
    );
    assert_eq!(proposal.notes, [""; 0]);
}

#[test]
fn changes_that_cost_jobs_say_so() {
    let slurm_conf = "SelectType=select/linear GresTypes=gpu,shard\nNodeName=n1 Gres=gpu:1,shard:4\nNodeName=n2 Gres=gpu:1,shard:4";
    let gres_conf = "Name=gpu File=/dev/nvidia0\nNodeName=n1 Name=shard Count=4\nNodeName=n2 Name=shard Count=4";
    let proposal = for_n1(&two_types(), slurm_conf, gres_conf, Cards::Listed).unwrap();
    let edits = edits(&proposal);
    assert_eq!(edits[1], "slurm.conf:2 NodeName=n1 Gres=gpu:1,gpu_mem:4000");
    assert_eq!(edits[4..], ["gres.conf:2 -"]);
    assert!(proposal.notes[0].contains("loses all running and waiting jobs"));
    assert!(proposal.notes[1].contains("place of shard. Drain n1"));
}

#[test]
fn a_line_that_cannot_be_read_is_not_passed_over() {
    let slurm_conf = with_gres("gpu:a100:1 oops");
    refused(
        for_n1(&two_types(), &slurm_conf, "", Cards::Listed),
        "slurm.conf:2",
    );
}

#[test]
fn lua_filters_are_judged_by_their_code() {
    let listing = |plugins: &str| SlurmConf {
        job_submit_plugins: plugins.to_owned(),
        cli_filter_plugins: plugins.to_owned(),
        ..SlurmConf::default()
    };
    let rule = "if job.tres_per_node:find('gpu:') then";
    for (plugins, script, misses_shares) in [
        ("lua,gpu_mem", rule.to_owned(), true),
        (
            "gpu_mem,job_submit/lua",
            format!("{rule} -- not gpu_mem\n--[[\ngpu_mem ]]"),
            true,
        ),
        ("gpu_mem", rule.to_owned(), false),
        (
            "lua,gpu_mem",
            format!("{rule} log('--gres=gpu_mem:8G')"),
            false,
        ),
        ("lua,gpu_mem", "job.partition = 'gpu'".to_owned(), false),
    ] {
        let warning = job_submit_misses_shares(&listing(plugins), &script);
        assert_eq!(warning.is_some(), misses_shares, "{script}");
    }
    let fix = |plugins, script| Some(cli_filter_runs_too_late(&listing(plugins), script)?.fix);
    assert!(
        fix("gpu_mem,lua,syslog", "x = 'gpu_mem:1G'")
            .unwrap()
            .ends_with("=lua,syslog,gpu_mem")
    );
    assert_eq!(fix("lua,gpu_mem", "x = 'gpu_mem:1G'"), None);
    assert_eq!(fix("gpu_mem,lua", "x = 1 -- gpu_mem"), None);
}

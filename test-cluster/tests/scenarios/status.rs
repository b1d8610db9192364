//! `sgpumem status`, and `sgpumem check --job`.

use serde_json::{Value, json};
use test_cluster::{Cluster, Hosts, Setup, churn, eventually};

fn json_of(cluster: &Cluster, options: &str) -> Value {
    serde_json::from_str(
        &cluster
            .user(&format!("sgpumem status --json {options}"))
            .ok(),
    )
    .unwrap()
}

fn table(cluster: &Cluster, options: &str) -> String {
    cluster
        .user(&format!(
            "sgpumem status {options} | tail -n +2 | tr -s ' ' | grep ."
        ))
        .ok()
}

#[test]
fn each_card_is_whole_shared_or_free() {
    let cluster = Setup::equal(2, 2, 1000)
        .line("PartitionName=second Nodes=n2")
        .start();
    for options in [
        "-J a --gres=gpu_mem:600",
        "-J $'b\\e[2J\\nc' --gres=gpu_mem:150",
        "-J d --gres=gpu:1",
    ] {
        cluster.submit(&format!("-w n1 {options}")).runs();
    }
    let n1 = "n1 0 - shared 1000 750 250 [########..] 1 bin \"a\" 600, 2 bin \"b\\u{1b}[2J\\nc\" 150\n\
              n1 1 - whole 1000 1000 0 [##########] 3 bin \"d\"\n";
    let n2 = "n2 0 - free 1000 0 1000 [..........]\nn2 1 - free 1000 0 1000 [..........]\n";
    let largest = |text| format!("Largest request that could start now: gpu_mem:{text}");
    assert_eq!(
        table(&cluster, ""),
        format!("{n1}{n2}{}", largest("1000, on n2"))
    );
    for options in ["-n n1", "-w 'n[0-1]'", "--nodelist=n1"] {
        assert_eq!(
            table(&cluster, options),
            format!("{n1}{}", largest("250, on n1"))
        );
    }
    assert!(table(&cluster, "-p second").starts_with(n2));
    assert!(
        table(&cluster, "-u bin").starts_with(&format!("{n1}Largest"))
            && table(&cluster, "--me") == table(&cluster, "-u 2")
    );
    assert!(table(&cluster, "-u root").starts_with("Largest"));
    cluster
        .user("sgpumem status -p nowhere")
        .refused("no such node offers gpu_mem");

    cluster
        .admin("scontrol update node=n2 state=drain reason=repair")
        .ok();
    let report = json_of(&cluster, "");
    assert_eq!(
        report["largest_request_now"],
        json!({ "mib": 250, "node": "n1" })
    );
    assert_eq!(
        report["nodes"][0]["cards"][0]["jobs"][1],
        json!({ "job": 2, "uid": 2, "name": "b\x1b[2J\nc", "mib": 150 })
    );

    let watched = cluster.user("sgpumem status --watch 1 --json | head -n 2 | wc -l");
    assert_eq!(
        (watched.stdout.as_str(), watched.stderr.as_str()),
        ("2", "")
    );
    let on_terminal = |env| {
        cluster
            .user(&format!(
                "SHELL=/bin/sh {env} script -qc 'sgpumem status' /dev/null"
            ))
            .ok()
            .contains('\x1b')
    };
    assert_eq!([on_terminal(""), on_terminal("NO_COLOR=1")], [true, false]);
}

#[test]
fn the_table_is_laid_out_as_the_docs_show() {
    let cluster = Setup::equal(1, 2, 24576)
        .node("a-long-name", "Gres=gpu:a100_80gb:1,gpu_mem:81920")
        .gres_conf(
            "NodeName=n1 Name=gpu File=/dev/nvidia[0-1]\n\
             NodeName=a-long-name Name=gpu Type=a100_80gb File=/dev/nvidia2",
        )
        .start();
    for options in ["-J second --gres=gpu_mem:10G", "-J third --gres=gpu_mem:8G"] {
        cluster.submit(&format!("-w n1 {options}")).runs();
    }
    assert_eq!(
        cluster.user("sgpumem status -n n1").ok(),
        r#"NODE GPU TYPE STATE   SIZE_MIB ALLOC_MIB FREE_MIB USE          JOBS
n1     0 -    shared     24576     18432     6144 [########..] 1 bin "second" 10240, 2 bin "third" 8192
n1     1 -    free       24576         0    24576 [..........]

Largest request that could start now: gpu_mem:24576, on n1"#
    );
    cluster
        .admin("scontrol update node=a-long-name state=drain reason=repair")
        .ok();
    let drained = r#"NODE        GPU TYPE      STATE   SIZE_MIB ALLOC_MIB FREE_MIB USE          JOBS
a-long-name   0 a100_80gb free       81920         0    81920 [..........] (node is idle+drain)
n1            0 -         shared     24576     18432     6144 [########..] 1 bin "second" 10240, 2 bin "third" 8192
n1            1 -         free       24576         0    24576 [..........]

Largest request that could start now: gpu_mem:24576, on n1"#;
    assert_eq!(cluster.user("sgpumem status").ok(), drained);
    let in_colour = r"SHELL=/bin/sh script -qc 'sgpumem status' /dev/null";
    let colour_removed = format!(r"{in_colour} | sed 's/\x1b\[[0-9]*m//g; s/\r//'");
    assert_eq!(cluster.user(&colour_removed).ok(), drained);
}

#[test]
fn forty_shares_on_a_card_fit_the_terminal() {
    let cluster = Setup::equal(1, 1, 24576)
        .node("n1", "Sockets=1 CoresPerSocket=40 Gres=gpu:1,gpu_mem:24576")
        .start();
    cluster
        .user("sbatch --array=1-40 -J 训练-model --gres=gpu_mem:500 --wrap 'exec sleep 600'")
        .ok();
    cluster.wait_for("squeue -h -t running | wc -l | grep -x 40");
    for (width, has_bar) in [(200, true), (80, true), (60, false), (30, false)] {
        let on_terminal = format!(
            "SHELL=/bin/sh script -qc 'stty cols {width}; sgpumem status' /dev/null |
               sed 's/\\x1b\\[[0-9]*m//g; s/\\r//' | tee shown | LC_ALL=C.UTF-8 wc -L"
        );
        let widest: usize = cluster.user(&on_terminal).ok().parse().unwrap();
        let shown = cluster.user("cat shown").ok();
        assert!(widest <= width, "{width}:\n{shown}");
        assert_eq!(
            shown.matches("bin \"训练-model\" 500").count(),
            40,
            "{shown}"
        );
        assert_eq!(shown.contains("[#########.]"), has_bar, "{shown}");
    }
    let piped = cluster.user("sgpumem status | wc -l; COLUMNS=80 sgpumem status | wc -l");
    assert_eq!(piped.ok(), "4\n18");
    let jobs = &json_of(&cluster, "")["nodes"][0]["cards"][0]["jobs"];
    assert_eq!(jobs.as_array().unwrap().len(), 40);
}

#[test]
fn typed_cards_have_their_own_sizes() {
    let gres_conf = "Name=gpu Type=t4 File=/dev/nvidia0\nName=gpu Type=a100 File=/dev/nvidia[1-2]";
    let cluster = Setup::one_node(
        "gpu:t4:1,gpu:a100:2,gpu_mem:t4:500,gpu_mem:a100:4000",
        gres_conf,
    )
    .start();
    let rows = || {
        table(&cluster, "")
            .lines()
            .take(3)
            .map(|row| row.split(" [").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        rows(),
        [
            "n1 0 t4 free 500 0 500",
            "n1 1 a100 free 2000 0 2000",
            "n1 2 a100 free 2000 0 2000"
        ]
    );
    cluster.submit("--gres=gpu_mem:t4:200").runs();
    assert_eq!(
        rows(),
        [
            "n1 0 t4 shared 500 200 300",
            "n1 1 a100 free 2000 0 2000",
            "n1 2 a100 free 2000 0 2000"
        ]
    );
}

#[test]
fn private_jobs_stay_private_and_their_memory_still_counts() {
    let cluster = Setup::equal(2, 2, 1000).with("PrivateData=jobs").start();
    for gres in ["gpu_mem:600", "gpu:1"] {
        let id = cluster
            .admin(&format!(
                "sbatch --parsable -w n1 -J secret --gres={gres} --wrap='sleep 600'"
            ))
            .ok();
        cluster.wait_for(&format!("squeue -h -t running -j {id}"));
    }
    let seen = table(&cluster, "");
    assert!(seen.starts_with("n1 0 - shared 1000 600 400 [######....]\nn1 1 - whole 1000 1000 0 [##########]\nn2 0 - free"), "{seen}");
    assert!(
        seen.ends_with("now: gpu_mem:1000, on n2") && !seen.contains("secret"),
        "{seen}"
    );
    assert!(
        cluster
            .admin("sgpumem status")
            .ok()
            .contains("root \"secret\" 600")
    );
}

#[test]
fn a_private_share_that_is_suspended_does_not_show_as_free_memory() {
    let cluster = Setup::equal(1, 1, 1000).with("PrivateData=jobs").start();
    let id = cluster
        .admin("sbatch --parsable --gres=gpu_mem:600 --wrap='sleep 600'")
        .ok();
    cluster.wait_for(&format!("squeue -h -t running -j {id}"));
    cluster.admin(&format!("scontrol suspend {id}")).ok();
    cluster.wait_for("sinfo -h -t idle -o %N");
    assert_eq!(
        table(&cluster, ""),
        "n1 0 - shared 1000 600 400 [######....]\nLargest request that could start now: gpu_mem:400, on n1"
    );
    cluster.submit("--gres=gpu_mem:600").waits();
}

#[test]
fn status_agrees_with_the_jobs_own_records_during_churn() {
    // With no preemption, every job lives to record its start.
    let cluster = Setup::equal(2, 4, 1000)
        .line("PartitionName=urgent Nodes=ALL")
        .start();
    // On a busy machine, few jobs outlast a whole call of `sgpumem status`.
    let (mut seed, mut compared) = (1, 0);
    eventually("more than ten jobs have been seen running", || {
        seed += 1;
        churn::submit(&cluster, seed, 40, 1000);
        compared += compare_status_until_queue_is_empty(&cluster);
        (compared > 10).then_some(())
    });
}

/// Returns how often a job that ran all through a call was found in its report.
fn compare_status_until_queue_is_empty(cluster: &Cluster) -> usize {
    let sampling = "while [ -n \"$(squeue -h)\" ]; do echo $(date +%s%N) $(sgpumem status --json) $(date +%s%N); sleep 0.1; done";
    let samples = cluster.user(sampling).ok();
    let stays = churn::stays(cluster);
    let mut compared = 0;
    for sample in samples.lines() {
        let (before, rest) = sample.split_once(' ').unwrap();
        let (report, after) = rest.rsplit_once(' ').unwrap();
        let report: Value = serde_json::from_str(report).unwrap();
        let mut shown = Vec::new();
        for node in report["nodes"].as_array().unwrap() {
            for card in node["cards"].as_array().unwrap() {
                let jobs = card["jobs"].as_array().unwrap();
                assert_eq!(
                    card["allocated_mib"],
                    jobs.iter()
                        .map(|job| job["mib"].as_u64().unwrap_or(1000))
                        .sum::<u64>()
                );
                shown.extend(jobs.iter().map(|job| {
                    (
                        job["job"].to_string(),
                        node["name"].as_str().unwrap(),
                        card["index"].to_string(),
                        job["mib"].as_u64(),
                    )
                }));
            }
        }
        let recorded = |stay: &'_ churn::Stay| {
            (
                stay.job.clone(),
                stay.node.clone(),
                stay.card.clone(),
                stay.mib,
            )
        };
        let shown: Vec<_> = shown
            .into_iter()
            .map(|(job, node, card, mib)| (job, node.to_owned(), card, mib))
            .collect();
        assert!(
            shown
                .iter()
                .all(|holder| stays.iter().any(|stay| recorded(stay) == *holder)),
            "{sample}"
        );
        for stay in stays.iter().filter(|stay| {
            stay.from < before.parse().unwrap() && stay.until > after.parse().unwrap()
        }) {
            assert!(
                shown.contains(&recorded(stay)),
                "{stay:?} is not in {sample}"
            );
            compared += 1;
        }
    }
    compared
}

#[test]
fn check_says_why_a_job_waits() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let running = ["600", "700"].map(|mib| cluster.submit(&format!("--gres=gpu_mem:{mib}")));
    running[1].runs();
    let why = |options| {
        cluster
            .user(&format!(
                "sgpumem check --job {}",
                cluster.submit(options).waits().id
            ))
            .ok()
    };
    let full = why("--gres=gpu_mem:500");
    assert!(
        full.ends_with(
            "700 MiB is free in all, but the most on one GPU is 400 MiB, on n1, beside job 1."
        ),
        "{full}"
    );
    assert!(why("--gres=gpu:1").contains("2 of 2 hold shares"));
    assert!(
        why("--hold --gres=gpu_mem:100")
            .ends_with("n1 has enough free. Slurm's reason is JobHeldUser.")
    );
    assert!(
        cluster
            .user("sgpumem check --job 1")
            .ok()
            .contains("has its GPU")
    );
    cluster
        .admin("scontrol update node=n1 state=drain reason=repair")
        .ok();
    assert!(why("--gres=gpu_mem:100").contains("on a node that takes no jobs"));
}

/// From Slurm 23.11, once a share runs on the node, its unused cards show a position and no type.
#[test]
fn check_does_not_rule_out_a_card_whose_type_is_not_shown() {
    let gres_conf = "Name=gpu Type=t4 File=/dev/nvidia0\nName=gpu Type=a100 File=/dev/nvidia[1-2]";
    let gres = "gpu:t4:1,gpu:a100:2,gpu_mem:t4:500,gpu_mem:a100:4000";
    let cluster = Setup::one_node(gres, gres_conf).start();
    cluster.submit("--gres=gpu_mem:a100:200").runs();
    let held = cluster.submit("--hold --gres=gpu_mem:t4:400");
    let why = cluster
        .user(&format!("sgpumem check --job {}", held.id))
        .ok();
    assert!(why.contains("n1 has enough free"), "{why}");
}

#[test]
fn includes_that_loop_are_named_before_slurms_library_crashes_on_them() {
    let cluster = Setup::equal(1, 1, 1000)
        .file("loop.conf", "Include loop.conf\n")
        .line("Include loop.conf")
        .prepare();
    for command in ["sgpumem status", "sgpumem check --job 1"] {
        cluster.user(command).refused("loop.conf includes itself");
    }
}

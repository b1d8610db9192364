//! What users and administrators are told of use against requests.

use std::time::Instant;

use serde_json::{Value, json};
use test_cluster::{Cluster, Hosts, Setup, skipped, slurm_is_at_least};

use crate::enforcement::{holding, setup, watched};

fn measuring() -> Setup {
    setup(1).site("MeasureWholeGpus=yes PeakInAdminComment=yes")
}

fn json_of(cluster: &Cluster, options: &str) -> Value {
    let printed = cluster.user(&format!("sgpumem usage --json {options}"));
    serde_json::from_str(&printed.ok()).unwrap()
}

#[test]
fn a_whole_gpu_job_is_measured_and_never_limited() {
    let cluster = watched(measuring());
    let small = cluster.submit_script("--gres=gpu:1", &holding("alloc:900"));
    let full = cluster.submit_script("--gres=gpu:1", &holding("alloc:8000"));
    assert_eq!(full.variable("LD_PRELOAD"), None);
    small.runs();
    let rows = "sgpumem usage | tail -n +2 | tr -s ' ' | sort | paste -s";
    let expected = "1 n1 whole:8192 1000 1000 gpu_mem:1100M\t2 n1 whole:8192 8100 8100 -";
    cluster.wait_for(&format!(
        "setpriv --reuid=bin {rows} | grep -Fx '{expected}'"
    ));
    // From a host that is not the node, it looks through a step.
    let elsewhere = "unshare -m sh -c 'mount -t tmpfs none /run/slurm-gpu-mem; setpriv --reuid=bin --regid=bin --clear-groups sgpumem usage 1'";
    assert!(
        cluster
            .admin(elsewhere)
            .ok()
            .ends_with("1000  gpu_mem:1100M")
    );

    small.finish();
    full.finish();
    let advice =
        "was 1000 MiB of the whole GPU's 8192 MiB; a share of --gres=gpu_mem:1100M would do";
    assert!(small.output().ends_with(advice), "{}", small.output());
    assert!(
        full.output()
            .ends_with("was 8100 MiB of the whole GPU's 8192 MiB")
    );
    let card = json!({ "node": null, "card": null, "request_mib": 8192, "now_mib": null, "peak_mib": 1000, "needed_mib": null });
    assert_eq!(
        json_of(&cluster, "1")["jobs"],
        json!([{ "job": 1, "kind": "whole", "is_running": false, "suggested_mib": 1100, "cards": [card] }])
    );

    let both = cluster.submit_script("--gres=gpu:2", &holding("alloc:1900"));
    cluster.wait_for(&format!(
        "sgpumem usage {} | grep 'n1:0 .* 2000 '",
        both.runs().id
    ));
    both.finish();
    let advice = match slurm_is_at_least("23.11") {
        true => "; a share of --gres=gpu:2,gpu_mem:2200M would do",
        false => "",
    };
    let last =
        format!("no GPU memory use was measured on card 1 in the whole GPU's 8192 MiB{advice}");
    assert!(both.output().ends_with(&last), "{}", both.output());
    cluster.wait_for("ls /run/slurm-gpu-mem/n1 | grep -c measured | grep -x 0");
}

#[test]
fn running_jobs_are_added_up_by_user_and_account() {
    let cluster = watched(measuring());
    for (options, script) in [
        ("-A lab --gres=gpu_mem:4G", holding("alloc:900")),
        ("-A lab --gres=gpu_mem:2G", String::new()),
        (r"-A $'x\e[2J\ny' --gres=gpu_mem:1G", String::new()),
        ("-A lab --gres=gpu:1", holding("alloc:1900")),
    ] {
        cluster.submit_script(options, &script).runs();
    }
    cluster.submit("-A waits --gres=gpu:1").waits();
    cluster.wait_for("sgpumem usage --by user | grep '2 of 3 shares, and 0 of 1'");
    assert_eq!(
        cluster.user("sgpumem usage --by user,account").ok(),
        r#"USER ACCOUNT         KIND  JOBS UNMEASURED REQUESTED MEASURED PEAK USED SPARE
bin  lab             whole    1          0       8.0      8.0  2.0  24%   5.9
bin  lab             share    2          1       6.0      4.0  1.0  24%   2.9
bin  "x\u{1b}[2j\ny" share    1          1       1.0      0.0    ?    ?     ?

Amounts are GiB. PEAK, USED and SPARE cover only the MEASURED part.
Smaller shares would free 2.9 of the 4.0 GiB of measured shares.
Shares would free 0.7 of the 1.0 GPUs of measured whole-GPU jobs.
Not measured: 2 of 3 shares, and 0 of 1 whole-GPU jobs (0.0 GPUs).
A peak needs PeakInAdminComment=yes, and for whole GPUs MeasureWholeGpus=yes.
A job that has just begun, or has not used its GPU, has none."#
    );
    let by_account = json_of(&cluster, "--by account");
    assert_eq!(by_account["groups"][2]["account"], "x\x1b[2j\ny");
    assert_eq!(by_account["shares"]["peak"], 1000.0 / 1024.0);
    let card = json!({ "node": "n1", "card": null, "request_mib": 4096, "now_mib": 1000, "peak_mib": 1000, "needed_mib": null });
    assert_eq!(json_of(&cluster, "1")["jobs"][0]["cards"], json!([card]));
    for (period, words) in [
        ("--since now-1days", "leave out --since"),
        ("-S yesteryear", "\"yesteryear\" is not a time"),
        ("-S 2020-06-02 -E 2020-06-01", "the period is empty"),
    ] {
        cluster
            .user(&format!("sgpumem usage --by user {period}"))
            .refused(words);
    }
}

/// Adds copies of a job that ran from 10:00 to 12:00 on 1 June 2020.
fn copy_into_history(cluster: &Cluster, job: &str, count: u64) {
    let sql = format!(
        "set @start = unix_timestamp('2020-06-01 10:00');
         create table copies select * from test_job_table, seq_1_to_{count} where id_job = {job};
         update copies set job_db_inx = {job} * 1000000 + seq, id_job = {job} * 1000000 + seq,
           time_submit = @start - 7200, time_eligible = @start - 7200, time_start = @start, time_end = @start + 7200;
         alter table copies drop seq; insert into test_job_table select * from copies; drop table copies"
    );
    cluster
        .admin(&format!("mariadb -h 127.0.0.1 slurm_acct_db -e \"{sql}\""))
        .ok();
}

/// `HISTORY_JOBS=100000` times it on that many.
#[test]
fn the_jobs_of_a_period_are_added_up_from_accounting() {
    let cluster = measuring()
        .accounting()
        .with("AccountingStorageEnforce=")
        .prepare();
    if !cluster.can_have_database() {
        return skipped("it needs slurmdbd and MariaDB");
    }
    cluster.start_database();
    cluster.start_controller();
    cluster.start_nodes();
    cluster.start_watchdog("n1");
    let share = cluster.submit_script("-A lab --gres=gpu_mem:4G", "gpu-client alloc:924");
    let idle = cluster.submit(r"-A $'a|b\nc' --gres=gpu:1");
    share.finish();
    idle.finish();
    let whole = cluster.submit_script("-A lab --gres=gpu:1", &holding("alloc:3620"));
    let today = "sgpumem usage --by account --since now-1hours";
    cluster.wait_for(&format!("{today} | grep '0 of 1 shares, and 1 of 2 whole'"));
    cluster
        .admin(&format!("scontrol suspend {}", whole.id))
        .ok();
    cluster.wait_for("sacct -anX -o State | grep SUSPENDED");
    assert_eq!(
        json_of(&cluster, "--by user -S now-1hours")["whole_gpus"]["measured_jobs"],
        1
    );
    cluster.admin(&format!("scontrol resume {}", whole.id)).ok();
    whole.finish();
    cluster.wait_for("sacct -anX -s CD -S now-1hours -E now+1hours -o JobID | wc -l | grep -x 3");

    let count = std::env::var("HISTORY_JOBS").map_or(100, |count| count.parse().unwrap());
    for (job, copies) in [(&share, count / 2), (&idle, count / 4), (&whole, count / 4)] {
        copy_into_history(&cluster, &job.id, copies);
    }
    let started = Instant::now();
    // The period has half an hour of each job.
    let summary = json_of(
        &cluster,
        "--by user,account -S 2020-06-01T11:30 -E 2020-06-02",
    );
    println!("{count} jobs took {:?}", started.elapsed());
    let hours = count as f64 / 8.0;
    let figures = |group: &Value| {
        let names = [
            "user",
            "account",
            "kind",
            "jobs",
            "requested",
            "peak",
            "spare",
            "unmeasured_whole_gpus",
        ];
        Value::from_iter(names.map(|name| group[name].clone()))
    };
    assert_eq!(
        Vec::from_iter(summary["groups"].as_array().unwrap().iter().map(figures)),
        [
            json!([
                "bin",
                "lab",
                "share",
                count / 2,
                8.0 * hours,
                2.0 * hours,
                5.65625 * hours,
                0.0
            ]),
            json!([
                "bin",
                "lab",
                "whole",
                count / 4,
                8.0 * hours,
                3720.0 / 1024.0 * hours,
                4.0 * hours,
                0.0
            ]),
            json!(["bin", "a|b\nc", "whole", count / 4, 0.0, 0.0, 0.0, hours]),
        ]
    );
    let while_they_waited = json_of(
        &cluster,
        "--by user -S 2020-06-01T08:30 -E 2020-06-01T09:30",
    );
    assert_eq!(while_they_waited["groups"], json!([]));
    // The controller has never heard of these.
    for (job, row) in [
        ("1000001", "4096 - 1024 gpu_mem:1200M"),
        ("3000001", "whole:8192 - 3720 gpu_mem:4G"),
    ] {
        let printed = cluster.user(&format!("sgpumem usage {job} | tail -n 1 | tr -s ' '"));
        assert_eq!(printed.ok(), format!("{job} - {row}"));
    }
}

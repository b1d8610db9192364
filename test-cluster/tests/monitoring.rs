//! The alert rules and the dashboard, from the real watchdog's file through node_exporter to Prometheus.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use test_cluster::driver::{equal_cards, with};
use test_cluster::{Cluster, Hosts, Job, ROOT, Setup, eventually};

const RULES: &str = include_str!("../../packaging/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../packaging/monitoring/dashboard.json");
const NODE: &str = "127.0.0.1:9100";
const MIB: f64 = (1 << 20) as f64;

/// With no slurmdbd, an account is any text that the user likes.
const ODD_ACCOUNT: &str = "o\"dd\\\n} 1";
const ODD_ACCOUNT_IN_BASH: &str = r#"$'o"dd\\\n} 1'"#;

/// Each alert, and how its summary starts in the scenario that fires it.
const SILENT: (&str, &str) = (
    "GpuMemWatchdogSilent",
    "The watchdog on 127.0.0.1:9100 has had no heartbeat for ",
);
const BLIND: (&str, &str) = (
    "GpuMemWatchdogBlind",
    "The watchdog on 127.0.0.1:9100 cannot",
);
const MISSING: (&str, &str) = ("GpuMemMetricsMissing", "node_exporter on 127.0.0.1:9100 no");
const ENDED: (&str, &str) = (
    "GpuMemJobsEnded",
    "The watchdog on 127.0.0.1:9100 has ended",
);
const OF_A_BUSY_NODE: [(&str, &str); 4] = [
    ("GpuMemJobOverShare", "Job 2 of bin is 100MiB over"),
    (
        "GpuMemShareMostlyUnused",
        "Job 1 of bin has used at most 12.5% of its share",
    ),
    (
        "GpuMemSharedCardHasStranger",
        "Processes with no share hold 1GiB of GPU-00",
    ),
    (
        "GpuMemWholeGpuMostlyUnused",
        "Job 3 of bin has used at most 18.75% of a whole GPU",
    ),
];

/// One node with three cards of 8 GiB. The rules lose only their `for`, which is minutes or hours.
fn monitored() -> Cluster {
    let is_delay = |line: &&str| line.trim_start().starts_with("for:");
    let at_once: Vec<_> = RULES.lines().filter(|line| !is_delay(line)).collect();
    let prometheus = json!({
        "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
        "rule_files": ["at-once.yml"],
        "scrape_configs": [{ "job_name": "node", "static_configs": [{ "targets": [NODE] }] }],
    });
    let cluster = Setup::equal(1, 3, 8192)
        .driver(with(equal_cards(3, 8192), "context_mib", json!(100)))
        .site(&format!(
            "MeasureWholeGpus=yes MetricsFile={ROOT}/work/gpu_mem.prom"
        ))
        .file("alerts.yml", RULES)
        .file("at-once.yml", &at_once.join("\n"))
        .file("prometheus.yml", &prometheus.to_string())
        .prepare();
    let exporter = format!(
        "prometheus-node-exporter --web.listen-address={NODE} --collector.disable-defaults \
         --collector.time --collector.textfile --collector.textfile.directory={ROOT}/work"
    );
    cluster.spawn("node_exporter", &exporter);
    let server = format!(
        "prometheus --web.listen-address=127.0.0.1:9090 --config.file={ROOT}/prometheus.yml \
         --storage.tsdb.path={ROOT}/samples"
    );
    cluster.spawn("prometheus", &server);
    cluster.start_controller();
    cluster.start_nodes();
    cluster
}

/// Prometheus's `data`. It waits while Prometheus starts, and a query that it refuses fails at once.
fn ask(cluster: &Cluster, path: &str, parameter: &str) -> Value {
    let answer: Value = eventually("Prometheus answers", || {
        let curl = format!("curl -sG --data-urlencode '{parameter}' 127.0.0.1:9090/api/v1/{path}");
        serde_json::from_str(&cluster.admin(&curl).stdout).ok()
    });
    assert_eq!(answer["status"], "success", "{parameter}: {answer}");
    answer["data"].clone()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Waits until `look` gives what `is_right` accepts, and prints what it gives meanwhile.
#[track_caller]
fn settles<T: PartialEq + std::fmt::Debug>(
    what: &str,
    look: impl Fn() -> T,
    is_right: impl Fn(&T) -> bool,
) {
    let mut last = None;
    eventually(what, || {
        let seen = look();
        if last.as_ref() != Some(&seen) {
            println!("{what}: {seen:?}");
        }
        is_right(last.insert(seen)).then_some(())
    });
}

/// Waits until these alerts fire and no others. They are in the order of their names.
#[track_caller]
fn fire(cluster: &Cluster, expected: &[(&str, &str)]) {
    let firing = || {
        let data = ask(cluster, "alerts", "");
        let firing = items(&data["alerts"]).filter(|alert| alert["state"] == "firing");
        let describe = |alert: &Value| {
            [
                &alert["labels"]["alertname"],
                &alert["annotations"]["summary"],
            ]
            .map(|part| text(part).to_owned())
        };
        let mut alerts: Vec<_> = firing.map(describe).collect();
        alerts.sort();
        alerts
    };
    settles(
        &format!("just these fire: {expected:?}"),
        firing,
        |alerts| {
            let mut pairs = alerts.iter().zip(expected);
            alerts.len() == expected.len()
                && pairs.all(|([name, summary], wanted)| {
                    name == wanted.0 && summary.starts_with(wanted.1)
                })
        },
    );
}

fn dashboard() -> Value {
    serde_json::from_str(DASHBOARD).unwrap()
}

/// As Grafana fills in the variables, with all chosen but for `account`.
fn with_variables(expression: &str, account: Option<&str>) -> String {
    let mut expression = expression.replace("$__rate_interval", "1m");
    if let Some(account) = account {
        expression = expression.replace("$account", account);
    }
    for variable in items(&dashboard()["templating"]["list"]) {
        if let Some(all) = variable["allValue"].as_str() {
            expression = expression.replace(&format!("${}", text(&variable["name"])), all);
        }
    }
    expression
}

/// Each query's panel, legend and expression.
fn queries() -> Vec<[String; 3]> {
    let dashboard = dashboard();
    let mut queries = Vec::new();
    for panel in items(&dashboard["panels"]) {
        for target in items(&panel["targets"]) {
            let parts = [&panel["title"], &target["legendFormat"], &target["expr"]];
            queries.push(parts.map(|part| text(part).to_owned()));
        }
    }
    queries
}

/// The series of a panel, by legend.
fn panel(cluster: &Cluster, title: &str, account: Option<&str>) -> Vec<(String, f64)> {
    let mut shown = Vec::new();
    for [_, legend, expression] in queries().into_iter().filter(|query| query[0] == title) {
        let expression = with_variables(&expression, account);
        let data = ask(cluster, "query", &format!("query={expression}"));
        for series in items(&data["result"]) {
            let labels = series["metric"].as_object().unwrap().iter();
            let name = labels.fold(legend.clone(), |name, (label, value)| {
                name.replace(&format!("{{{{{label}}}}}"), text(value))
            });
            shown.push((name, text(&series["value"][1]).parse().unwrap()));
        }
    }
    shown.sort_by(|one, other| one.0.cmp(&other.0));
    shown
}

#[track_caller]
fn shows(cluster: &Cluster, title: &str, expected: &[(&str, f64)]) {
    let look = || panel(cluster, title, None);
    settles(&format!("{title} shows {expected:?}"), look, |shown| {
        let shown = shown.iter().map(|(name, value)| (name.as_str(), *value));
        shown.eq(expected.iter().copied())
    });
}

/// Waits until just these series of the watchdog's events are above zero.
#[track_caller]
fn counts(cluster: &Cluster, expected: &[&str]) {
    let risen = || {
        let series = panel(cluster, "Watchdog events", None).into_iter();
        let risen = series.filter(|(_, count)| *count > 0.0);
        risen.map(|(name, _)| name).collect::<Vec<_>>()
    };
    settles("the events are counted", risen, |names| names == expected);
}

/// What each of the dashboard's variables offers.
fn choices(cluster: &Cluster) -> Value {
    let dashboard = dashboard();
    let mut choices = json!({});
    for variable in items(&dashboard["templating"]["list"]).filter(|one| one["type"] == "query") {
        let call = text(&variable["query"])
            .strip_prefix("label_values(")
            .unwrap();
        let (series, label) = call.trim_end_matches(')').rsplit_once(", ").unwrap();
        let values = ask(
            cluster,
            &format!("label/{label}/values"),
            &format!("match[]={series}"),
        );
        choices[text(&variable["name"])] = values;
    }
    choices
}

/// Its words are `gpu-client`'s, whose context takes 100 MiB more.
fn holds<'a>(cluster: &'a Cluster, options: &str, words: &str) -> Job<'a, Cluster> {
    let job = cluster.submit_script(options, &format!("gpu-client {words} hold &"));
    job.says("ok");
    job
}

#[test]
fn every_panel_shows_a_busy_node_and_its_jobs_alerts_fire() {
    let cluster = monitored();
    let in_lab = "--account=lab --export=ALL,SLURM_JOB_ACCOUNT=forged";
    holds(
        &cluster,
        &format!("{in_lab} --gres=gpu_mem:4G"),
        "alloc:412",
    );
    // Within `Tolerance`, so it stays.
    holds(
        &cluster,
        &format!("-A {ODD_ACCOUNT_IN_BASH} --gres=gpu_mem:1G"),
        "bypass alloc:1024",
    );
    holds(&cluster, "--account=vision --gres=gpu:1", "alloc:1436");
    // It uses most of its GPU, and is in no alert.
    holds(&cluster, "--account=vision --gres=gpu:1", "alloc:6044");
    cluster
        .user("CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=0 gpu-client alloc:924 hold &>/dev/null &")
        .ok();
    cluster.start_watchdog("n1");

    let [odd_requested, odd_used] =
        ["requested", "used"].map(|word| format!("{ODD_ACCOUNT} {word}"));
    let [gpu_0, gpu_1, gpu_2] = [0, 1, 2].map(|gpu| format!("{NODE} GPU {gpu}"));
    let panels: [(&str, &[(&str, f64)]); 13] = [
        ("Offered", &[("offered", 24576.0 * MIB)]),
        ("In shares", &[("in shares", 5120.0 * MIB)]),
        ("In use", &[("in use", 10340.0 * MIB)]),
        ("Jobs with a share", &[("jobs", 2.0)]),
        ("Silent watchdogs", &[("silent", 0.0)]),
        ("Blind watchdogs", &[("blind", 0.0)]),
        (
            "Shares by account",
            &[
                ("lab requested", 4096.0 * MIB),
                ("lab used", 512.0 * MIB),
                (&odd_requested, 1024.0 * MIB),
                (&odd_used, 1124.0 * MIB),
            ],
        ),
        (
            "Shares by user",
            &[("bin requested", 5120.0 * MIB), ("bin used", 1636.0 * MIB)],
        ),
        (
            "Whole GPUs by account",
            &[
                ("vision held", 16384.0 * MIB),
                ("vision used", 7680.0 * MIB),
            ],
        ),
        (
            "Fullest cards",
            &[(&gpu_0, 2660.0 / 8192.0), (&gpu_1, 0.1875), (&gpu_2, 0.75)],
        ),
        ("Most unused in shares", &[("1 bin lab", 3584.0 * MIB)]),
        (
            "Most unused in whole GPUs",
            &[
                ("3 bin vision", 6656.0 * MIB),
                ("4 bin vision", 2048.0 * MIB),
            ],
        ),
        (
            "Watchdog events",
            &[
                ("driver failures", 0.0),
                ("jobs cancelled", 0.0),
                ("processes ended", 0.0),
            ],
        ),
    ];
    let titles: BTreeSet<_> = queries().into_iter().map(|[title, ..]| title).collect();
    assert_eq!(titles, panels.map(|(title, _)| title.to_owned()).into());
    for (title, expected) in panels {
        shows(&cluster, title, expected);
    }
    assert_eq!(
        panel(&cluster, "Jobs with a share", Some("lab")),
        [("jobs".to_owned(), 1.0)]
    );
    assert_eq!(
        choices(&cluster),
        json!({ "instance": [NODE], "user": ["bin"], "account": ["lab", ODD_ACCOUNT, "vision"] })
    );
    fire(&cluster, &OF_A_BUSY_NODE);
}

#[test]
fn what_the_watchdog_ends_or_cannot_see_is_reported() {
    let cluster = monitored();
    cluster.start_watchdog("n1");
    holds(&cluster, "--gres=gpu_mem:1G", "alloc:100");
    shows(&cluster, "Blind watchdogs", &[("blind", 0.0)]);
    fire(&cluster, &[]);

    holds(&cluster, "--gres=gpu_mem:500", "bypass alloc:700").says("over its limit");
    let failing = format!("{ROOT}/driver/state/failing");
    cluster.admin(&format!("touch {failing}")).ok();
    fire(&cluster, &[ENDED, BLIND]);
    shows(&cluster, "Blind watchdogs", &[("blind", 1.0)]);
    counts(&cluster, &["driver failures", "processes ended"]);
    cluster.admin(&format!("rm {failing}")).ok();
    fire(&cluster, &[ENDED]);
}

#[test]
fn a_watchdog_that_has_stopped_is_reported_and_so_is_a_lost_file() {
    let cluster = monitored();
    cluster.start_watchdog("n1");
    cluster.wait_for("grep heartbeat gpu_mem.prom");
    cluster.stop("watch-n1");
    fire(&cluster, &[SILENT]);
    shows(&cluster, "Silent watchdogs", &[("silent", 1.0)]);
    cluster.admin("rm gpu_mem.prom").ok();
    fire(&cluster, &[MISSING]);

    // The file as it is shipped loads too, and has no alert that these tests leave out.
    cluster
        .admin(&format!("promtool check rules {ROOT}/alerts.yml"))
        .ok();
    let shipped = RULES
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "));
    let tested = [SILENT, BLIND, MISSING, ENDED]
        .into_iter()
        .chain(OF_A_BUSY_NODE);
    assert_eq!(
        BTreeSet::from_iter(shipped),
        tested.map(|(name, _)| name).collect()
    );
}

//! `sgpumem` on large clusters, against the time that Slurm takes to read the same files. Every run
//! of ours has a cap on memory and time, so that a miss is reported and does not take the machine.

use test_cluster::{Cluster, Hosts, ROOT, Setup};

use crate::scheduling::without_slurmds;
use crate::{median, report};

const NODE_COUNTS: [usize; 2] = [1_000, 10_000];
/// For ten times the nodes. Linear growth is 10 and quadratic is 100; the rest is room for noise.
const MOST_GROWTH: f64 = 15.0;
const ROUNDS: usize = 5;
const MEMORY_CAP_KIB: u64 = 2 << 20;
const TIME_CAP_SECONDS: f64 = 10.0;

const NODE_SETTINGS: &str = "Sockets=1 CoresPerSocket=64 Gres=gpu:8,gpu_mem:655360";

/// A command of ours, and how it must end for its time to count.
#[derive(Clone, Copy)]
struct Command<'a> {
    line: &'a str,
    exit_status: u8,
    /// Something that it must print, in any letter case.
    prints: &'a str,
}

impl<'a> Command<'a> {
    fn succeeds(line: &'a str, prints: &'a str) -> Self {
        Self {
            line,
            exit_status: 0,
            prints,
        }
    }

    fn fails(line: &'a str, prints: &'a str) -> Self {
        Self {
            exit_status: 1,
            ..Self::succeeds(line, prints)
        }
    }

    /// Its seconds under the caps, or how it ended otherwise than it should.
    fn time(&self, cluster: &Cluster, cap_seconds: f64) -> Result<f64, String> {
        let capped = format!(
            "ulimit -c 0 -v {MEMORY_CAP_KIB}; timeout --kill-after=1 {cap_seconds} {}",
            self.line
        );
        let (seconds, status) = run(cluster, &capped);
        if status == 124 {
            return Err(format!("stopped after {cap_seconds:.0} s"));
        }
        let search = format!("grep -qiF '{}' output", self.prints);
        if status != self.exit_status || !cluster.admin(&search).success {
            let last_words = cluster.admin("tail -n 2 output | cut -c -200").stdout;
            return Err(format!(
                "expected status {} and {:?}, but got {status} and {last_words:?}",
                self.exit_status, self.prints
            ));
        }
        Ok(seconds)
    }
}

/// A script's seconds and exit status. What it prints is left in the file `output`.
fn run(cluster: &Cluster, script: &str) -> (f64, u8) {
    let timed = format!("start=$EPOCHREALTIME; ({script}) &>output; echo $? $start $EPOCHREALTIME");
    let printed = cluster.admin(&timed).ok();
    let numbers: Vec<f64> = printed
        .split(' ')
        .map(|word| word.parse().unwrap())
        .collect();
    (numbers[2] - numbers[1], numbers[0] as u8)
}

/// Slurm's median on each cluster. One run is enough where it takes seconds.
fn slurms_seconds(clusters: &[Cluster; 2], script: &str) -> [f64; 2] {
    clusters.each_ref().map(|cluster| {
        let mut samples = Vec::new();
        while samples.len() < ROUNDS && samples.iter().sum::<f64>() < 3.0 {
            let (seconds, status) = run(cluster, script);
            let last_words = cluster.admin("tail -n 3 output").stdout;
            assert_eq!(status, 0, "{script}: {last_words}");
            samples.push(seconds);
        }
        median(samples)
    })
}

/// Twice Slurm's time, or a second.
fn allowed_seconds(slurms: f64) -> f64 {
    f64::max(2.0 * slurms, 1.0)
}

/// Times a command on the small and the large cluster in turns, and reports it against both bounds.
fn compare(clusters: &[Cluster; 2], commands: [Command; 2], slurms: [f64; 2]) -> bool {
    let line = commands[1].line;
    let mut samples = [Vec::new(), Vec::new()];
    for size in (0..ROUNDS).flat_map(|_| [0, 1]) {
        let cap = TIME_CAP_SECONDS.max(allowed_seconds(slurms[size]));
        match commands[size].time(&clusters[size], cap) {
            Ok(seconds) => samples[size].push(seconds),
            Err(why) => {
                println!("  {line}, {} nodes: OUTSIDE: {why}", NODE_COUNTS[size]);
                return false;
            }
        }
    }
    let ours = samples.map(median);
    let mut holds = true;
    for (size, nodes) in NODE_COUNTS.into_iter().enumerate() {
        let (ours, slurms) = (ours[size], slurms[size]);
        let what = format!(
            "  {line}, {nodes} nodes, {:.0} ms against {:.0} ms, as a part of what is allowed",
            ours * 1e3,
            slurms * 1e3
        );
        holds &= report(&what, ours / allowed_seconds(slurms), ..=1.0);
    }
    holds
        & report(
            &format!("  {line}, growth"),
            ours[1] / ours[0],
            ..=MOST_GROWTH,
        )
}

/// Eight lines of gres.conf.
fn card_lines(nodes: &str) -> String {
    let line = |card| format!("NodeName={nodes} Name=gpu File=/dev/nvidia{card} Cores=0-63\n");
    (0..8).map(line).collect()
}

fn in_ranges(nodes: usize) -> Setup {
    Setup::empty()
        .line(&format!("NodeName=c[1-{nodes}] {NODE_SETTINGS}"))
        .gres_conf(&card_lines(&format!("c[1-{nodes}]")))
}

/// `lines_of` gives a node's lines for slurm.conf and for gres.conf, from its number.
fn node_by_node(nodes: usize, lines_of: impl Fn(usize) -> (String, String)) -> Setup {
    let (slurm_conf, gres_conf): (String, String) = (1..=nodes).map(lines_of).unzip();
    Setup::empty().line(&slurm_conf).gres_conf(&gres_conf)
}

fn sound_lines(node: usize) -> (String, String) {
    (
        format!("NodeName=c{node} {NODE_SETTINGS}\n"),
        card_lines(&format!("c{node}")),
    )
}

fn with_own_lines(nodes: usize) -> Setup {
    node_by_node(nodes, sound_lines)
}

/// Three of every ten nodes follow a `NodeName=DEFAULT` line.
fn with_many_defaults(nodes: usize) -> Setup {
    node_by_node(nodes, |node| {
        let default = match node % 10 {
            1..=3 => format!("NodeName=DEFAULT Weight={node} {NODE_SETTINGS}\n"),
            _ => String::new(),
        };
        (
            format!("{default}NodeName=c{node}\n"),
            card_lines(&format!("c{node}")),
        )
    })
}

/// Each node's count differs from slurm.conf's, and from every other's.
fn with_a_fault_on_every_node(nodes: usize) -> Setup {
    node_by_node(nodes, |node| {
        let (slurm_conf, cards) = sound_lines(node);
        let count = format!(
            "NodeName=c{node} Name=gpu_mem Count={}\n",
            8 * (1000 + node)
        );
        (slurm_conf, cards + &count)
    })
}

/// `check` and `config`, with no daemon running.
fn reading_config(what: &str, setup: fn(usize) -> Setup, is_sound: bool) -> bool {
    println!("{what}:");
    let clusters = NODE_COUNTS.map(|nodes| setup(nodes).prepare());
    // Slurm alone, as our plugin would refuse the faulty lines.
    let without_plugins =
        format!("unshare -m sh -c 'mount -t tmpfs none {ROOT}/plugins; exec slurmd -G -N c1'");
    let both_files = slurms_seconds(&clusters, &without_plugins);
    let mut holds = true;
    for line in ["sgpumem check", "env SLURMD_NODENAME=c1 sgpumem check"] {
        let check = if is_sound {
            Command::succeeds(line, "No fault found")
        } else {
            Command::fails(line, "gres.conf:9:")
        };
        holds &= compare(&clusters, [check; 2], both_files);
    }
    let config = Command::succeeds("sgpumem config --node c1 --size 79G", "gpu_mem:647168");
    holds & compare(&clusters, [config; 2], both_files)
}

/// `status` and `check --job`, where job 1 has a share on every node and job 2 waits.
fn asking_controller() -> bool {
    println!("A controller with a share on every node, against `sinfo -N`:");
    let clusters = NODE_COUNTS.map(|nodes| {
        let cluster = without_slurmds("gpu_mem", nodes).start_controller();
        let sbatch = "sbatch -Q -o /dev/null --gres=gpu_mem:20000 --wrap=true";
        cluster.user(&format!("{sbatch} -N{nodes}")).ok();
        cluster.wait_for("squeue -h -t configuring -o %i");
        cluster.user(&format!("{sbatch} --hold")).ok();
        cluster
    });
    let sinfo = slurms_seconds(&clusters, "sinfo -N");
    let status = Command::succeeds("sgpumem status", "1 bin \"wrap\" 20000");
    let json = Command::succeeds("sgpumem status --json", "\"mib\":20000");
    let check_job = Command::succeeds("sgpumem check --job 2", "has enough free");
    let by_name = NODE_COUNTS.map(|nodes| format!("sgpumem status -n 'c[1-{nodes}]'"));
    let by_name = by_name.each_ref().map(|line| Command { line, ..status });
    let mut holds = true;
    for commands in [[status; 2], by_name, [json; 2], [check_job; 2]] {
        holds &= compare(&clusters, commands, sinfo);
    }
    holds
}

/// A config that is past a limit must be refused, by name, within a second.
fn past_a_limit(what: &str, make_first_include: &str, refusal: &str) -> bool {
    println!("{what}:");
    let include = format!("Include {ROOT}/0.conf");
    let in_slurm_conf = in_ranges(10).line(&include).prepare();
    let in_gres_conf = in_ranges(10).gres_conf(&include).prepare();
    let mut holds = true;
    for (cluster, file, commands) in [
        (
            in_slurm_conf,
            "slurm.conf",
            &["check", "config", "status"][..],
        ),
        (in_gres_conf, "gres.conf", &["check", "config"]),
    ] {
        cluster
            .admin(&format!("cd {ROOT}; {make_first_include}"))
            .ok();
        for command in commands {
            let line = format!("sgpumem {command}");
            match Command::fails(&line, refusal).time(&cluster, TIME_CAP_SECONDS) {
                Ok(seconds) => {
                    holds &= report(&format!("  {line}, from {file}, seconds"), seconds, ..=1.0);
                }
                Err(why) => {
                    println!("  {line}, from {file}: OUTSIDE: {why}");
                    holds = false;
                }
            }
        }
    }
    holds
}

pub fn large_clusters() -> bool {
    let fan_out =
        "for n in {0..9}; do yes \"Include $PWD/$((n + 1)).conf\" | head -n 10 >$n.conf; done
                   touch 10.conf";
    let in_a_loop = "yes \"Include $PWD/0.conf\" | head -n 10 >0.conf";
    let too_large = "yes '# a comment' | head -c 65M >0.conf";
    [
        reading_config("Nodes in one range", in_ranges, true),
        reading_config("A line for each node and each card", with_own_lines, true),
        reading_config(
            "The same, with many NodeName=DEFAULT lines",
            with_many_defaults,
            true,
        ),
        reading_config(
            "A faulty line for each node",
            with_a_fault_on_every_node,
            false,
        ),
        asking_controller(),
        past_a_limit(
            "Ten files that each include the next ten times",
            fan_out,
            "includ",
        ),
        past_a_limit("A file that includes itself ten times", in_a_loop, "includ"),
        past_a_limit("A file of 65 MiB", too_large, "64 MiB"),
    ]
    .into_iter()
    .all(|holds| holds)
}

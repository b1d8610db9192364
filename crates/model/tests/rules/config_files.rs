//! Includes, defaults and the limits on a config's size.

use std::cell::Cell;
use std::path::Path;

use gpu_mem_model::config::examine::syntax_faults;
use gpu_mem_model::config::file::{ConfigFile, MOST_INCLUDES};
use gpu_mem_model::config::nodes::{NodeIndex, NodeLine, nodes_on_host};
use gpu_mem_model::config::time_limits::let_shares_starve_whole_gpu_jobs;
use gpu_mem_model::{Kind, Result};

use crate::node::files;
use crate::refused;

/// Reads /etc/slurm.conf, where `text_of` gives each file by its name.
fn read(text_of: impl Fn(&str) -> Option<String>) -> ConfigFile {
    let read_file = |path: &Path| {
        text_of(path.file_name().unwrap().to_str().unwrap()).ok_or("No such file".to_owned())
    };
    ConfigFile::read(Path::new("/etc/slurm.conf"), "", &read_file)
}

fn only_error(mut config: ConfigFile) -> Result {
    assert_eq!(config.errors.len(), 1, "{:#?}", config.errors);
    Err(config.errors.remove(0))
}

#[test]
fn an_included_line_keeps_its_own_place() {
    let config = read(|name| match name {
        "slurm.conf" => Some("ClusterName=Big\ninclude %c.conf\nInclude gone.conf".to_owned()),
        "big.conf" => Some("\nGresTypes=gpu".to_owned()),
        _ => None,
    });
    assert_eq!(config.place_of("grestypes").to_string(), "/etc/big.conf:2");
    refused(
        only_error(config),
        "/etc/slurm.conf:3: cannot read /etc/gone.conf: No such file",
    );
}

#[test]
fn includes_that_loop_or_fan_out_end_the_reading() {
    let looping = read(|name| {
        Some(
            if name == "a" {
                "Include b\nInclude b"
            } else {
                "Include a\nInclude a"
            }
            .to_owned(),
        )
    });
    refused(only_error(looping), "/etc/b:1: /etc/a includes itself");
    refused(
        only_error(read(|name| Some(format!("Include {name}x")))),
        "nested more than 16 deep",
    );

    let reads = Cell::new(0);
    let fanning = read(|name| {
        reads.set(reads.get() + 1);
        Some(if name.len() < 20 {
            format!("Include {name}x\n").repeat(10)
        } else {
            String::new()
        })
    });
    refused(only_error(fanning), "more than 20000 times");
    assert_eq!(reads.get(), MOST_INCLUDES + 1);
}

#[test]
fn ranges_that_multiply_are_refused_before_they_are_expanded() {
    for (slurm_conf, gres_conf) in [
        ("NodeName=n[1-60000]\n".repeat(5), String::new()),
        (
            "NodeName=n1".to_owned(),
            "NodeName=n[1-60000] Name=gpu File=/dev/nvidia[0-60000]".to_owned(),
        ),
        (
            "NodeName=n[1-60000]".to_owned(),
            "Name=gpu File=/dev/nvidia0\n".repeat(100),
        ),
    ] {
        let files = files(&slurm_conf, &gres_conf);
        assert_eq!(
            NodeIndex::new(&files).err().map(|error| error.kind),
            Some(Kind::TooLarge)
        );
    }
}

#[test]
fn a_value_that_each_gpu_would_copy_has_a_limit() {
    let line = |cores: usize| format!("Name=gpu File=/dev/nvidia0 Cores={}0", "0,".repeat(cores));
    let kinds = |cores| {
        Vec::from_iter(
            syntax_faults(&files("", &line(cores)))
                .iter()
                .map(|fault| fault.kind),
        )
    };
    assert_eq!([8000, 9000].map(kinds), [vec![], vec![Kind::TooLarge]]);
    let long_gres = files(&format!("NodeName=n1 Gres={}gpu", "gpu,".repeat(3000)), "");
    assert_eq!(
        NodeIndex::new(&long_gres).err().map(|error| error.kind),
        Some(Kind::TooLarge)
    );
}

#[test]
fn a_node_takes_the_latest_default_of_each_key() {
    let text = "NodeName=DEFAULT Gres=gpu:1 CoresPerSocket=4 Sockets=2\nNodeName=a\nnodename=default gres=gpu:2\n\
                NodeName=b\nNodeName=c Boards=2 SocketsPerBoard=2 Gres=gpu:3";
    let files = files(text, "");
    let nodes = NodeLine::all(&files.slurm)
        .map(|node| (node.node_list(), node.gres(), node.topology().all_cores()));
    assert_eq!(
        Vec::from_iter(nodes),
        [
            ("a", "gpu:1", "0-7".to_owned()),
            ("b", "gpu:2", "0-7".to_owned()),
            ("c", "gpu:3", "0-15".to_owned())
        ]
    );
}

#[test]
fn a_host_finds_its_nodes_by_name_or_else_as_localhost() {
    let files = files(
        "NodeName=a[1-2] NodeHostname=h[1-2].site\nNodeName=b NodeHostname=localhost\nNodeName=h2",
        "",
    );
    assert_eq!(nodes_on_host(&files.slurm, "h2"), ["a2", "h2"]);
    assert_eq!(nodes_on_host(&files.slurm, "other"), ["b"]);
}

#[test]
fn partitions_whose_shares_end_out_of_backfills_sight() {
    let warning = |lines: &str| {
        let nodes = "NodeName=g[1-2] Gres=gpu:1,gpu_mem:900\nNodeName=c1";
        let files = files(&format!("{nodes}\n{lines}"), "Name=gpu File=/dev/nvidia0");
        let index = NodeIndex::new(&files).unwrap();
        let_shares_starve_whole_gpu_jobs(&files.slurm, &index).map(|warning| warning.to_string())
    };
    for (lines, words) in [
        ("PartitionName=p Nodes=ALL", "gets no time limit"),
        (
            "partitionname=p nodes=c1,g2 maxtime=INFINITE",
            "gets no time limit",
        ),
        ("PartitionName=p Nodes=g1 MaxTime=2-0", "add bf_window=2880"),
        (
            "PartitionName=DEFAULT MaxTime=24:00:01\nPartitionName=p Nodes=g1",
            "gets 1441 minutes",
        ),
    ] {
        assert!(
            warning(lines).is_some_and(|said| said.contains(words)),
            "{lines}"
        );
    }
    for lines in [
        "PartitionName=p Nodes=c1",
        "PartitionName=p Nodes=ALL DefaultTime=1-00:00:00 MaxTime=7-0",
        "PartitionName=default DefaultTime=90:30\nPartitionName=p Nodes=ALL",
        "SchedulerParameters=defer,BF_window=2880\nPartitionName=p Nodes=ALL MaxTime=2-0",
        "SchedulerType=sched/builtin\nPartitionName=p Nodes=ALL",
    ] {
        assert_eq!(warning(lines), None, "{lines}");
    }
}

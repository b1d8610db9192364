//! The test cluster itself leaves nothing behind.

// It resets a signal's handler, and signals a process group.
#![allow(unsafe_code)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use test_cluster::{Hosts, Setup, eventually};

const VICTIM: &str = "TEST_CLUSTER_VICTIM";

/// The `ns/pid` link of each live process in a namespace.
fn processes_in(namespace: &str) -> Vec<PathBuf> {
    let links = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path().join("ns/pid"));
    links
        .filter(|link| fs::read_link(link).is_ok_and(|name| name.as_os_str() == namespace))
        .collect()
}

#[test]
fn nothing_outlives_a_ctrl_c() {
    if std::env::var_os(VICTIM).is_some() {
        // SAFETY: it sets no handler. A shell starts background jobs with this signal ignored.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let cluster = Setup::equal(1, 1, 1000).start();
        cluster.submit("--gres=gpu_mem:100").runs();
        println!("\n{}", cluster.admin("readlink /proc/self/ns/pid").ok());
        cluster.wait_for("false");
    }
    let mut victim = Command::new(std::env::current_exe().unwrap())
        .args([
            "--exact",
            "harness::nothing_outlives_a_ctrl_c",
            "--nocapture",
        ])
        .env(VICTIM, "yes")
        .stdout(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(victim.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let namespace = lines.find(|line| line.starts_with("pid:")).unwrap();
    // Holding it open keeps the kernel from giving its number to another test's namespace.
    let held: Vec<_> = processes_in(&namespace)
        .iter()
        .flat_map(fs::File::open)
        .collect();
    assert!(held.len() >= 5);
    // SAFETY: the process group is the one that was made above.
    unsafe { libc::killpg(victim.id() as i32, libc::SIGINT) };
    assert_eq!(victim.wait().unwrap().signal(), Some(libc::SIGINT));
    eventually("the cluster's processes are gone", || {
        processes_in(&namespace).is_empty().then_some(())
    });
}

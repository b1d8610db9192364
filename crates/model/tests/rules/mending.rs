//! The edits that `sgpumem check` prints.

use gpu_mem_model::config::edit::Edit;
use gpu_mem_model::config::mend::mend;
use gpu_mem_model::config::nodes::{NodeIndex, SlurmFiles};

use crate::node::{FakeHost, SETTINGS, card, files, one_node};

pub fn edit_text(edit: &Edit) -> String {
    match edit {
        Edit::Replace { old, new } => format!("{} {new}", old.place),
        Edit::Remove(old) => format!("{} -", old.place),
        Edit::Add { file, new } => format!("{} {new}", file.display()),
    }
}

/// The edits, and the number of faults that were hidden behind others.
fn edits(host: &FakeHost, files: &SlurmFiles) -> (Vec<String>, usize) {
    let mending = mend(
        files,
        &NodeIndex::new(files).unwrap(),
        &host.examine(files),
        &[],
        host,
    );
    (
        mending.edits.iter().map(edit_text).collect(),
        mending.hidden_faults.len(),
    )
}

#[test]
fn faults_behind_faults_are_mended_in_one_go() {
    let files = files(
        "GresTypes=gpu_mem,gpu\nNodeName=DEFAULT Gres=gpu:2,gpu_mem:80\nNodeName=n1 Sockets=2 CoresPerSocket=4",
        "Name=gpu File=/dev/nvidia0 CPUs=8-11 Links=-1,0,0\nName=gpu File=/dev/nvidia1\nName=gpu_mem Count=80",
    );
    let expected = [
        "slurm.conf:1 GresTypes=gpu,gpu_mem",
        "slurm.conf:3 NodeName=n1 Sockets=2 CoresPerSocket=4 Gres=gpu:2,gpu_mem:81920",
        "slurm.conf JobSubmitPlugins=gpu_mem",
        "gres.conf:1 Name=gpu File=/dev/nvidia0 Cores=0-3",
        "gres.conf:3 -",
    ];
    assert_eq!(
        edits(&FakeHost::without_driver(), &files),
        (expected.map(String::from).to_vec(), 2)
    );
}

#[test]
fn a_node_that_has_lost_a_card_keeps_its_type() {
    let host = FakeHost::with([card(0, "nvidia_a100-sxm4", 1000)]);
    let (edits, _) = edits(
        &host,
        &one_node(
            "nic:1,gpu:a100:2,gpu_mem:2000",
            "Name=gpu Type=a100 File=/dev/nvidia[0-1]",
        ),
    );
    assert!(
        edits[1].ends_with("Gres=nic:1,gpu:a100:1,gpu_mem:a100:1000"),
        "{edits:#?}"
    );
    assert_eq!(
        edits[2..],
        [
            "gres.conf:1 -",
            "gres.conf NodeName=n1 Name=gpu Type=a100 File=/dev/nvidia0",
            "gres.conf NodeName=n1 Name=gpu_mem Type=a100 Count=1000"
        ]
    );
}

#[test]
fn lines_that_other_nodes_share_are_not_rewritten_for_one_nodes_hardware() {
    let host = FakeHost::with([card(0, "l4", 1000)]);
    for nodes in [
        "NodeName=n[1-2] Gres=gpu:2,gpu_mem:2000",
        "NodeName=n1 Gres=gpu:2,gpu_mem:2000\nNodeName=n2 Gres=gpu:2",
    ] {
        let files = files(
            &format!("{SETTINGS}\n{nodes}"),
            "Name=gpu File=/dev/nvidia[0-1]",
        );
        assert!(host.examine(&files).has_faults());
        assert_eq!(edits(&host, &files), (vec![], 0));
    }
}

#[test]
fn each_line_of_nodes_that_are_alike_gets_its_edit() {
    let nodes = "NodeName=a[1-9] Gres=gpu:1,gpu_mem:80\nNodeName=b Gres=gpu:1,gpu_mem:80";
    let files = files(
        &format!("{SETTINGS}\n{nodes}"),
        "Name=gpu File=/dev/nvidia0",
    );
    let expected = [
        "slurm.conf:2 NodeName=a[1-9] Gres=gpu:1,gpu_mem:81920",
        "slurm.conf:3 NodeName=b Gres=gpu:1,gpu_mem:81920",
    ];
    assert_eq!(
        edits(&FakeHost::without_driver(), &files),
        (expected.map(String::from).to_vec(), 0)
    );
}

#[test]
fn no_edits_are_given_that_would_leave_a_fault() {
    let mut device = card(0, "l4", 1000);
    device.shareable = false;
    let files = one_node("gpu:1,gpu_mem:1000", "Name=gpu File=/dev/nvidia0 Cores=0-1");
    assert_eq!(edits(&FakeHost::with([device]), &files), (vec![], 1));
}

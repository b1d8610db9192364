//! `sgpumem check`, against what real daemons make of the same files.

use serde_json::json;
use test_cluster::driver::{card, equal_cards, machine, sliced_card, with};
use test_cluster::{
    Cluster, Hosts, ROOT, Ran, Setup, eventually, slurm_has_plugin, slurm_is_at_least,
    slurm_lacks_hwloc,
};

const TWO_GPUS: &str = "Name=gpu File=/dev/nvidia[0-1]";

pub fn check(cluster: &Cluster) -> Ran {
    cluster.admin("SLURMD_NODENAME=n1 sgpumem check")
}

#[track_caller]
pub fn finds(cluster: &Cluster, words: &[&str]) {
    let ran = check(cluster);
    assert!(
        !ran.success && words.iter().all(|word| ran.stdout.contains(word)),
        "expected {words:?}: {}\n{}",
        ran.stdout,
        ran.stderr
    );
}

#[track_caller]
pub fn finds_nothing(cluster: &Cluster) {
    let said = check(cluster).ok();
    assert!(
        !said.contains("warning") && said.ends_with("No fault found in n1."),
        "{said}"
    );
}

fn node(gres: &str, gres_conf: &str) -> Setup {
    Setup::one_node(gres, gres_conf)
}

fn sound() -> Setup {
    Setup::equal(1, 2, 1000)
}

/// Starts the daemons. Returns how one of them ended, or else the state in which the node registered.
pub fn try_to_start(cluster: &Cluster) -> String {
    cluster.spawn("slurmctld", "slurmctld -D");
    // A slurmd that finds no controller waits for seconds before it tries again.
    let ended = |name| cluster.ended(name).map(|status| status.to_string());
    let listens = || !cluster.admin("ss -Htl sport = 6817").stdout.is_empty();
    let early_end = eventually("the controller listens or ends", || {
        match ended("slurmctld") {
            None if !listens() => None,
            end => Some(end),
        }
    });
    if let Some(end) = early_end {
        return end;
    }
    cluster.spawn_node("n1");
    let state = "ss -Htl sport = 6817 | grep -q . && scontrol -o show node n1 | grep -v SlurmdStartTime=None | grep -o ' State=[^ ]*'";
    eventually("a daemon ends or the node registers", || {
        let end = ended("n1").or_else(|| ended("slurmctld"));
        end.or_else(|| Some(cluster.admin(state).stdout).filter(|state| !state.is_empty()))
    })
}

/// `check` names it with every daemon down, and the node really does not come into service.
#[track_caller]
pub fn broken(cases: Vec<(Setup, &[&str])>) {
    for (setup, words) in cases {
        let cluster = setup.prepare();
        finds(&cluster, words);
        let outcome = try_to_start(&cluster);
        assert!(
            outcome == "exit status: 1" || outcome.contains("INVALID_REG"),
            "{words:?}: {outcome}"
        );
        cluster.forget_daemons();
    }
}

#[test]
fn unsafe_settings() {
    let mut cases: Vec<(Setup, &[&str])> = vec![
        (
            sound()
                .with("SelectType=select/linear")
                .with("SelectTypeParameters="),
            &[
                "slurm.conf:",
                "write SelectType=select/cons_tres",
                "restart slurmctld",
            ],
        ),
        (
            sound().with("JobSubmitPlugins="),
            &["write JobSubmitPlugins=gpu_mem"],
        ),
        (
            sound().with("GresTypes=gpu_mem,gpu"),
            &["write GresTypes=gpu,gpu_mem"],
        ),
        (
            sound().with("GresTypes=gpu,gpu_mem,shard"),
            &["write GresTypes=gpu,shard,gpu_mem"],
        ),
        (
            sound().with("SelectTypeParameters=CR_Core,MULTIPLE_SHARING_GRES_PJ"),
            &["MULTIPLE_SHARING_GRES_PJ"],
        ),
        (
            node("gpu:2,shard:4,gpu_mem:2000", TWO_GPUS).with("GresTypes=gpu,shard,gpu_mem"),
            &["remove shard"],
        ),
        (
            node("gpu:no_consume:2,gpu_mem:2000", TWO_GPUS),
            &["remove :no_consume"],
        ),
        (
            sound().site("Grace=soon"),
            &["gpu_mem.conf:", "Grace must be 0 to 3600 seconds"],
        ),
        (sound().site("Gaurd=no"), &["no setting \"Gaurd\""]),
        (
            sound().line("Include missing.conf").line("Frobnicate = "),
            &["missing.conf: No such file"],
        ),
    ];
    // Slurm waits a minute for a missing file.
    let (last, words) = cases.pop().unwrap();
    finds(&last.prepare(), words);
    cases.push((
        sound().line("GresType=gpu"),
        &["Slurm cannot read it", "GresType"],
    ));
    broken(cases);
}

#[test]
fn detection_needs_a_slurm_with_nvml_or_our_gpu_plugin() {
    let setup = sound()
        .gres_conf("AutoDetect=nvml")
        .driver(equal_cards(2, 1000));
    if slurm_has_plugin("gpu_nvml.so") {
        check(&setup.prepare()).ok();
    } else {
        broken(vec![(setup, &["built without NVML"])]);
    }
}

#[test]
fn wrong_lines_and_counts() {
    let unequal = "Name=gpu Type=a File=/dev/nvidia0\nName=gpu Type=b File=/dev/nvidia1";
    let with_gpus = |line: &str| sound().gres_conf(&format!("{TWO_GPUS}\n{line}"));
    broken(vec![
        (
            with_gpus("Name=gpu_mem Count=1000"),
            &["gres.conf:2", "write one line, Name=gpu_mem Count=2000"],
        ),
        (
            with_gpus("Name=gpu_mem File=/dev/nvidia0 Count=1000"),
            &["gres.conf:2", "gpu_mem has a File"],
        ),
        (
            with_gpus("Name=gpu_mem Count=1.5G"),
            &["Count=1.5G is not a whole number"],
        ),
        (
            with_gpus("Name=gpu_mem Count=1000\nName=gpu_mem Count=1000"),
            &["gres.conf:3", "more than once"],
        ),
        (with_gpus("Name=gpu_mem Cuont=2000"), &["no key \"Cuont\""]),
        (
            sound().gres_conf("Name=gpu\u{a0}File=/dev/nvidia[0-1]"),
            &["gres.conf:1", "is read as one value"],
        ),
        (
            with_gpus("Name gpu_mem"),
            &["gres.conf:2", "not of the form Key=Value"],
        ),
        (
            sound().gres_conf("Name=gpu Count=2"),
            &["lists device files for 0", "File=/dev/nvidia[0-1]"],
        ),
        (
            sound().gres_conf("Name=gpu File=/dev/nvidia0"),
            &["2 GPU(s), and gres.conf lists device files for 1"],
        ),
        (
            sound().gres_conf("Name=gpu File=/dev/nvidia[0-1] Count=3"),
            &["Count=3 does not match the 2"],
        ),
        (
            sound().gres_conf("Name=gpu File=/dev/nvidia0\nName=gpu File=/dev/nvidia0"),
            &["listed twice"],
        ),
        (
            sound().gres_conf("Name=gpu File=/dev/nvidia[1-0]"),
            &["is not a range"],
        ),
        (node("gpu:t4:2,gpu_mem:2000", TWO_GPUS), &["Type=t4"]),
        (node("gpu:2,gpu_mem:80", TWO_GPUS), &["gpu_mem:81920"]),
        (node("gpu:2,gpu_mem:80G", TWO_GPUS), &["gpu_mem:81920"]),
        (node("gpu_mem:2000", ""), &["no gpu"]),
        (
            node("gpu:a:1,gpu:b:1,gpu_mem:2000", unequal),
            &["gpu_mem:a:MIB,gpu_mem:b:MIB"],
        ),
    ]);
}

#[test]
fn wrong_hardware() {
    let gpus = |second| machine([card("NVIDIA L4", 0, 1000), second]);
    broken(vec![
        (
            sound().driver(equal_cards(2, 900)),
            &["more than the cards hold", "gpu_mem:1800"],
        ),
        (
            sound().driver(equal_cards(1, 1000)),
            &[
                "gres.conf:1",
                "the driver has 1 x nvidia_l4",
                "Gres=gpu:nvidia_l4:1,gpu_mem:nvidia_l4:1000",
            ],
        ),
        (
            sound().driver(gpus(with(
                card("NVIDIA L4", 1, 1000),
                "exclusive",
                json!(true),
            ))),
            &["compute mode"],
        ),
        (
            sound().driver(gpus(with(card("NVIDIA L4", 1, 1000), "lost", json!(true)))),
            &["fallen off the bus"],
        ),
        (
            sound().driver(with(
                equal_cards(2, 1000),
                "fault",
                json!("version_mismatch"),
            )),
            &["version mismatch"],
        ),
        (
            sound().gres_conf("Name=gpu File=/dev/nvidia[7-8]"),
            &["gres.conf:1", "cannot use /dev/nvidia8"],
        ),
    ]);
}

#[test]
fn thread_numbers_get_the_cores_to_write() {
    if slurm_lacks_hwloc() {
        return;
    }
    let setup = node("", "Name=gpu File=/dev/nvidia0 CPUs=0-17,36-53")
        .node(
            "n1",
            "Sockets=2 CoresPerSocket=18 ThreadsPerCore=2 Gres=gpu:1",
        )
        .topology(2, 18, 2);
    if slurm_is_at_least("24.11") {
        return broken(vec![(setup, &["write Cores=0-17"])]);
    }
    assert!(check(&setup.start()).ok().contains("write Cores=0-17"));
}

#[test]
fn sound_setups_as_people_write_them_pass_and_come_up() {
    let wild = "#### GPUs — réservées ####\r\nNODENAME=n[0-1],x   name=gpu \\\n  TYPE = a100 file=\"/dev/nvidia[0-0]\"   # première\r\n\
                include more.conf\nNodeName=other Name=gpu File=/dev/absent[0-3]\nNodeName=n2 AutoDetect=off";
    let more =
        "Name=gpu Type=a100 File=/dev/nvidia1,/dev/nvidia2 Cores=0-31\nName=gpu_mem Count=3K";
    let mixed = machine([
        sliced_card(0, 2, "3g.20gb", 19968),
        card("NVIDIA A100", 1, 40960),
    ]);
    let slices = "AutoDetect=nvml\nName=gpu Type=a100 File=/dev/nvidia1\nName=gpu_mem Count=80000";
    let files = "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia2,/dev/nvidia3\nName=gpu MultipleFiles=/dev/nvidia1,/dev/nvidia4,/dev/nvidia5";
    for setup in [
        sound(),
        node("gpu:a100:3,gpu_mem:3K", wild)
            .file("more.conf", more)
            .with("GresTypes=")
            .line("grestypes = gpu,gpu_mem # both"),
        node("gpu:3g.20gb:2,gpu:a100:1,gpu_mem:80000", slices)
            .driver(mixed)
            .our_gpu_plugin(),
        node("gpu:2,gpu_mem:2000", files),
        node("gpu:1", "Name=gpu File=/dev/tty0")
            .device("/dev/tty0 c 4 0")
            .stock("gpu"),
    ] {
        let cluster = setup
            .constrain_devices()
            .line("PartitionName=DEFAULT DefaultTime=8:00:00")
            .prepare();
        finds_nothing(&cluster);
        cluster.start_controller();
        cluster.start_nodes();
        cluster.start_watchdog("n1");
        finds_nothing(&cluster);
        cluster.user("sgpumem check && srun --gres=gpu:1 true").ok();
    }
}

#[test]
fn what_runs_but_does_not_keep_its_promises() {
    let cluster = sound().driver(equal_cards(2, 1000)).start();
    finds(
        &cluster,
        &[
            "the watchdog is not running",
            "warning: /run/cluster/cgroup.conf: without ConstrainDevices",
        ],
    );
    cluster.start_watchdog("n1");
    check(&cluster).ok();
    cluster
        .admin(&format!("rm {ROOT}/lib/slurm-gpu-mem/libgpu_mem_guard.so"))
        .ok();
    finds(&cluster, &["the guard is missing"]);
    cluster.edit(|setup| {
        setup
            .site("Guard=no")
            .node("n1", "Gres=gpu:2,gpu_mem:1800")
            .gres_conf(TWO_GPUS)
    });
    finds(
        &cluster,
        &["slurmd last loaded an older config: /dev/nvidia0 with 1000 MiB"],
    );
    cluster.stop("n1");
    cluster.restart_controller();
    cluster.start_nodes();
    check(&cluster).ok();
    cluster.edit(|setup| setup.with("JobSubmitPlugins=all_partitions,gpu_mem"));
    finds(
        &cluster,
        &["slurmctld runs an older config, with JobSubmitPlugins=gpu_mem"],
    );

    finds(
        &node("gpu:no_consume:1", "Name=gpu File=/dev/nvidia0").prepare(),
        &["gpu:no_consume does not share a card"],
    );
}

#[test]
fn jobs_that_would_each_take_all_of_the_hosts_memory() {
    let cluster = sound().with("SelectTypeParameters=").start();
    assert!(check(&cluster).ok().contains("such as DefMemPerCPU"));
    cluster.submit("--gres=gpu_mem:100").runs();
    cluster.submit("--gres=gpu_mem:100").waits();
    cluster.edit(|setup| setup.with("DefMemPerCPU=10"));
    assert!(!check(&cluster).ok().contains("DefMemPerCPU"));
}

#[test]
fn a_card_cut_from_four_slices_to_three_is_seen_before_any_restart() {
    let cluster = Setup::empty()
        .driver(machine([sliced_card(0, 4, "1g.10gb", 9728)]))
        .prepare();
    crate::discovery::configure_as_printed(&cluster, "");
    cluster.start_controller();
    cluster.start_nodes();
    cluster.edit(|setup| setup.driver(machine([sliced_card(0, 3, "2g.10gb", 9856)])));
    finds(
        &cluster,
        &[
            "will drain",
            "Gres=gpu:2g.10gb:3,gpu_mem:2g.10gb:29568",
            "NodeName=n1 Name=gpu_mem Type=2g.10gb Count=29568",
        ],
    );
}

#[test]
fn a_plugin_for_another_slurm_stops_slurmd_before_it_starts() {
    let cluster = sound().start_controller();
    let before_slurmd = || cluster.admin("SLURMD_NODENAME=n1 sgpumem check --before-slurmd");
    assert_eq!(before_slurmd().ok(), "");
    cluster.change_plugin_version("gres_gpu_mem.so");
    let ran = before_slurmd();
    assert!(
        !ran.success && ran.stdout.contains("is built for Slurm 21.08.0"),
        "{ran:?}"
    );
    finds(
        &cluster,
        &["gres_gpu_mem.so: it is built for Slurm 21.08.0"],
    );
    // This is what the check prevents.
    cluster.start_nodes();
    cluster
        .user("srun --gres=gpu_mem:600 true")
        .refused("n1 registered without gres_gpu_mem.so");

    let cluster = sound().with("JobSubmitPlugins=").prepare();
    assert!(
        cluster
            .admin("SLURMD_NODENAME=n1 sgpumem check --before-slurmd")
            .stdout
            .contains("JobSubmitPlugins=gpu_mem")
    );
}

/// An administrator adds a stand-in GPU to a running cluster, one step at a time.
#[test]
fn first_setup() {
    let cluster = node("", "")
        .node("n1", "")
        .stock("")
        .device("/dev/tty0 c 4 0")
        .start();
    let request = || cluster.user("srun --immediate=5 --gres=gpu:1 printenv CUDA_VISIBLE_DEVICES");

    cluster.edit(|setup| {
        setup
            .node("n1", "Gres=gpu:1")
            .gres_conf("Name=gpu File=/dev/tty0")
    });
    request().refused("Invalid generic resource (gres) specification");
    finds(
        &cluster,
        &[
            "Invalid generic resource (gres) specification",
            "write GresTypes=gpu",
            "restart slurmctld",
        ],
    );

    cluster.edit(|setup| setup.with("GresTypes=gpu"));
    finds(
        &cluster,
        &["slurmctld runs an older config", "restart slurmctld"],
    );
    if slurm_is_at_least("23.11") {
        test_cluster::skipped("the reconfigure that is not enough, as from 23.11 it is a restart");
    } else {
        cluster.admin("scontrol reconfigure");
        cluster.wait_for(&format!(
            "grep 'GresPlugins changed from (null) to gpu ignored' {ROOT}/log/slurmctld"
        ));
        finds(
            &cluster,
            &[
                "GresPlugins changed from (null) to gpu ignored",
                "restart slurmctld",
            ],
        );
    }

    cluster.stop("slurmctld");
    cluster.start_controller();
    cluster.wait_for("sinfo -h -o %E | grep 'count reported lower than configured (0 < 1)'");
    finds(&cluster, &["(0 < 1)", "restart slurmd on the node"]);

    cluster.stop("n1");
    cluster.spawn_node("n1");
    cluster.wait_for("scontrol -o show node n1 | grep -v INVALID_REG");
    if !check(&cluster).success {
        finds(
            &cluster,
            &[
                "Slurm does not undo a drain",
                "scontrol update NodeName=n1 State=RESUME",
            ],
        );
        cluster
            .admin("scontrol update NodeName=n1 State=RESUME")
            .ok();
    }
    cluster.wait_for_node("n1");
    finds_nothing(&cluster);
    assert_eq!(request().ok(), "0");
}

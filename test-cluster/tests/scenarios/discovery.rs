//! GPUs found through NVML, on a simulated driver. Each job asks CUDA which card it has.

use serde_json::{Value, json};
use test_cluster::driver::{card, cards_named, equal_cards, machine, sliced_card, with};
use test_cluster::{
    Cluster, Hosts, Job, ROOT, Setup, skipped, slurm_has_plugin, slurm_is_at_least,
    slurm_lacks_hwloc,
};

const ASK_CUDA: &str = "gpu-client uuids";

#[track_caller]
fn really_on(job: &Job<Cluster>) -> String {
    cards_named(job.runs().output().lines().next().unwrap_or_default())
}

/// The card of each task, sorted.
#[track_caller]
fn srun_is_on(cluster: &Cluster, options: &str) -> Vec<String> {
    cluster
        .user(&format!(
            "set -o pipefail; srun {options} {ASK_CUDA} | sort"
        ))
        .ok()
        .lines()
        .map(cards_named)
        .collect()
}

#[track_caller]
fn all_on_different_cards(cluster: &Cluster, gres: &str, count: usize) {
    let jobs: Vec<_> = (0..count)
        .map(|_| cluster.submit_script(&format!("--gres={gres}"), ASK_CUDA))
        .collect();
    let cards: std::collections::BTreeSet<_> = jobs.iter().map(really_on).collect();
    assert_eq!(cards.len(), count, "{cards:?}");
    cluster.submit(&format!("--gres={gres}")).waits();
    cluster.user("scancel -p all").ok();
    cluster.wait_for_empty_queue();
}

fn detected(gres: &str, gpus: Value) -> Setup {
    Setup::one_node(gres, "AutoDetect=nvml")
        .driver(gpus)
        .our_gpu_plugin()
}

fn two_sliced(slices: u32, profile: &str, mib: u64) -> Value {
    machine([0, 1].map(|minor| sliced_card(minor, slices, profile, mib)))
}

/// Writes what `sgpumem config` prints for a new node, with only the address that the loopback cluster needs.
#[track_caller]
pub fn configure_as_printed(cluster: &Cluster, options: &str) {
    let printed = |file| {
        cluster
            .user(&format!("sgpumem config --node n1 {options} --only {file}"))
            .ok()
    };
    let (slurm_conf, gres_conf) = (printed("slurm.conf"), printed("gres.conf"));
    cluster.edit(|setup| {
        let add = |setup: Setup, line: &str| match line.strip_prefix("NodeName=n1 ") {
            Some(node) => setup.node("n1", node),
            None => setup.with(line),
        };
        let lines = slurm_conf.lines().filter(|line| !line.starts_with('#'));
        lines.fold(setup.gres_conf(&gres_conf), add)
    });
}

#[test]
fn fourteen_slices_on_two_sockets() {
    if slurm_lacks_hwloc() {
        return;
    }
    let mut gpus = two_sliced(7, "1g.5gb", 4864);
    gpus["gpus"][0]["cpus"] = json!(Vec::from_iter(0..16));
    gpus["gpus"][1]["cpus"] = json!(Vec::from_iter(16..32));
    let cluster = detected("", gpus)
        .topology(2, 16, 1)
        .node(
            "n1",
            "Sockets=2 CoresPerSocket=16 Gres=gpu:1g.5gb:14,gpu_mem:1g.5gb:68096",
        )
        .start();
    assert!(
        cluster
            .admin("sinfo -h -o %G")
            .ok()
            .starts_with("gpu:1g.5gb:14(S:0-1)")
    );
    all_on_different_cards(&cluster, "gpu:1", 14);
    let ten = srun_is_on(&cluster, "--gres=gpu:1g.5gb:10").remove(0);
    assert_eq!(
        ten.split(',')
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        10,
        "{ten}"
    );
    // More shares than slices, so some slice holds two.
    let shares = [(); 15].map(|()| cluster.submit("--gres=gpu_mem:2G"));
    assert!(shares.iter().all(|share| share.card().starts_with("MIG-")));
}

#[test]
fn four_slices_on_one_socket_with_cgroups() {
    let cluster = detected("gpu:4,gpu_mem:79872", two_sliced(2, "3g.20gb", 19968))
        .constrain_devices()
        .start();
    all_on_different_cards(&cluster, "gpu:1", 4);
    all_on_different_cards(&cluster, "gpu_mem:10G", 4);
    // Each task may open only its own slice, so its UUID must be that one's.
    assert_eq!(
        srun_is_on(&cluster, "-n4 --gpus-per-task=1"),
        ["0.1", "0.2", "1.1", "1.2"]
    );
}

fn mixed() -> Value {
    machine([
        sliced_card(1, 2, "3g.20gb", 19968),
        card("NVIDIA A100-SXM4-40GB", 0, 40960),
    ])
}

#[test]
fn whole_and_sliced_cards_on_one_node() {
    let cluster = detected(
        "gpu:a100:1,gpu:3g.20gb:2,gpu_mem:a100:40960,gpu_mem:3g.20gb:39936",
        mixed(),
    )
    .start();
    assert_eq!(srun_is_on(&cluster, "--gres=gpu:a100:1"), ["1"]);
    assert_eq!(srun_is_on(&cluster, "--gres=gpu_mem:30G"), ["1"]);
    assert_eq!(srun_is_on(&cluster, "--gres=gpu:3g.20gb:2"), ["0.1,0.2"]);
    all_on_different_cards(&cluster, "gpu:1", 3);
}

#[test]
fn what_sgpumem_config_prints_brings_the_node_up_with_either_gpu_plugin() {
    if slurm_lacks_hwloc() {
        return;
    }
    let near = |gpu, cpus: std::ops::Range<u32>, to| {
        with(
            with(gpu, "cpus", json!(Vec::from_iter(cpus))),
            "links",
            json!([to, to]),
        )
    };
    let linked = machine([
        near(
            with(card("Tesla T4", 1, 15360), "reserved_mib", json!(360)),
            0..8,
            1,
        ),
        near(card("NVIDIA L4", 0, 23034), 8..16, 0),
    ]);
    for (gpus, count, line) in [
        (
            linked,
            2,
            "Name=gpu Type=tesla_t4 File=/dev/nvidia1 Cores=0-3 Links=-1,2",
        ),
        (
            mixed(),
            3,
            "Type=3g.20gb MultipleFiles=/dev/nvidia1,/dev/nvidia-caps/nvidia-cap147,/dev/nvidia-caps/nvidia-cap148",
        ),
    ] {
        for plugin in [Setup::our_gpu_plugin, std::convert::identity] {
            let cluster = plugin(
                Setup::empty()
                    .stock("gpu")
                    .driver(gpus.clone())
                    .topology(2, 4, 2),
            )
            .prepare();
            configure_as_printed(&cluster, "--reserve 500M");
            assert!(
                cluster
                    .admin(&format!("cat {ROOT}/gres.conf"))
                    .ok()
                    .contains(line)
            );
            cluster.start_controller();
            cluster.start_nodes();
            all_on_different_cards(&cluster, "gpu:1", count);
            assert_eq!(srun_is_on(&cluster, "--gres=gpu_mem:22000"), ["1"]);
        }
    }
}

#[test]
fn sgpumem_config_offers_stand_ins_when_asked() {
    let cluster = Setup::empty().stock("gpu").prepare();
    configure_as_printed(&cluster, "--stand-ins");
    cluster
        .admin(&format!("sed -n 's/^#   //p' {ROOT}/gres.conf | sh -e"))
        .ok();
    cluster.start_controller();
    cluster.start_nodes();
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:24G", &["CUDA_VISIBLE_DEVICES"]),
        "0"
    );
}

#[test]
fn four_steps_at_once_get_four_cards() {
    if slurm_lacks_hwloc() {
        return;
    }
    let cores = if slurm_is_at_least("24.11") {
        ["Cores=0-17", "Cores=18-35"]
    } else {
        ["CPUs=0-17,36-53", "CPUs=18-35,54-71"]
    };
    for (minors, confined) in [
        ([0, 1, 2, 3], false),
        ([1, 3, 4, 7], false),
        ([1, 3, 4, 7], true),
    ] {
        let line = |at: usize| {
            format!(
                "Name=gpu Type=v100 File=/dev/nvidia{} {}\n",
                minors[at],
                cores[at / 2]
            )
        };
        let setup = Setup::one_node("", &(0..4).map(line).collect::<String>())
            .node(
                "n1",
                "Sockets=2 CoresPerSocket=18 ThreadsPerCore=2 Gres=gpu:v100:4",
            )
            .with("SelectTypeParameters=CR_Core,CR_ONE_TASK_PER_CORE")
            .topology(2, 18, 2)
            .driver(machine(
                minors.map(|minor| card("Tesla V100-SXM2-32GB", minor, 32768)),
            ))
            .our_gpu_plugin();
        let cluster = if confined {
            setup.constrain_devices()
        } else {
            setup
        }
        .start();
        let task = format!(
            "echo $CUDA_VISIBLE_DEVICES $SLURM_STEP_GPUS $({ASK_CUDA} | cut -c2) >>steps; until [ $(wc -l <steps) = 4 ]; do sleep 0.1; done"
        );
        let script = format!(
            "for step in 1 2 3 4; do srun --gres=gpu:1 -n1 --exclusive sh -c '{task}' & done; wait"
        );
        assert_eq!(
            cluster.submit_script("--gres=gpu:4 -n4", &script).card(),
            "0,1,2,3"
        );
        let expected: Vec<_> = (0..4)
            .map(|card| format!("{} {card} {card}", if confined { 0 } else { card }))
            .collect();
        assert_eq!(cluster.admin("sort steps").ok(), expected.join("\n"));
    }
}

#[test]
fn slurms_own_nvml_plugin_finds_the_cards_for_shares() {
    if !slurm_has_plugin("gpu_nvml.so") {
        return skipped("it was built without NVML");
    }
    if slurm_lacks_hwloc() {
        return;
    }
    let near_all = |minor| with(card("NVIDIA L4", minor, 1000), "cpus", json!([0, 1, 2, 3]));
    let node = "Sockets=1 CoresPerSocket=4 Gres=gpu:l4:3,gpu_mem:3000";
    let setup = Setup::empty()
        .node("n1", node)
        .gres_conf("AutoDetect=nvml")
        .topology(1, 4, 1);
    let cluster = setup.driver(machine([2, 0, 1].map(near_all))).start();
    assert!(
        cluster
            .log("n1")
            .contains("3 GPU system device(s) detected")
    );
    all_on_different_cards(&cluster, "gpu_mem:600", 3);
    let jobs = ["gpu_mem:600", "gpu:1", "gpu_mem:600"]
        .map(|gres| cluster.submit_script(&format!("--gres={gres}"), ASK_CUDA));
    let mut cards = jobs.each_ref().map(really_on);
    cards.sort();
    assert_eq!(cards, ["0", "1", "2"]);
}

#[test]
fn minor_numbers_in_another_order_and_changed_by_a_reboot() {
    let gpus = |minors: [u32; 3]| machine(minors.map(|minor| card("NVIDIA L4", minor, 1000)));
    for plugin in [Setup::our_gpu_plugin, std::convert::identity] {
        let cluster = plugin(Setup::equal(1, 3, 1000).driver(gpus([2, 0, 1]))).start();
        // The cards behind /dev/nvidia0, 1 and 2.
        for (minors, expected) in [([2, 0, 1], ["1", "2", "0"]), ([1, 2, 0], ["2", "0", "1"])] {
            cluster.edit(|setup| setup.driver(gpus(minors)));
            cluster.restart_node("n1");
            let jobs = ["gpu_mem:600", "gpu:1", "gpu_mem:600"]
                .map(|gres| cluster.submit_script(&format!("--gres={gres}"), ASK_CUDA));
            for job in &jobs {
                assert_eq!(
                    really_on(job),
                    expected[job
                        .variable("SLURM_JOB_GPUS")
                        .unwrap()
                        .parse::<usize>()
                        .unwrap()]
                );
            }
            jobs.iter().for_each(Job::finish);
        }
    }
}

#[test]
fn unequal_cards_share_one_count_by_their_real_sizes() {
    let gpus = machine([card("Tesla T4", 0, 15360), card("NVIDIA A100", 1, 40960)]);
    let cluster = Setup::one_node("gpu:2,gpu_mem:56320", "Name=gpu File=/dev/nvidia[0-1]")
        .driver(gpus)
        .site("DeviceNames = UUID")
        .start();
    assert_eq!(srun_is_on(&cluster, "--gres=gpu_mem:40G"), ["1"]);
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:15G", &["CUDA_VISIBLE_DEVICES"]),
        "GPU-00000000-0000-0000-0000-000000000000"
    );
    cluster
        .user("srun --gres=gpu_mem:41G true")
        .refused("the largest has 40960 MiB");
}

/// Cards 0 and 2 are linked. Card 0 is near part of socket 0, and the others near socket 1.
fn linked_cards() -> Setup {
    let mut gpus = equal_cards(3, 1000);
    for (card, cpus, links) in [
        (0, json!([0, 1]), json!([2, 2])),
        (1, json!([4]), json!([])),
        (2, json!([4]), json!([0, 0])),
    ] {
        (gpus["gpus"][card]["cpus"], gpus["gpus"][card]["links"]) = (cpus, links);
    }
    detected("", gpus)
        .topology(2, 4, 1)
        .node("n1", "Sockets=2 CoresPerSocket=4 Gres=gpu:3")
}

#[test]
fn detection_gives_whole_sockets_and_links_and_checks_explicit_lines() {
    if slurm_lacks_hwloc() {
        return;
    }
    let printed = linked_cards()
        .with("DebugFlags=Gres")
        .prepare()
        .admin("slurmd -G -N n1 2>&1")
        .ok();
    for (cores, links) in [("0-3", "-1,0,2"), ("4-7", "0,-1,0"), ("4-7", "2,0,-1")] {
        let is_it = |line: &str| {
            line.contains(&format!("Cores={cores} ")) && line.contains(&format!("Links={links}"))
        };
        assert!(printed.lines().any(is_it), "{printed}");
    }
    for (wrong, fix) in [
        ("Cores=4-7", "write Cores=0-3"),
        ("Links=-1,1,0", "write Links=-1,0,2"),
    ] {
        let setup = linked_cards().gres_conf(&format!(
            "AutoDetect=nvml\nName=gpu File=/dev/nvidia0 {wrong}"
        ));
        setup.prepare().node_refuses("n1", &[fix]);
    }
}

#[test]
fn compute_instances_of_one_slice_divide_its_memory() {
    let instance = |ci| json!({ "profile": "1c.2g.10gb", "memory_mib": 9856, "gi": 3, "ci": ci });
    let gpus = machine([with(
        card("NVIDIA A100", 0, 40960),
        "slices",
        json!([instance(0), instance(1)]),
    )]);
    detected("gpu:2,gpu_mem:19712", gpus)
        .prepare()
        .node_refuses("n1", &["write gpu_mem:9856"]);
}

#[test]
fn no_job_launch_asks_nvml() {
    let cluster = detected("gpu:2,gpu_mem:2000", equal_cards(2, 1000)).start();
    let sessions = || {
        cluster
            .admin(&format!("cat {ROOT}/driver/state/nvml-sessions"))
            .ok()
    };
    let at_load = sessions();
    cluster
        .submit_script("--gres=gpu_mem:500", "srun true")
        .finish();
    cluster
        .user("srun -n2 --gres=gpu:2 --gpu-bind=single:1 true")
        .ok();
    assert_eq!((at_load.lines().count(), sessions()), (2, at_load.clone()));
}

#[test]
fn a_sick_driver_or_changed_hardware_is_named() {
    let two = || equal_cards(2, 1000);
    let second = |key, value| {
        let mut gpus = two();
        gpus["gpus"][1][key] = value;
        gpus
    };
    let listed = |gpus| {
        Setup::equal(1, 2, 1000)
            .driver(gpus)
            .site("DriverTimeout=1")
    };
    let found = |gpus| detected("gpu:2,gpu_mem:2000", gpus);
    let typed = Setup::one_node(
        "gpu:t4:1,gpu:l4:1",
        "Name=gpu Type=t4 File=/dev/nvidia0\nName=gpu Type=l4 File=/dev/nvidia1",
    );
    let unordered = Setup::equal(1, 2, 1000).driver(machine([
        card("Tesla T4", 1, 1000),
        card("NVIDIA L4", 0, 2000),
    ]));
    for (setup, words) in [
        (
            listed(with(two(), "fault", json!("version_mismatch"))),
            "driver version mismatch",
        ),
        (
            found(with(two(), "fault", json!("version_mismatch"))),
            "driver version mismatch",
        ),
        (
            listed(with(two(), "fault", json!("hang"))),
            "the driver hangs",
        ),
        (
            listed(with(two(), "fault", json!("not_loaded"))),
            "driver is not loaded",
        ),
        (
            listed(second("lost", json!(true))),
            "GPU 1: the card is lost",
        ),
        (
            listed(equal_cards(1, 1000)),
            "/dev/nvidia1, which is no whole GPU; the driver has 1 x nvidia_l4",
        ),
        (found(equal_cards(1, 1000)), "if a card is lost"),
        (
            listed(second("exclusive", json!(true))),
            "nvidia-smi -i 1 -c DEFAULT",
        ),
        (
            listed(equal_cards(2, 999)),
            "write gpu_mem:1998 in slurm.conf",
        ),
        (
            detected("gpu:2,gpu_mem:80G", equal_cards(2, 40960)),
            "write gpu_mem:81920 in slurm.conf",
        ),
        (
            detected("gpu:1g.5gb:8", two_sliced(3, "2g.10gb", 9856)),
            "the driver has 6 x 2g.10gb; if a card is lost or its slices",
        ),
        (
            listed(two_sliced(2, "3g.20gb", 19968)),
            "its slices or partitions have changed",
        ),
        (
            typed.our_gpu_plugin().driver(machine([
                card("Tesla T4", 1, 1000),
                card("NVIDIA L4", 0, 1000),
            ])),
            "but it is a nvidia_l4",
        ),
        (unordered, "the driver's order"),
        (
            found(two()).gres_conf("AutoDetect=nvml\nName=gpu File=/dev/nvidia[1-2]"),
            "/dev/nvidia2, which is no whole GPU",
        ),
        (
            Setup::one_node("gpu:1", "AutoDetect=nvml").our_gpu_plugin(),
            "there is no NVIDIA driver",
        ),
    ] {
        setup.prepare().node_refuses("n1", &[words]);
    }
}

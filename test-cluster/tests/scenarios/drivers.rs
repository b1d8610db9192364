//! Old drivers, new drivers, cards with no memory of their own, and resetting a card.

use serde_json::{Value, json};
use test_cluster::driver::{card, equal_cards, machine, sliced_card, with};
use test_cluster::{Hosts, ROOT, Setup};

use crate::discovery::configure_as_printed;
use crate::enforcement::{holding, loses_a_process, setup, watched};

fn of_version(machine: Value, version: &str) -> Value {
    with(machine, "driver_version", json!(version))
}

#[test]
fn an_old_driver_and_a_card_with_no_memory_are_named_by_slurmd_check_and_config() {
    let gb10 = machine([with(
        card("NVIDIA GB10", 0, 8192),
        "integrated",
        json!(true),
    )]);
    for (machine, cause) in [
        (
            of_version(equal_cards(1, 8192), "470.256.02"),
            "the NVIDIA driver is 470.256.02, which is too old",
        ),
        (gb10, "/dev/nvidia0 (nvidia_gb10) has no memory of its own"),
    ] {
        let cluster = Setup::equal(1, 1, 8192).driver(machine).start_controller();
        cluster.node_refuses("n1", &[cause]);
        cluster.user("sgpumem config --node n1").refused(cause);
        let checked = cluster.admin("SLURMD_NODENAME=n1 sgpumem check");
        assert!(
            !checked.success && checked.stdout.contains(cause),
            "{checked:?}"
        );
    }
}

#[test]
fn a_card_with_no_memory_is_still_found_as_a_whole_gpu() {
    let gb10 = machine([with(
        card("NVIDIA GB10", 0, 8192),
        "integrated",
        json!(true),
    )]);
    let cluster = Setup::one_node("gpu:1", "AutoDetect=nvml")
        .driver(gb10)
        .our_gpu_plugin()
        .start();
    assert_eq!(cluster.submit("--gres=gpu:1").card(), "0");
}

/// 535.54 has a process record of its own in the `_v3` listings, and 615 new rules for MIG.
#[test]
fn shares_of_slices_are_held_on_the_oldest_the_oddest_and_the_newest_driver() {
    for version in ["510.47.03", "535.54.03", "615.00.00"] {
        let sliced = with(
            machine([sliced_card(0, 2, "3g.20gb", 19968)]),
            "context_mib",
            json!(100),
        );
        let cluster = Setup::empty().driver(of_version(sliced, version)).prepare();
        configure_as_printed(&cluster, "");
        cluster.edit(|setup| {
            let gres = "Gres=gpu:3g.20gb:2,gpu_mem:3g.20gb:39936";
            setup.node("n1", gres)
        });
        cluster.start_controller();
        cluster.start_nodes();
        cluster.start_watchdog("n1");
        let neighbours =
            [(); 2].map(|()| cluster.submit_script("--gres=gpu_mem:1G", &holding("alloc:924")));
        for job in &neighbours {
            assert_eq!(
                cluster.user(&format!("cat {}.held", job.runs().id)).ok(),
                "ok",
                "{version}"
            );
        }
        let evader = cluster.submit_script("--gres=gpu_mem:1G", &holding("bypass alloc:2000"));
        loses_a_process(&evader, "it uses 2100 MiB");
        neighbours.iter().for_each(|job| job.finish());
    }
}

#[test]
fn the_watchdog_blocks_no_reset_of_a_card_while_the_node_has_no_gpu_job() {
    let cluster = watched(setup(1).site(&format!("MetricsFile={ROOT}/work/gpu.prom")));
    // The simulated driver's stand-in for a reset, which any open NVML session blocks.
    let reset = format!("flock --nonblock {ROOT}/driver/state/reset true");
    let sessions = format!("grep -c sgpumem {ROOT}/driver/state/nvml-sessions");
    let on_cpus = cluster.submit("");
    on_cpus.runs();
    // Two writes of the metrics are a whole turn of the watchdog's chores.
    for _ in 0..2 {
        cluster.wait_for("grep card_size_bytes{ gpu.prom && rm gpu.prom");
    }
    assert_eq!(cluster.admin(&sessions).stdout, "0");

    for gres in ["gpu_mem:1G", "gpu:1"] {
        let job = cluster.submit_script(&format!("--gres={gres}"), &holding("bypass alloc:412"));
        cluster.wait_for(&format!(
            "grep 'card_used_bytes{{.* {}$' gpu.prom",
            512 << 20
        ));
        assert!(!cluster.admin(&reset).success);
        job.finish();
        cluster.wait_for(&format!(
            "{reset} && ! grep -q card_used_bytes{{ gpu.prom && echo idle"
        ));
    }
}

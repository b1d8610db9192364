//! Setups that stock Slurm runs with `shard`. We run each, or `check` and the daemons name the same cause.

use serde_json::json;
use test_cluster::driver::{card, cards_named, equal_cards, machine, sliced_card, with};
use test_cluster::{Hosts, ROOT, Setup, slurm_is_at_least, slurm_lacks_hwloc};

use crate::cards;
use crate::check::{broken, check, finds};

const TWO_GPUS: &str = "Name=gpu File=/dev/nvidia[0-1]";

#[test]
fn numbers_of_threads_on_the_gpu_lines() {
    if slurm_lacks_hwloc() {
        return;
    }
    let setup = Setup::empty()
        .topology(2, 4, 2)
        .node(
            "n1",
            "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:2,gpu_mem:2000",
        )
        .gres_conf(
            "Name=gpu File=/dev/nvidia0 CPUs=0-3,8-11\nName=gpu File=/dev/nvidia1 CPUs=4-7,12-15",
        );
    let words = ["CPUs= is \"0-3,8-11\"", "write Cores=0-3"];
    if slurm_is_at_least("24.11") {
        let cluster = setup.prepare();
        finds(&cluster, &words);
        return cluster.node_refuses("n1", &words);
    }
    let cluster = setup.start();
    let said = check(&cluster).ok();
    assert!(
        words
            .iter()
            .all(|word| said.contains(word) && cluster.log("n1").contains(word)),
        "{said}"
    );
    let shares = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(cards(&shares), ["0", "1"]);
    // Cores that the controller ignored would make it forget the cards here.
    cluster.restart_controller();
    cluster.restart_node("n1");
    cluster.submit("--gres=gpu_mem:600").waits();
}

#[test]
fn count_only_on_gpu_mem() {
    let cluster = Setup::equal(1, 2, 1000)
        .gres_conf(&format!(
            "{TWO_GPUS}\nName=gpu_mem Count=2000 Flags=CountOnly"
        ))
        .start();
    finds(
        &cluster,
        &[
            "gres.conf:2: with Flags=CountOnly",
            "gres.conf:2: replace with: Name=gpu_mem Count=2000",
        ],
    );
    let before_slurmd = cluster.admin("SLURMD_NODENAME=n1 sgpumem check --before-slurmd");
    assert!(
        !before_slurmd.success && before_slurmd.stdout.contains("Flags=CountOnly"),
        "{before_slurmd:?}"
    );
    cluster
        .user("srun --gres=gpu_mem:600 true")
        .refused("Flags=CountOnly");
}

#[test]
fn slices_listed_by_their_card_and_gpu_instance() {
    let line =
        |cap| format!("Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap{cap}\n");
    let cluster = Setup::one_node("gpu:2,gpu_mem:9728", &(line(21) + &line(12)))
        .driver(machine([sliced_card(0, 2, "1g.5gb", 4864)]))
        .constrain_devices()
        .start();
    cluster.start_watchdog("n1");
    check(&cluster).ok();
    let shares = [(); 2].map(|()| cluster.submit_script("--gres=gpu_mem:4G", "gpu-client uuids"));
    assert_eq!(
        shares.map(|share| cards_named(&share.runs().output())),
        ["0.2", "0.1"]
    );

    let instance = |ci| json!({ "profile": "1c.2g.10gb", "memory_mib": 9856, "gi": 1, "ci": ci });
    let divided = with(
        card("NVIDIA A100", 0, 40960),
        "slices",
        json!([instance(0), instance(1)]),
    );
    let setup = Setup::one_node("gpu:1,gpu_mem:4928", &line(12)).driver(machine([divided]));
    broken(vec![(setup, &["a GPU instance with 2 compute instances"])]);
}

#[test]
fn a_render_node_is_named_by_its_position() {
    let cluster = Setup::one_node("gpu:1,gpu_mem:1000", "Name=gpu File=/dev/dri/renderD128")
        .kernel_files("mkdir -p /dev/dri; mknod /dev/dri/renderD128 c 226 128")
        .start();
    for request in ["--gres=gpu_mem:600", "--gres=gpu:1"] {
        assert_eq!(cluster.srun_sees(request, &["CUDA_VISIBLE_DEVICES"]), "0");
    }
}

#[test]
fn a_confined_job_beside_a_card_that_slurm_does_not_manage() {
    let cluster = Setup::one_node("gpu:1,gpu_mem:1000", "Name=gpu File=/dev/nvidia1")
        .driver(equal_cards(2, 1000))
        .constrain_devices()
        .start();
    for gres in ["gpu_mem:600", "gpu:1"] {
        let uuids = cluster
            .user(&format!("srun --gres={gres} gpu-client uuids"))
            .ok();
        assert_eq!(cards_named(&uuids), "1");
    }
}

#[test]
fn a_name_in_capitals_in_gres_conf() {
    let setup = Setup::one_node(
        "gpu:2,gpu_mem:2000",
        "Name=GPU File=/dev/nvidia[2-3]\nName=GPU_MEM Count=2000",
    );
    broken(vec![(setup.clone(), &["gres.conf:1", "write Name=gpu"])]);
    let cluster = setup.our_gpu_plugin().start();
    check(&cluster).ok();
    let jobs = ["gpu_mem:600", "gpu:1"].map(|gres| cluster.submit(&format!("--gres={gres}")));
    assert_eq!(cards(&jobs), ["2", "3"]);
}

#[test]
fn links_that_the_driver_contradicts() {
    let linked = |minor, other| {
        with(
            card("NVIDIA L4", minor, 1000),
            "links",
            json!([other, other]),
        )
    };
    let cluster = Setup::one_node(
        "gpu:2,gpu_mem:2000",
        "AutoDetect=nvml\nName=gpu File=/dev/nvidia0 Links=-1,1",
    )
    .driver(machine([linked(0, 1), linked(1, 0)]))
    .our_gpu_plugin()
    .prepare();
    finds(&cluster, &["gres.conf:2", "write Links=-1,2"]);
    cluster.node_refuses("n1", &["write Links=-1,2"]);
}

#[test]
fn a_dry_run_does_not_hide_that_slurmd_is_stale() {
    let cluster = Setup::equal(1, 2, 1000).start();
    cluster.edit(|setup| setup.gres_conf("Name=gpu File=/dev/nvidia[2-3]"));
    for options in ["-G -N n1", "-vGNn1"] {
        let printed = cluster.admin(&format!("slurmd {options} 2>&1")).ok();
        assert!(printed.contains("/dev/nvidia3"), "{printed}");
        finds(
            &cluster,
            &["slurmd last loaded an older config: /dev/nvidia0 with 1000 MiB"],
        );
    }
    cluster.restart_node("n1");
    check(&cluster).ok();
}

#[test]
fn one_cards_size_as_the_count_for_four() {
    let cluster = Setup::one_node("gpu:4,gpu_mem:81920", "Name=gpu File=/dev/nvidia[0-3]")
        .driver(equal_cards(4, 81920))
        .prepare();
    let said = check(&cluster).ok();
    assert!(
        said.contains("each offers about 20480 MiB")
            && said.contains("write gpu_mem:327680 in slurm.conf"),
        "{said}"
    );
}

#[test]
fn a_value_with_a_semicolon_gets_a_whole_message() {
    let cluster = Setup::equal(1, 2, 1000).site("Guard=\"yes; no\"").prepare();
    finds(
        &cluster,
        &["Guard must be yes or no, not \"yes; no\"\n   fix: write it as in Guard=yes\n"],
    );
}

/// The cap on CPU time is far above what is needed, and only ends a run that grows too fast.
#[test]
fn huge_and_endless_configs_are_read_or_refused_under_a_cap() {
    let cluster = Setup::equal(1, 2, 1000).prepare();
    let capped = |script: &str| {
        cluster.admin(&format!("cd {ROOT}; {script}")).ok();
        cluster.admin("ulimit -v 500000 -t 60; sgpumem check")
    };
    let many_nodes = "printf 'NodeName=DEFAULT Weight=%d\\n' {1..3000} >>slurm.conf
        printf 'NodeName=c%d Gres=gpu:8,gpu_mem:8000\\n' {1..10000} >>slurm.conf
        printf '%s\\n' 'NodeName=n1 Name=gpu File=/dev/nvidia[0-1]' NodeName=c{1..10000}' Name=gpu File=/dev/nvidia'{0..7} >gres.conf";
    assert!(
        capped(many_nodes)
            .ok()
            .contains("No fault found in the config of 10001 node(s)")
    );
    for (script, words) in [
        (
            "printf 'Include gres.conf\\n%.0s' {1..10} >gres.conf",
            "gres.conf includes itself",
        ),
        (
            "for i in {1..12}; do printf \"Include $((i + 1))\\n%.0s\" {1..10} >$i; done; touch 13; echo Include 1 >gres.conf",
            "includes files more than 20000 times",
        ),
        ("truncate -s 65M gres.conf", "more than 64 MiB"),
        (
            "yes Name=a | head -c 60M >gres.conf",
            "more than 2000000 keys",
        ),
    ] {
        let ran = capped(script);
        assert!(!ran.success && ran.stdout.contains(words), "{ran:?}");
    }
}

//! What is AMD's alone: finding its cards and partitions, and ROCm's variables.

use serde_json::{Value, json};
use test_cluster::driver::{
    AMD_RESERVED_MIB, amd_card, amd_machine, amd_partitions, card, cards_named, with,
};
use test_cluster::{Cluster, Hosts, ROOT, Setup, Vendor};

use crate::enforcement::{holding, loses_a_process, watched};

/// As a processor's own graphics is: it computes in more memory than it has.
fn built_in_graphics(number: u32) -> Value {
    with(amd_card(number, 30_000), "card_mib", json!(512))
}

/// A node that has made the changes which `sgpumem config` prints. It also gives its gres.conf.
fn as_sgpumem_describes_it(machine: Value, change: fn(Setup) -> Setup) -> (Cluster, String) {
    let cluster = change(Setup::empty().node("n1", "").driver(machine)).prepare();
    let gres_conf = cluster
        .admin("sgpumem config --node n1 --only gres.conf")
        .ok();
    let node_line = cluster
        .admin("sgpumem config --node n1 | grep -o 'Gres=.*'")
        .ok();
    let gres = node_line.lines().last().unwrap();
    cluster.edit(|setup| setup.node("n1", gres).gres_conf(&gres_conf));
    cluster.start_controller();
    cluster.start_nodes();
    (cluster, gres_conf)
}

/// The cards that HIP would have in each task, and the job's two filters.
fn seen(cluster: &Cluster, options: &str) -> String {
    let script = "echo $(gpu-client hsa uuids) $ROCR_VISIBLE_DEVICES $CUDA_VISIBLE_DEVICES";
    let printed = cluster
        .user(&format!("srun {options} sh -c '{script}' | sort"))
        .ok();
    let named = |line: &str| {
        let (cards, filters) = line.split_once(' ').unwrap();
        format!("{} by {filters}", cards_named(cards))
    };
    Vec::from_iter(printed.lines().map(named)).join("; ")
}

#[test]
fn cards_and_partitions_are_counted_by_themselves() {
    let mut gpus = vec![built_in_graphics(0), amd_card(1, 65_128)];
    gpus.extend(amd_partitions(2, 4, 48_000));
    let (cluster, gres_conf) = as_sgpumem_describes_it(amd_machine(gpus), |setup| setup);
    let (whole, part) = ("Type=amd_instinct_mi210", "Type=amd_instinct_mi308x_cpx");
    let mut expected = vec![format!(
        "NodeName=n1 Name=gpu {whole} File=/dev/dri/renderD129"
    )];
    let file = |minor| format!("NodeName=n1 Name=gpu {part} File=/dev/dri/renderD{minor}");
    expected.extend((130..134).map(file));
    // The page tables of all this memory take 10 MiB more than those of a small card.
    expected.push(format!("NodeName=n1 Name=gpu_mem {whole} Count=65118"));
    expected.push(format!(
        "NodeName=n1 Name=gpu_mem {part} Count={}",
        4 * 47_990
    ));
    assert_eq!(gres_conf, expected.join("\n"));

    cluster.start_watchdog("n1");
    let checked = cluster.admin("SLURMD_NODENAME=n1 sgpumem check").ok();
    let layers = "On n1, shares of /dev/dri/renderD130, /dev/dri/renderD131, /dev/dri/renderD132, \
                  /dev/dri/renderD133 are held by the guard and the watchdog. The kernel's cap is not \
                  available: the card is cut into partitions";
    assert!(checked.contains(layers), "{checked}");

    // Partitions share ROCm's UUID, and each is still held by itself.
    let share = "--gres=gpu_mem:amd_instinct_mi308x_cpx:30G";
    let first = cluster.submit_script(share, &holding("alloc:30000"));
    first.runs();
    assert_eq!(seen(&cluster, share), "2.1 by 3 0");
    let greedy = cluster.submit_script(share, &holding("bypass alloc:31000"));
    loses_a_process(
        &greedy,
        "it uses 31000 MiB of GPU memory, and its share is 30720 MiB",
    );
    assert_eq!(first.runs().output(), "");
}

#[test]
fn partitions_that_each_report_the_whole_card_do_not_overbook_it() {
    let whole_card = |gpu| with(gpu, "memory_mib", json!(4 * (8000 + AMD_RESERVED_MIB)));
    let gpus = amd_partitions(0, 4, 8000).into_iter().map(whole_card);
    let setup = Setup::empty().node("n1", "").driver(amd_machine(gpus));
    let printed = setup.prepare().admin("sgpumem config --node n1").ok();
    assert!(printed.ends_with("Count=32000"), "{printed}");
}

#[test]
fn no_variable_filters_twice_whatever_the_flags() {
    let cluster = Vendor::Amd.setup(1, 4, 1000, 0).start();
    cluster.submit("--gres=gpu_mem:900").runs();
    for (flags, filters) in [("", "1 0"), ("amd_gpu_env", "1"), ("nvidia_gpu_env", "1")] {
        if !flags.is_empty() {
            let gpus = format!("Name=gpu Flags={flags} File=/dev/dri/renderD[128-131]");
            cluster.edit(|setup| setup.gres_conf(&format!("{gpus}\nName=gpu_mem Count=4000")));
            cluster.restart_node("n1");
        }
        assert_eq!(
            seen(&cluster, "--gres=gpu_mem:900"),
            format!("1 by {filters}")
        );
        assert!(seen(&cluster, "--gres=gpu:2").starts_with("1,2 by 1,2"));
    }
    let gpus = "Name=gpu Flags=no_gpu_env File=/dev/dri/renderD[128-131]";
    cluster.edit(|setup| setup.gres_conf(&format!("{gpus}\nName=gpu_mem Count=4000")));
    cluster.stop("n1");
    cluster.node_refuses("n1", &["leave ROCR_VISIBLE_DEVICES unset", "amd_gpu_env"]);
}

/// Ray and others have their users unset the runtime's variable, or move it to HIP's.
#[test]
fn a_share_keeps_its_card_when_its_script_changes_the_filters() {
    let cluster = Vendor::Amd.setup(1, 2, 1000, 0).start();
    cluster.submit("--gres=gpu_mem:900").runs();
    for change in ["", "export HIP_VISIBLE_DEVICES=$ROCR_VISIBLE_DEVICES;"] {
        let script = format!("{change} unset ROCR_VISIBLE_DEVICES; gpu-client uuids");
        let printed = cluster.user(&format!("srun --gres=gpu_mem:900 sh -c '{script}'"));
        assert_eq!(cards_named(&printed.ok()), "1");
    }
}

/// An OCI container may be given only some of /dev/dri, where the job's number would name another card.
#[test]
fn a_container_that_may_lack_cards_gets_rocms_uuid() {
    let cluster = Vendor::Amd.setup(1, 2, 1000, 0).start();
    cluster.submit("--gres=gpu_mem:900").runs();
    let config = r#"{"process": {"env": ["ROCR_VISIBLE_DEVICES=0"]}}"#;
    let hook = format!("srun --gres=gpu_mem:900 sgpumem container-hook oci <<<'{config}'");
    let filters = format!("{hook} | grep -o '[A-Z]*_VISIBLE_DEVICES=[^\"]*' | sort | xargs");
    assert_eq!(
        cluster.user(&filters).ok(),
        "CUDA_VISIBLE_DEVICES=0 ROCR_VISIBLE_DEVICES=GPU-1901ef0c5ba1c001"
    );
}

/// The built-in graphics is in no line of gres.conf, so every job can open it, and it counts.
#[test]
fn a_confined_job_gets_its_card_beside_one_that_slurm_does_not_know() {
    let without_uuid = |number| with(amd_card(number, 1000), "unique_id", json!(0));
    let machine = amd_machine([built_in_graphics(0), without_uuid(1), without_uuid(2)]);
    let (cluster, _) = as_sgpumem_describes_it(machine, Setup::constrain_devices);
    cluster.submit("--gres=gpu_mem:900").runs();
    assert_eq!(seen(&cluster, "--gres=gpu_mem:900"), "2 by 1 0");
    assert_eq!(seen(&cluster, "--gres=gpu:1"), "2 by 1 0");
}

#[test]
fn a_node_with_both_vendors_cards_gives_each_job_only_its_own() {
    let machine = amd_machine([amd_card(0, 1000), amd_card(1, 1000)]);
    let machine = with(machine, "gpus", json!([card("NVIDIA L4", 0, 1000)]));
    let setup = Setup::one_node(
        "gpu:l4:1,gpu:mi210:2,gpu_mem:l4:1000,gpu_mem:mi210:2000",
        "Name=gpu Type=l4 File=/dev/nvidia0\nName=gpu Type=mi210 File=/dev/dri/renderD[128-129]\n\
         Name=gpu_mem Type=l4 Count=1000\nName=gpu_mem Type=mi210 Count=2000",
    );
    let setup = setup.driver(with(machine, "fault", Value::Null));
    let cluster = watched(setup.site("DeviceNames=uuid"));
    cluster.submit("--gres=gpu_mem:mi210:900").runs();
    let both = |gpu_type| {
        let script = "gpu-client uuids | cut -c-8; gpu-client hsa uuids";
        let srun = format!("srun --gres=gpu_mem:{gpu_type}:200 sh -c '{script}'");
        cluster.user(&srun).ok()
    };
    assert_eq!(both("l4"), "00000000\nerror100");
    assert_eq!(both("mi210"), "error100\n0100");
    let jobs = [("l4", ""), ("mi210", "hsa")].map(|(gpu_type, word)| {
        let greedy = holding(&format!("{word} bypass alloc:700"));
        cluster.submit_script(&format!("--gres=gpu_mem:{gpu_type}:200"), &greedy)
    });
    for job in &jobs {
        loses_a_process(
            job,
            "it uses 700 MiB of GPU memory, and its share is 200 MiB",
        );
    }
}

#[test]
fn an_mi300a_is_counted_by_hand_and_held_like_any_card() {
    let apu = with(amd_card(0, 96_000), "card_mib", Value::Null);
    let setup = Setup::one_node("gpu:1", "Name=gpu File=/dev/dri/renderD128");
    let cluster = setup.driver(amd_machine([apu])).prepare();
    cluster
        .admin("sgpumem config --node n1")
        .refused("uses the host's memory");
    let offering = |mib: u32| {
        let gres_conf = format!("Name=gpu File=/dev/dri/renderD128\nName=gpu_mem Count={mib}");
        let gres = format!("Gres=gpu:1,gpu_mem:{mib}");
        cluster.edit(|setup| setup.node("n1", &gres).gres_conf(&gres_conf));
    };
    offering(128_000);
    cluster.node_refuses("n1", &["more than the cards hold"]);
    offering(80_000);
    cluster.start_controller();
    cluster.start_nodes();
    let answers = cluster.user("srun --gres=gpu_mem:1G gpu-client alloc:1100 alloc:1000");
    assert_eq!(answers.ok(), "oom\nok");
}

/// The entry stands for a process of the host, whose id a job's process has in this namespace.
#[test]
fn a_watchdog_in_another_pid_namespace_ends_no_process_for_a_strangers_use() {
    let cluster = watched(Vendor::Amd.setup(1, 1, 8192, 0));
    let job = cluster.submit("--gres=gpu_mem:500");
    let gpu_id = &amd_card(0, 0)["gpu_id"];
    cluster
        .admin(&format!(
            "mkdir stranger; echo $((4000 << 20)) >stranger/vram_{gpu_id}
             ln -s {ROOT}/work/stranger /sys/class/kfd/kfd/proc/$(cat {}.pid)",
            job.runs().id
        ))
        .ok();
    cluster
        .wait_for("SLURMD_NODENAME=n1 sgpumem check 2>&1 | grep \"in the host's PID namespace\"");
    job.finish();
}

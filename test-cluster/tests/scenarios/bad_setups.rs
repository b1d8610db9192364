//! A setup that could overbook is refused by the node, with the line to change.

use test_cluster::{Hosts, Setup, slurm_is_at_least};

const TWO_GPUS: &str = "Name=gpu File=/dev/nvidia[0-1]";

fn sound() -> Setup {
    Setup::equal(1, 2, 1000)
}

/// The node refuses, and the controller carries on.
#[track_caller]
fn refused(setup: Setup, words: &[&str]) {
    let cluster = setup.start_controller();
    cluster.node_refuses("n1", words);
    cluster.wait_for_controller();
}

#[test]
fn select_linear() {
    let cluster = Setup::one_node(
        "gpu:1,gpu_mem:512",
        "Name=gpu File=/dev/nvidia0\nName=gpu_mem Count=512",
    )
    .with("SelectType=select/linear")
    .with("SelectTypeParameters=")
    .start_controller();
    cluster.node_refuses("n1", &["SelectType=select/cons_tres"]);
    cluster
        .user("srun --gres=gpu:1,gpu_mem:250 sleep 100")
        .refused("SelectType=select/cons_tres");
}

#[test]
fn no_job_submit_plugin() {
    refused(
        sound().with("JobSubmitPlugins="),
        &["JobSubmitPlugins=gpu_mem"],
    );
    refused(
        sound().with("JobSubmitPlugins=all_partitions"),
        &["JobSubmitPlugins=all_partitions,gpu_mem"],
    );
}

#[test]
fn gres_types_out_of_order() {
    for (types, fix) in [
        ("gpu_mem,gpu", "GresTypes=gpu,gpu_mem"),
        ("gpu,gpu_mem,shard", "GresTypes=gpu,shard,gpu_mem"),
        ("mps,gpu,gpu_mem", "GresTypes=gpu,mps,gpu_mem"),
    ] {
        refused(sound().with(&format!("GresTypes={types}")), &[fix]);
    }
}

#[test]
fn shard_or_mps_on_the_same_node() {
    for other in ["shard", "mps"] {
        let setup = Setup::one_node(&format!("gpu:2,{other}:200,gpu_mem:2000"), TWO_GPUS)
            .with(&format!("GresTypes=gpu,{other},gpu_mem"));
        refused(setup, &[&format!("remove {other} from the node's Gres=")]);
    }
}

#[test]
fn multiple_sharing_gres_per_job() {
    let setup = sound().with("SelectTypeParameters=CR_Core,MULTIPLE_SHARING_GRES_PJ");
    if slurm_is_at_least("23.11") {
        refused(
            setup,
            &[
                "MULTIPLE_SHARING_GRES_PJ",
                "remove it from SelectTypeParameters",
            ],
        );
    } else {
        test_cluster::skipped("our own refusal, as Slurm does not know the word before 23.11");
        setup
            .prepare()
            .node_refuses("n1", &["MULTIPLE_SHARING_GRES_PJ"]);
    }
}

#[test]
fn no_consume() {
    for gres in [
        "gpu:no_consume:2,gpu_mem:2000",
        "gpu:2,gpu_mem:no_consume:2000",
    ] {
        refused(Setup::one_node(gres, TWO_GPUS), &["remove :no_consume"]);
    }
}

#[test]
fn gpus_without_files() {
    refused(
        Setup::one_node("gpu:2,gpu_mem:2000", "Name=gpu Count=2"),
        &["no device file", "File="],
    );
    refused(
        Setup::one_node("gpu:3,gpu_mem:3000", TWO_GPUS),
        &["1 GPU(s)", "no device file"],
    );
    refused(
        Setup::one_node("gpu_mem:2000", "Name=gpu_mem Count=2000"),
        &["no gpu"],
    );
}

#[test]
fn a_missing_device() {
    refused(
        Setup::one_node("gpu:1,gpu_mem:1000", "Name=gpu File=/dev/nvidia9"),
        &["/dev/nvidia9", "No such file"],
    );
}

#[test]
fn two_files_with_one_number() {
    let setup = Setup::one_node(
        "gpu:2,gpu_mem:2000",
        "Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/card0",
    );
    // The second has its position for a number.
    refused(setup.device("/dev/card0 c 226 0"), &["would both be GPU 1"]);
}

#[test]
fn counts_that_do_not_fit_the_cards() {
    refused(
        Setup::one_node("gpu:2,gpu_mem:80", TWO_GPUS),
        &["less than the smallest share", "gpu_mem:81920"],
    );
    refused(
        Setup::one_node("gpu:2,gpu_mem:80G", TWO_GPUS),
        &["more than any GPU holds", "gpu_mem:81920"],
    );
    refused(
        sound().gres_conf(&format!("{TWO_GPUS}\nName=gpu_mem Count=1000")),
        &["the same Type and Count"],
    );
    let unequal = "Name=gpu Type=a100 File=/dev/nvidia0\nName=gpu Type=t4 File=/dev/nvidia1";
    refused(
        Setup::one_node("gpu:a100:1,gpu:t4:1,gpu_mem:56320", unequal),
        &["gpu_mem:a100:MIB,gpu_mem:t4:MIB"],
    );
}

#[test]
fn a_faulty_node_leaves_the_others_working() {
    let cluster = Setup::equal(2, 2, 1000)
        .node("n1", "Gres=gpu:2,gpu_mem:2")
        .gres_conf(TWO_GPUS)
        .start_controller();
    cluster.node_refuses("n1", &["less than the smallest share"]);
    cluster.spawn_node("n2");
    cluster.wait_for_node("n2");
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:600", &["SLURMD_NODENAME"]),
        "n2"
    );
}

#[test]
fn a_fault_that_comes_with_a_reconfigure_takes_the_node_out_of_service() {
    let cluster = sound().start();
    cluster.edit(|setup| setup.gres_conf(&format!("{TWO_GPUS}\nName=gpu_mem Count=1000")));
    cluster.reconfigure();
    assert!(cluster.log("n1").contains("the same Type and Count"));
    if slurm_is_at_least("23.11") {
        // A reconfigure is a restart there.
        assert_eq!(cluster.wait_for_end("n1").code(), Some(1));
    } else {
        cluster.wait_for("sinfo -h -o %E | grep 'gres/gpu_mem count reported lower'");
    }
}

#[test]
fn a_node_without_the_plugin_gets_no_shares_until_it_has_it() {
    let cluster = Setup::equal(2, 2, 1000).start_controller();
    cluster.spawn_node_without_plugins("n1");
    cluster.wait_for_node("n1");
    cluster.spawn_node("n2");
    cluster.wait_for_node("n2");
    let shares = [(); 3].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(crate::cards(&shares[..2]), ["0", "1"]);
    shares[2].waits();
    cluster.restart_node("n1");
    // An older controller keeps what it made of the first registration, and so goes on passing the node over.
    if !slurm_is_at_least("24.11") {
        cluster.restart_controller();
    }
    assert_eq!(shares[2].runs().field("%N"), "n1");
}

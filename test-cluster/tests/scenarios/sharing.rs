//! No card is overbooked, and a whole GPU is whole.

use test_cluster::{Hosts, ROOT, Setup, eventually};

use crate::{CARD_AND_SHARE, cards, used_on};

#[test]
fn two_sruns_share_one_card_and_a_third_waits() {
    let cluster = Setup::one_node(
        "gpu:1,gpu_mem:512",
        "Name=gpu File=/dev/nvidia0\nName=gpu_mem Count=512",
    )
    .start();
    let srun = "srun --gres=gpu:1,gpu_mem:250 sleep 100 &>/dev/null &";
    cluster.user(&format!("{srun} {srun}")).ok();
    cluster.wait_for("squeue -hs -o %i | wc -l | grep -x 2");
    cluster.user(srun).ok();
    let third =
        cluster.wait_for("squeue -h -t pending -o '%i %r' | awk '$2 != \"None\" { print $1 }'");
    let first = cluster.wait_for("squeue -h -t running -o %i | head -n 1");
    cluster.user(&format!("scancel {first}")).ok();
    cluster.wait_for(&format!("squeue -hs -j {third}"));
    assert!(!cluster.log("slurmctld").contains("gres_bit_alloc is NULL"));
}

#[test]
fn three_jobs_of_600_on_two_cards_of_1000() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let jobs = [(); 3].map(|()| cluster.submit("--gres=gpu_mem:600"));
    assert_eq!(cards(&jobs[..2]), ["0", "1"]);
    jobs[2].waits();
    let freed = jobs[1].card();
    jobs[1].cancel();
    assert_eq!(jobs[2].card(), freed);
}

#[test]
fn whole_gpus_and_shares_exclude_each_other() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let whole = cluster.submit("--gres=gpu:1");
    let share = cluster.submit("--gres=gpu_mem:600");
    assert_eq!(cards([&whole, &share]), ["0", "1"]);
    cluster.submit("--gres=gpu_mem:600").waits().cancel();
    let second_whole = cluster.submit("--gres=gpu:1");
    second_whole.waits();
    let freed = share.card();
    share.finish();
    assert_eq!(second_whole.card(), freed);
}

#[test]
fn a_card_stays_shared_when_one_of_its_shares_ends() {
    let cluster = Setup::equal(1, 2, 1000).start();
    let [stays, ends, cancelled] = [(); 3].map(|()| cluster.submit("--gres=gpu_mem:300"));
    assert_eq!(cards([&stays, &ends, &cancelled]), ["0", "0", "0"]);
    ends.finish();
    let whole = cluster.submit("--gres=gpu:1");
    assert_eq!(whole.card(), "1");
    let another = cluster.submit("--gres=gpu:1");
    another.waits();
    cancelled.cancel();
    cluster.wait_for_scheduler();
    another.waits();
    stays.finish();
    assert_eq!(another.card(), "0");
}

#[test]
fn a_share_cancelled_during_the_controllers_prolog_gives_no_card_away() {
    let prolog = format!("#!/bin/sh\nwhile [ -e {ROOT}/work/hold ]; do sleep 0.1; done\n");
    let cluster = Setup::equal(1, 1, 1000)
        .node("n2", "Gres=gpu:1")
        .gres_conf("Name=gpu File=/dev/nvidia0\nNodeName=n1 Name=gpu_mem Count=1000")
        .file("prolog", &prolog)
        .with(&format!("PrologSlurmctld={ROOT}/prolog"))
        .start();
    let stays = cluster.submit("--gres=gpu_mem:300");
    stays.runs();
    cluster.admin("touch hold").ok();
    let cancelled = cluster.submit("--gres=gpu_mem:300");
    cancelled.reaches("CONFIGURING");
    cluster
        .admin(&format!("scancel {}; rm hold", cancelled.id))
        .ok();
    cancelled.reaches("CANCELLED");

    let whole = cluster.submit("--gres=gpu:1");
    assert_eq!(whole.runs().field("%N"), "n2");
    let second = cluster.submit("--gres=gpu:1");
    second.waits();
    stays.finish();
    assert_eq!(second.runs().field("%N"), "n1");
}

#[test]
fn shrinking_a_job_gives_no_card_away() {
    let cluster = Setup::equal(3, 2, 1000).with("MessageTimeout=5").start();
    // So that the job's card on n2 is not at the same position as on n3.
    let full = cluster.submit("-w n2 --gres=gpu_mem:1000");
    full.runs();
    let wide = cluster.submit("-N3 --gres=gpu_mem:300");
    wide.runs();
    let neighbour = cluster.submit("-w n2 --gres=gpu_mem:300");
    assert_eq!(neighbour.card(), "1");

    let shrink = format!("scontrol update job={} NodeList=n1,n3", wide.id);
    let step = format!(
        "srun --jobid={} --overlap -N3 sh -c 'echo >>started; sleep 600' &>/dev/null &",
        wide.id
    );
    let listed = "until scontrol show step | grep -q 'Name=sh'; do sleep 0.05; done";
    cluster
        .user(&format!("{step} {listed}; {shrink}"))
        .refused("gres");
    assert!(cluster.log("slurmctld").contains("has only just started"));
    eventually("the job can be shrunk", || {
        cluster.user(&shrink).success.then_some(())
    });

    assert_eq!(
        used_on(&cluster, "n2"),
        "gpu_mem:(null):1300(1000/1000,300/1000)"
    );
    cluster.submit("-w n2 --gres=gpu:1").waits().cancel();
    cluster.restart_controller();
    assert_eq!(
        used_on(&cluster, "n3"),
        "gpu_mem:(null):300(300/1000,0/1000)"
    );
    for job in [full, wide, neighbour] {
        job.finish();
    }
    cluster.submit("-N3 --gres=gpu:2").runs();
    assert_eq!(used_on(&cluster, "n3"), "gpu_mem:(null):0(0/1000,0/1000)");
}

#[test]
fn typed_and_unequal_cards() {
    let cluster = Setup::one_node(
        "gpu:t4:1,gpu:a100:2,gpu_mem:t4:15360,gpu_mem:a100:81920",
        "Name=gpu Type=t4 File=/dev/nvidia0\nName=gpu Type=a100 File=/dev/nvidia[1-2]\n\
         Name=gpu_mem Type=a100 Count=81920\nName=gpu_mem Type=t4 Count=15360",
    )
    .start();
    let large = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:30G"));
    assert_eq!(cards(&large), ["1", "2"]);
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:t4:8G", CARD_AND_SHARE),
        "0 8192"
    );
    for typed in ["gpu_mem:a100:8G", "gpu:a100:1,gpu_mem:8G"] {
        let card = cluster.srun_sees(&format!("--gres={typed}"), &["CUDA_VISIBLE_DEVICES"]);
        assert!(["1", "2"].contains(&card.as_str()), "{typed} got {card}");
    }
    cluster.submit("--gres=gpu_mem:a100:11G").waits();
    cluster
        .user("srun --gres=gpu_mem:t4:16G true")
        .refused("the largest has 15360 MiB");
    cluster
        .user("srun --gres=gpu_mem:A100:1G true")
        .refused("the types are a100, t4");
}

#[test]
fn an_untyped_count_serves_requests_for_the_cards_type() {
    let cluster = Setup::empty()
        .node("n1", "Gres=gpu:t4:2,gpu_mem:2000")
        .node("n2", "Gres=gpu:a100:2,gpu_mem:4000")
        .gres_conf(
            "NodeName=n1 Name=gpu Type=t4 File=/dev/nvidia[0-1]\nNodeName=n1 Name=gpu_mem Count=2000\n\
             NodeName=n2 Name=gpu Type=a100 File=/dev/nvidia[0-1]\nNodeName=n2 Name=gpu_mem Count=4000",
        )
        .start();
    let typed = [(); 2].map(|()| cluster.submit("--gres=gpu:a100:1,gpu_mem:1500"));
    assert_eq!(cards(&typed), ["0", "1"]);
    // On a busy machine the second step must wait for the first to be freed, and would say so.
    let script = "srun echo inherited; srun --quiet --gres=gpu_mem:t4:100 echo typed";
    let job = cluster.submit_script("--gres=gpu_mem:t4:100", script);
    assert_eq!(
        (job.runs().field("%N"), job.output()),
        ("n1".into(), "inherited\ntyped".into())
    );
    cluster.restart_controller();
    cluster.submit("--gres=gpu_mem:a100:600").waits().cancel();
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:a100:500", &["SLURMD_NODENAME"]),
        "n2"
    );
    assert_eq!(
        cluster.srun_sees("--gres=gpu_mem:t4:500", &["SLURMD_NODENAME"]),
        "n1"
    );
}

#[test]
fn a_count_only_site_keeps_its_lines() {
    let cluster = Setup::one_node(
        "gpu:2,gpu_mem:11441",
        "Name=gpu File=/dev/nvidia[0-1]\nName=gpu_mem Count=11441",
    )
    .start();
    let jobs = ["gpu:1,gpu_mem:5721", "gpu:1,gpu_mem:5720"]
        .map(|gres| cluster.submit(&format!("--gres={gres}")));
    assert_eq!(cards(&jobs), ["0", "1"]);
}

#[test]
fn arrays_and_jobs_on_several_nodes() {
    let cluster = Setup::equal(2, 2, 1000).start();
    let place = "echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $SLURM_GPU_MEM_ON_NODE";
    cluster
        .user(&format!(
            "sbatch -a 1-5 -o %a.task --gres=gpu_mem:600 --wrap='{place}; sleep 600'"
        ))
        .ok();
    let placed = cluster.wait_for("[ $(cat *.task | wc -l) = 4 ] && sort *.task");
    assert_eq!(placed, "n1 0 600\nn1 1 600\nn2 0 600\nn2 1 600");
    // Not by its reason: with no database, 24.05 does not say Resources of it, for whole GPUs either.
    cluster.wait_for_scheduler();
    assert_eq!(cluster.user("squeue -h -t pending -o %K").ok(), "5");
    let freed = cluster.user("cat 1.task && scancel 1_1").ok();
    assert_eq!(cluster.wait_for("cat 5.task"), freed);
    cluster.user("scancel -p all").ok();
    cluster.wait_for_empty_queue();

    let on_n1 = cluster.submit("-w n1 --gres=gpu_mem:900");
    assert_eq!(on_n1.card(), "0");
    let seen = cluster.srun_sees(
        "-N2 --gres=gpu_mem:400",
        &[&["SLURMD_NODENAME"], CARD_AND_SHARE].concat(),
    );
    assert_eq!(seen, "n1 1 400\nn2 0 400");
}

#[test]
fn shard_nodes_and_gpu_mem_nodes_live_in_one_cluster() {
    let cluster = Setup::equal(1, 1, 1000)
        .node("n2", "Gres=gpu:1,shard:4")
        .with("GresTypes=gpu,shard,gpu_mem")
        .gres_conf("Name=gpu File=/dev/nvidia0\nNodeName=n1 Name=gpu_mem Count=1000\nNodeName=n2 Name=shard Count=4")
        .start();
    let share = cluster.submit("--gres=gpu_mem:500");
    let shard = cluster.submit("--gres=shard:1");
    assert_eq!(cards([&share, &shard]), ["0", "0"]);
    assert_eq!(shard.variable("SLURM_GPU_MEM_ON_NODE"), None);
    cluster.submit("-w n1 --gres=gpu:1").waits();
}

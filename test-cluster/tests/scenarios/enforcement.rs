//! The guard in jobs, and the watchdog on the node.

use test_cluster::{Cluster, Hosts, Job, ROOT, Setup, Vendor, for_each_vendor};

for_each_vendor!(
    a_job_sees_its_share_and_is_refused_past_it,
    one_limit_covers_the_script_and_its_steps,
    every_way_past_the_guard_ends_that_process_and_no_other,
    a_process_in_the_jobs_cgroup_counts_whoever_its_parent_is,
    the_watchdog_outlasts_restarts_and_errors_and_only_reports_strangers,
    a_grant_of_two_cards_is_watched_and_reported_card_by_card,
);

/// A background process that holds memory for as long as its job.
pub fn holding(words: &str) -> String {
    format!(
        "gpu-client {words} hold >$SLURM_JOB_ID.held & until [ -s $SLURM_JOB_ID.held ]; do sleep 0.05; done"
    )
}

/// Cards of 8 GiB, on which a context takes 100 MiB.
pub fn setup_for(vendor: Vendor, nodes: u32) -> Setup {
    vendor.setup(nodes, 2, 8192, 100).spank()
}

/// For what is the same whoever made the cards.
pub fn setup(nodes: u32) -> Setup {
    setup_for(Vendor::Nvidia, nodes)
}

pub fn watched(setup: Setup) -> Cluster {
    let cluster = setup.start();
    cluster.start_watchdog("n1");
    cluster
}

#[track_caller]
pub fn is_ended_with(job: &Job<Cluster>, reason: &str) {
    job.reaches("CANCELLED");
    assert!(job.output().contains(reason), "{}", job.output());
}

/// Waits until the watchdog has ended a process of the job, and shows that the job goes on.
#[track_caller]
pub fn loses_a_process(job: &Job<Cluster>, reason: &str) {
    let line = job.says(&format!("which took job {} over its limit", job.id));
    assert!(line.contains(reason), "{line}");
    job.runs();
}

fn a_job_sees_its_share_and_is_refused_past_it(vendor: Vendor) {
    let cluster = setup_for(vendor, 1).start();
    let ran = cluster.user("LD_PRELOAD=libm.so.6 srun --gres=gpu_mem:1G sh -c 'echo ${LD_PRELOAD##*/}; gpu-client alloc:900 alloc:100 sizes sizes:1'");
    assert!(
        ran.stderr
            .contains("this job's share is 1024 MiB, of which it uses 1000"),
        "{ran:?}"
    );
    // NVML has the share as the size of the job's card, and the other card as it is.
    let [own, other] = match vendor {
        Vendor::Nvidia => [" 24/1024 24/1024", " 8192/8192 8192/8192"],
        Vendor::Amd => ["", ""],
    };
    let sizes = format!("24/1024 1024{own}\n24/1024 1024{other}");
    assert_eq!(
        ran.ok(),
        format!("libgpu_mem_guard.so:libm.so.6\nok\noom\n{sizes}")
    );
}

fn one_limit_covers_the_script_and_its_steps(vendor: Vendor) {
    let cluster = setup_for(vendor, 1).start();
    let script = format!(
        "{}\nsrun gpu-client alloc:850 alloc:848 2>/dev/null\nsrun --gres=gpu_mem:500 gpu-client alloc:402 alloc:400 2>/dev/null",
        holding("alloc:1000")
    );
    assert_eq!(
        cluster
            .submit_script("--gres=gpu_mem:2G", &script)
            .runs()
            .output(),
        "oom\nok\noom\nok"
    );

    // With no script on the node, only Slurm's own record tells a step its job's share.
    let step = "srun --overlap --gres=gpu_mem:800 gpu-client";
    let script = format!(
        "{step} alloc:600 hold >first & until [ -s first ]; do sleep 0.05; done; {step} alloc:226 alloc:224; kill $!"
    );
    assert_eq!(
        cluster
            .user(&format!("salloc -Q --gres=gpu_mem:1G bash -c '{script}'"))
            .stdout,
        "oom\nok"
    );
}

#[test]
fn a_job_with_no_share_gets_no_guard_even_from_inside_one() {
    let cluster = setup(1).start();
    let show = "'echo ${LD_PRELOAD-unset} ${SLURM_GPU_MEM_GUARD-unset}'";
    let script = format!(
        "srun --gres=none sh -c {show}; LD_PRELOAD=$LD_PRELOAD:libm.so.6 sbatch -QW -o inner --gres=gpu:1 --wrap={show}; cat inner"
    );
    assert_eq!(
        cluster
            .submit_script("--gres=gpu_mem:1G", &script)
            .runs()
            .output(),
        "unset unset\nlibm.so.6 unset"
    );
}

fn every_way_past_the_guard_ends_that_process_and_no_other(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1));
    let neighbour = cluster.submit_script("--gres=gpu_mem:500", &holding("alloc:400"));
    neighbour.runs();
    let greedy = "gpu-client alloc:700 hold";
    let (on_own, on_other) = (vendor.on_card(0), vendor.on_card(1));
    let tricks = [
        format!("env -u LD_PRELOAD {greedy}"),
        format!("SLURM_GPU_MEM_GUARD=version:2,step:0,card:,job_mib:9999,step_mib:9999,ledger:/ SLURM_GPU_MEM_ON_NODE=9999 SLURM_JOB_ID={} {greedy}", neighbour.id),
        format!("(env -i SIMULATED_GPUS=$SIMULATED_GPUS LD_LIBRARY_PATH=$LD_LIBRARY_PATH {on_own} setsid {ROOT}/bin/{greedy} &) </dev/null &>/dev/null"),
        "truncate -s 0 ${SLURM_GPU_MEM_GUARD##*ledger:}; gpu-client alloc:400 hold & gpu-client alloc:400 hold &".to_owned(),
        "gpu-client bypass alloc:700 hold".to_owned(),
    ];
    let jobs: Vec<_> = tricks
        .iter()
        .map(|trick| cluster.submit_script("--gres=gpu_mem:500", trick))
        .collect();
    let elsewhere = cluster.submit_script(
        "--gres=gpu_mem:500",
        &format!("{on_other} gpu-client alloc:200 hold"),
    );
    for job in &jobs {
        loses_a_process(job, "MiB of GPU memory, and its share is 500 MiB");
        assert!(
            cluster
                .log("watch-n1")
                .contains(&format!("took job {} over", job.id))
        );
    }
    loses_a_process(&elsewhere, "on a GPU that is not its own");
    // The neighbour's, and one of the two that shared no ledger.
    cluster.wait_for(
        "ps -o args= -C gpu-client | uniq -c | xargs | grep -x '2 gpu-client alloc:400 hold'",
    );
    neighbour.finish();
}

fn a_process_in_the_jobs_cgroup_counts_whoever_its_parent_is(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1).constrain_devices());
    let job = cluster.submit("--gres=gpu_mem:500");
    let stranger = cluster
        .admin(&format!(
            "{} gpu-client alloc:700 hold &>/dev/null & echo $!",
            vendor.on_card(0)
        ))
        .ok();
    cluster.wait_with(
        "watch-n1",
        &format!("grep 'process {stranger} is outside Slurm' {ROOT}/log/watch-n1.stderr"),
    );
    job.adopt(&stranger);
    loses_a_process(&job, "it uses 800 MiB");
}

fn the_watchdog_outlasts_restarts_and_errors_and_only_reports_strangers(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1).site(&format!("MetricsFile={ROOT}/work/gpu.prom")));
    let at_its_limit = cluster.submit_script("--gres=gpu_mem:1G", &holding("alloc:924"));
    let whole = cluster.submit_script("--gres=gpu:1", &holding("alloc:8000"));
    assert_eq!(
        [&at_its_limit, &whole].map(|job| vendor.card_of(job)),
        ["0", "1"]
    );
    let stranger = cluster
        .user(&format!(
            "SLURM_JOB_ID={} {} gpu-client alloc:3000 hold &>/dev/null & echo $!",
            at_its_limit.id,
            vendor.on_card(0)
        ))
        .ok();
    let logged = |words: &str| {
        cluster.wait_with(
            "watch-n1",
            &format!("grep '{words}' {ROOT}/log/watch-n1.stderr"),
        )
    };
    logged(&format!("process {stranger} is outside Slurm"));
    cluster
        .admin("SLURMD_NODENAME=n1 sgpumem watch")
        .refused("running already");
    cluster.user("sgpumem watch").refused("as root");

    cluster.signal("watch-n1", "KILL");
    let greedy = cluster.submit_script("--gres=gpu_mem:500", &holding("bypass alloc:700"));
    greedy.runs();
    cluster
        .admin(&format!("touch {ROOT}/driver/state/failing"))
        .ok();
    cluster.start_watchdog("n1");
    // AMD's files have no way to fail.
    if vendor == Vendor::Nvidia {
        logged("NVML failed to list the processes of GPU 0");
    }
    cluster
        .admin(&format!("rm {ROOT}/driver/state/failing"))
        .ok();
    loses_a_process(&greedy, "it uses 800 MiB");
    greedy.finish();

    let card = format!("{{gpu=\"0\",uuid=\"{}\"}}", vendor.uuid(0));
    for sample in [
        "jobs_stopped_total 0".to_owned(),
        "processes_ended_total 1".to_owned(),
        format!("card_size_bytes{card} {}", 8192u64 << 20),
        format!("card_allocated_bytes{card} {}", 1024 << 20),
        format!("card_used_bytes{card} {}", 4124u64 << 20),
        format!(
            "job_used_bytes{{job_id=\"{}\",uid=\"2\",user=\"bin\",account=\"\"}} {}",
            at_its_limit.id,
            1024 << 20
        ),
    ] {
        cluster.wait_for(&format!("grep -Fx 'slurm_gpu_mem_{sample}' gpu.prom"));
    }
    cluster.admin(&format!("kill -0 {stranger}")).ok();
    at_its_limit.finish();
    whole.finish();
}

#[test]
fn a_ledger_is_its_users_alone_and_nothing_is_left_after_any_end() {
    let cluster = watched(setup(1));
    let leftovers = "cd /run/slurm-gpu-mem; { ls n1 .index; grep -o ^gpu_mem /proc/mounts; } |
                       grep -cE '^([0-9]|job_|no-share|gpu_mem)' | grep -x 0";
    let job = cluster.submit_script("--gres=gpu_mem:1G", "echo $PPID");
    let ledger = format!("/run/slurm-gpu-mem/n1/{}/ledger", job.runs().id);
    assert_eq!(
        cluster.admin(&format!("stat -c '%U %a' {ledger}")).ok(),
        "bin 600"
    );
    let as_other = "setpriv --reuid=daemon --regid=daemon --clear-groups";
    for attempt in [
        format!("cat {ledger}"),
        format!("truncate -s 0 {ledger}"),
        "ls /run/slurm-gpu-mem/n1".to_owned(),
    ] {
        cluster
            .admin(&format!("{as_other} {attempt}"))
            .refused("Permission denied");
    }
    for attempt in [
        format!("ln -sf /etc/passwd {ledger}"),
        format!("cat {}", ledger.replace("ledger", "share")),
    ] {
        cluster.user(&attempt).refused("Permission denied");
    }
    cluster
        .admin(&format!(
            "kill -KILL {}; touch {}.finish",
            job.output(),
            job.id
        ))
        .ok();
    cluster.wait_for(leftovers);

    // These need no watchdog.
    cluster.stop("watch-n1");
    cluster.submit("--gres=gpu_mem:1G").finish();
    cluster.user("srun true && srun --gres=gpu:1 true").ok();
    cluster.user("srun --gres=gpu_mem:1G sh -c 'kill -KILL $$'");
    let cancelled = cluster.submit("--gres=gpu_mem:1G");
    cancelled.runs().cancel();
    cluster.wait_for(leftovers);
}

/// Runs `script` once the test has made the file `ID.go`, so that it can edit the job's records first.
fn held_back<'a>(cluster: &'a Cluster, script: &str) -> Job<'a, Cluster> {
    let wait = "until [ -e $SLURM_JOB_ID.go ]; do sleep 0.05; done";
    let job = cluster.submit_script("--gres=gpu_mem:1G", &format!("({wait}; {script}) &"));
    job.runs();
    job
}

fn edit_records_and_go(cluster: &Cluster, job: &Job<Cluster>, edit: &str) {
    let id = &job.id;
    cluster
        .admin(&format!(
            "(cd /run/slurm-gpu-mem/n1/{id} && mount -o remount,size=1M $PWD && {edit}) && touch {id}.go"
        ))
        .ok();
}

/// The scheduler gives a share of one card, so this adds the second as slurmstepd would record it.
fn with_both_cards<'a>(vendor: Vendor, cluster: &'a Cluster, script: &str) -> Job<'a, Cluster> {
    let uuid = vendor.uuid(1);
    let terms = format!(
        "SLURM_GPU_MEM_GUARD+=,card:{uuid},job_mib:1024,step_mib:1024,ledger:${{SLURM_GPU_MEM_GUARD##*ledger:}}.1"
    );
    let job = held_back(cluster, &format!("{terms}; {script}"));
    assert_eq!(vendor.card_of(&job), "0");
    let add_card = format!(r#"sed -i 's/}}]/}},{{"uuid":"{uuid}","mib":1024}}]/' share"#);
    edit_records_and_go(
        cluster,
        &job,
        &format!("cp -p ledger ledger.1 && {add_card}"),
    );
    job
}

fn a_grant_of_two_cards_is_watched_and_reported_card_by_card(vendor: Vendor) {
    let cluster = watched(setup_for(vendor, 1).site(&format!("MetricsFile={ROOT}/work/gpu.prom")));
    let on_second = vendor.on_card(1);
    let job = with_both_cards(
        vendor,
        &cluster,
        &format!(
            "gpu-client alloc:900 hold >first & {on_second} gpu-client alloc:600 alloc:600 hold &>second"
        ),
    );
    let id = &job.id;
    for (card, mib) in [(0, 1000u64), (1, 700)] {
        let labels = format!("job_id=\"{id}\",uid=\"2\",gpu=\"{card}\"");
        let sample = format!("job_card_used_bytes{{{labels},.* {}$", mib << 20);
        cluster.wait_for(&format!("grep '{sample}' gpu.prom"));
    }
    cluster.wait_for("grep -x oom second");
    assert_eq!(
        cluster.user("sgpumem usage | tail -n +2 | tr -s ' '").ok(),
        format!("{id} n1:0 1024 1000 1000 gpu_mem:1500M\n{id} n1:1 1024 700 700 gpu_mem:1500M")
    );

    // It is within its total of 2 GiB, but not within its share of the second card.
    let lopsided = with_both_cards(
        vendor,
        &cluster,
        &format!("{on_second} gpu-client bypass alloc:1200 hold"),
    );
    loses_a_process(
        &lopsided,
        &format!("it uses 1300 MiB of GPU memory on {}", vendor.uuid(1)),
    );
    job.finish();
    let output = job.output();
    let lines = output
        .lines()
        .map(|line| line.split_once("gpu_mem: ").unwrap().1);
    assert_eq!(
        lines.collect::<Vec<_>>(),
        [
            "peak GPU memory use on card 0 was 1000 MiB of the 1024 MiB requested",
            "peak GPU memory use on card 1 was 700 MiB of the 1024 MiB requested; a request that would have \
             made it 1300 MiB was refused; ask for gpu_mem:1500M or more",
        ]
    );
}

#[test]
fn a_grant_that_is_too_new_is_named_and_its_total_still_holds() {
    let cluster = watched(setup(1));
    let [within, over] = [900, 1200].map(|mib| {
        let job = held_back(&cluster, &holding(&format!("bypass alloc:{mib}")));
        let newer = r#"sed -i 's/"version":2/"version":3/; s/"cards":/"cards":0,"more":/' share"#;
        edit_records_and_go(&cluster, &job, newer);
        cluster.wait_for(&format!("grep ok {}.held", job.id));
        job
    });
    loses_a_process(
        &over,
        "it uses 1300 MiB of GPU memory, and its share is 1024 MiB",
    );
    let log = cluster.log("watch-n1");
    assert!(
        log.contains("share: it has version 3, which is too new"),
        "{log}"
    );
    within.finish();
}

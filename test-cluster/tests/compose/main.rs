//! What needs separate hosts: accounting, and daemons and links that fail under churn.

mod adoption;
mod gpu_limits;

use test_cluster::{Compose, Hosts, churn, eventually, preemption};

const CARD_MIB: u64 = 24576;

fn set_limit(cluster: &Compose, limit: &str, shown: &str) {
    cluster
        .admin(&format!("sacctmgr -iQ modify user researcher set {limit}"))
        .ok();
    cluster.wait_for(&format!(
        "scontrol -o show assoc_mgr flags=assoc users=researcher | grep -E '{shown}'"
    ));
}

#[test]
fn accounting_shows_and_bills_each_share() {
    let cluster = Compose::attach();
    let mut cases = vec![
        ("gpu:1,gpu_mem:6G", "gres/gpu_mem=6144", 24),
        ("gpu:1", "gres/gpu=1", 96),
    ];
    if churn::has_several_cards(&cluster) {
        cases.push(("gpu:3,gpu_mem:6G", "gres/gpu_mem=18432", 72));
    }
    for (gres, share, billing) in cases {
        let job = cluster.submit_script(&format!("--gres={gres}"), "srun true");
        job.finish();
        let sacct = |step| format!("sacct -nP --noconvert -o AllocTRES -j {}{step}", job.id);
        let recorded = cluster.wait_for(&format!("{} | grep billing", sacct(" -X")));
        assert_eq!(recorded, format!("billing={billing},cpu=1,{share},node=1"));
        assert!(
            cluster
                .wait_for(&format!("{} | grep -v billing", sacct(".0")))
                .contains(share)
        );
    }
}

#[test]
fn accounting_limits_count_mib() {
    let cluster = Compose::attach();
    set_limit(
        &cluster,
        "MaxTRES=gres/gpu_mem=8192",
        "MaxTRESPJ=gres/gpu_mem=8192",
    );
    let over = cluster.submit("--gres=gpu_mem:8193");
    assert_eq!(over.waits().field("%r"), "AssocMaxGRESPerJob");
    cluster.submit("--gres=gpu_mem:8G").finish();
    over.cancel();
    if churn::has_several_cards(&cluster) {
        for options in [
            "--gres=gpu:2,gpu_mem:4097",
            "-n2 --gpus-per-task=1 --gres=gpu_mem:4097",
        ] {
            let over = cluster.submit(options);
            assert_eq!(over.waits().field("%r"), "AssocMaxGRESPerJob");
            over.cancel();
        }
        cluster.submit("--gres=gpu:2,gpu_mem:4G").finish();
    }

    // The unit trap: to sacctmgr the G multiplies a plain count.
    set_limit(
        &cluster,
        "MaxTRES=gres/gpu_mem=8G",
        "MaxTRESPJ=gres/gpu_mem=8589934592",
    );
    cluster.submit("--gres=gpu_mem:20G").finish();

    set_limit(
        &cluster,
        "MaxTRES=gres/gpu_mem=-1 GrpTRES=gres/gpu_mem=10240",
        "gres/gpu_mem=10240",
    );
    let [first, second] = [(); 2].map(|()| cluster.submit("--gres=gpu_mem:6G"));
    first.runs();
    assert_eq!(second.waits().field("%r"), "AssocGrpGRES");
    first.finish();
    second.finish();
    set_limit(
        &cluster,
        "GrpTRES=gres/gpu_mem=-1",
        " GrpTRES=[^ ]*gres/gpu_mem=N",
    );
}

/// Slurm reserves GPUs only where it has a database.
#[test]
fn shares_keep_off_reserved_gpus_and_run_inside_their_own() {
    let cluster = Compose::attach();
    let reserved = cluster.admin(
        "scontrol create reservation=mine start=now duration=60 users=researcher nodes=n1 TRESPerNode=gres/gpu=3,cpu=8",
    );
    // GPUs can be reserved from the same release.
    if !churn::has_several_cards(&cluster) {
        return reserved.refused("gres/gpu");
    }
    reserved.ok();
    let submit = |options: &str| cluster.submit(&format!("-w n1 -t 5 {options}"));
    let outside = submit("--gres=gpu_mem:16G");
    assert_eq!(outside.card(), "3");
    submit("--gres=gpu_mem:16G").waits().cancel();
    submit("--gres=gpu:2,gpu_mem:1G").waits().cancel();
    // The card outside is tighter.
    let inside = submit("--reservation=mine --gres=gpu_mem:4G");
    assert_eq!(inside.card(), "0");
    let on_all = submit("--reservation=mine --gres=gpu:3,gpu_mem:20G");
    assert_eq!(on_all.card(), "0,1,2");
    submit("--reservation=mine --gres=gpu_mem:8G")
        .waits()
        .cancel();
    for job in [outside, inside, on_all] {
        job.finish();
    }
    cluster.admin("scontrol delete reservation=mine").ok();
}

struct Chaos {
    cluster: Compose,
    seed: u64,
    /// From a killed controller's last save until it was gone.
    unsaved: Vec<(u128, u128)>,
}

impl Chaos {
    fn nanoseconds(&self, script: &str) -> u128 {
        self.cluster
            .admin(script)
            .ok()
            .replace('.', "")
            .parse()
            .unwrap()
    }

    /// Adds jobs, and returns once both nodes have started some, so that a fault meets a busy cluster.
    fn churn(&mut self, next: &str) {
        println!("next: {next}");
        let lines = self.cluster.admin("cat churn.log | wc -l").ok();
        self.add_jobs();
        self.keep_busy_until(
            "login",
            &format!(
                "awk 'NR > {lines} && /^start/ {{ print $3 }}' churn.log | sort -u | xargs | grep -x 'n1 n2'"
            ),
        );
    }

    fn add_jobs(&mut self) {
        self.seed += 1;
        churn::submit(&self.cluster, self.seed, 30, CARD_MIB);
    }

    /// After a fault, Slurm can pass a node over for a minute, while the other runs every job.
    fn keep_busy_until(&mut self, host: &str, script: &str) {
        eventually(&format!("this succeeds on {host}: {script}"), || {
            if self.cluster.on(host, script).success {
                return Some(());
            }
            if !self
                .cluster
                .admin("squeue -h -t pending | grep -q .")
                .success
            {
                self.add_jobs();
            }
            None
        });
    }

    fn end(&self, host: &str, daemon: &str, signal: &str) {
        let script = format!(
            "pid=$(cat /run/slurm/{daemon}.pid) && kill -{signal} $pid && while [ -e /proc/$pid ]; do sleep 0.1; done"
        );
        self.cluster.on(host, &script).ok();
    }

    fn start(&self, host: &str) {
        self.cluster
            .on(
                host,
                "/cluster/host start && until /cluster/host healthy; do sleep 0.5; done",
            )
            .ok();
    }

    fn kill_controller(&mut self) {
        self.end("controller", "slurmctld", "KILL");
        // What is in a file was gathered a moment before it was written, and a launch takes one too.
        let moment = 1_000_000_000;
        let saved =
            self.nanoseconds("stat -c %.9Y /state/job_state || stat -c %.9Y /state/job_state.old");
        self.unsaved
            .push((saved - moment, self.nanoseconds("date +%s%N") + moment));
    }
}

#[test]
fn chaos_overbooks_no_card_and_loses_no_memory() {
    let mut chaos = Chaos {
        cluster: Compose::attach(),
        seed: 100,
        unsaved: Vec::new(),
    };

    // A controller that forgot jobs gives their ids out again, and drains the nodes that
    // object. An administrator would resume those.
    let resume = "sinfo -hN -p all -o '%N %E' | awk '/Duplicate jobid/ { print $1 }' | xargs -I@ scontrol update node=@ state=resume";
    chaos
        .cluster
        .admin(&format!("while sleep 1; do {resume}; done &>/dev/null &"))
        .ok();

    // A controller will not start without some files that it first writes when it ends cleanly.
    chaos.end("controller", "slurmctld", "TERM");
    chaos.start("controller");

    chaos.churn("SIGKILL of slurmctld");
    chaos.kill_controller();
    chaos.start("controller");

    chaos.churn("SIGKILL of a slurmstepd");
    chaos.keep_busy_until(
        "n2",
        "pid=$(ps -o pid=,args= -C slurmstepd | awk '/batch/ { print $1; exit }') && kill -KILL $pid",
    );

    chaos.churn("SIGKILL of a slurmd");
    chaos.end("n1", "slurmd", "KILL");
    chaos.start("n1");

    chaos.churn("takeover by the backup");
    chaos.kill_controller();
    chaos.cluster.wait_for("squeue");
    chaos.churn("the primary's return");
    chaos.start("controller");

    chaos.churn("a node cut off");
    chaos.cluster.on("n2", "ip link set eth0 down").ok();
    chaos.cluster.wait_for("sinfo -h -n n2 -o %T | grep down");
    chaos.cluster.on("n2", "ip link set eth0 up").ok();

    chaos.churn("a rolling restart");
    for (host, daemon) in [
        ("backup", "slurmctld"),
        ("controller", "slurmctld"),
        ("n1", "slurmd"),
        ("n2", "slurmd"),
    ] {
        chaos.end(host, daemon, "TERM");
        chaos.start(host);
    }
    chaos.churn("the count");

    // A job that the next controller never heard of is judged only until the kill.
    let mut stays = churn::stays(&chaos.cluster);
    let mut forgiven = 0;
    for stay in &mut stays {
        for &(saved, gone) in &chaos.unsaved {
            if (saved..gone).contains(&stay.from) && stay.until > gone {
                stay.until = gone;
                forgiven += 1;
            }
        }
    }
    println!(
        "jobs had {} stays on a card; {forgiven} outlived a controller that may not have saved them",
        stays.len()
    );
    churn::verify(&chaos.cluster, &stays, 8, CARD_MIB);
    preemption::verify_in_turns(&chaos.cluster, 2, 3, 8, CARD_MIB);
}

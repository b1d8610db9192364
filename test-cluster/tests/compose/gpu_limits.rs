//! A site's limits on `gres/gpu`, and what `sgpumem limits` and `check` make of them.

use test_cluster::{Compose, Hosts, adoption, eventually};

use crate::CARD_MIB;

pub const NO_COUNTERPART: &str = "has no counterpart on gres/gpu_mem";

#[track_caller]
pub fn sacctmgr(cluster: &Compose, arguments: &str) {
    cluster.admin(&format!("sacctmgr -iQ {arguments}")).ok();
}

/// The controller hears of a change to the database a moment later.
#[track_caller]
pub fn is_refused(cluster: &Compose, options: &str) {
    eventually(&format!("{options} is refused"), || {
        let said = cluster
            .user(&format!("sbatch --test-only {options} --wrap=true"))
            .stderr;
        (said.contains(NO_COUNTERPART) && said.contains("sgpumem limits")).then_some(())
    });
}

#[track_caller]
pub fn is_accepted(cluster: &Compose, options: &str) {
    eventually(&format!("{options} is accepted"), || {
        let ran = cluster.user(&format!("sbatch --test-only {options} --wrap=true"));
        ran.success.then_some(())
    });
}

/// Returns the commands, after which there must be none left to run.
#[track_caller]
pub fn run_what_limits_prints(cluster: &Compose) -> String {
    let commands = cluster.admin("sgpumem limits --only sacctmgr").ok();
    cluster.admin(&format!("set -e\n{commands}")).ok();
    assert_eq!(cluster.admin("sgpumem limits --only sacctmgr").ok(), "");
    commands
}

#[test]
fn a_user_who_may_have_one_gpu_gets_one_cards_worth_of_shares() {
    let cluster = Compose::attach();
    sacctmgr(&cluster, "add qos one set MaxTRESPerUser=gres/gpu=1");
    sacctmgr(&cluster, "modify user researcher set qos+=one");
    let array = format!("--qos=one --array=1-8 --gres=gpu_mem:{}", CARD_MIB - 1024);
    is_refused(&cluster, &array);
    let checked = cluster.admin("sgpumem check");
    assert!(
        !checked.success && checked.stdout.contains("MaxTRESPerUser of QOS \"one\""),
        "{checked:?}"
    );

    let waiting = cluster.submit("--hold --gres=gpu_mem:1G");
    let moved = cluster.user(&format!("scontrol update job={} qos=one", waiting.id));
    // 22.05 passes no message on.
    let says_why =
        moved.stderr.contains(NO_COUNTERPART) || moved.stderr.contains("Invalid generic resource");
    assert!(!moved.success && says_why, "{moved:?}");
    assert_eq!(waiting.field("%q"), "normal");
    waiting.cancel();

    let set_own_conf = |line| {
        for host in ["controller", "login"] {
            cluster
                .on(host, &format!("echo {line} >/etc/slurm/gpu_mem.conf"))
                .ok();
        }
        cluster.admin("scontrol reconfigure").ok();
    };
    set_own_conf("IgnoreGpuLimits=yes");
    is_accepted(&cluster, &array);
    cluster.admin("sgpumem check").ok();
    set_own_conf("IgnoreGpuLimits=no");
    is_refused(&cluster, &array);

    run_what_limits_prints(&cluster);
    is_accepted(&cluster, &array);
    cluster.admin("sgpumem check").ok();
    let job = cluster.submit(&array);
    let tasks = format!(
        "squeue -hr -j {} -o '%T %r' | sort | uniq -c | xargs",
        job.id
    );
    cluster.wait_for(&format!(
        "{tasks} | grep -x '7 PENDING QOSMaxGRESPerUser 1 RUNNING None'"
    ));
    cluster.user(&format!("scancel {}", job.id)).ok();
    cluster.wait_for_empty_queue();
    sacctmgr(&cluster, "modify user researcher set qos-=one");
    sacctmgr(&cluster, "delete qos one");
}

#[test]
fn every_limit_of_every_owner_gets_its_counterpart() {
    let cluster = Compose::attach();
    // To a shell this name is several commands.
    let parent = "'r&d|x; $(touch ran)'";
    let all = |names: &str| {
        names
            .split(' ')
            .map(|name| format!("{name}=gres/gpu=2 "))
            .collect::<String>()
    };
    let common =
        "GrpTRES GrpTRESMins GrpTRESRunMins MaxTRESPerJob MaxTRESPerNode MaxTRESMinsPerJob";
    let of_qos = "MaxTRESPerUser MaxTRESPerAccount MaxTRESRunMinsPU MaxTRESRunMinsPA";
    sacctmgr(
        &cluster,
        &format!("add account name={parent} {}", all(common)),
    );
    sacctmgr(&cluster, &format!("add account team parent={parent}"));
    sacctmgr(
        &cluster,
        "add user researcher account=team MaxTRESPerJob=gres/gpu=1",
    );
    sacctmgr(
        &cluster,
        "add user researcher account=team partition=urgent",
    );
    sacctmgr(
        &cluster,
        &format!("add qos part set {}{}", all(common), all(of_qos)),
    );
    let give_qos = "scontrol update partition=urgent qos=part && echo done";
    cluster.wait_for(give_qos);
    let requests = ["-A team", "-A team -p urgent", "-p urgent"]
        .map(|options| format!("{options} -t 1 --gres=gpu_mem:1G"));
    for request in &requests {
        is_refused(&cluster, request);
    }
    is_accepted(&cluster, "--gres=gpu_mem:1G");

    let commands = run_what_limits_prints(&cluster);
    // The parent, the user's own limit and the QOS. What is inherited needs none.
    assert_eq!(commands.matches("sacctmgr").count(), 3, "{commands}");
    // They end with a reconfigure, after which the partition is as slurm.conf has it.
    cluster.wait_for(give_qos);
    assert_eq!(
        commands
            .matches(&format!("gres/gpu_mem={}", 2 * CARD_MIB))
            .count(),
        16,
        "{commands}"
    );
    assert!(!cluster.admin("test -e ran").success);
    for request in &requests {
        is_accepted(&cluster, request);
    }
    assert_eq!(
        cluster.admin("sacctmgr -nP show assoc account=team user=researcher format=Partition,MaxTRES | LC_ALL=C sort").ok(),
        format!("urgent|gres/gpu=2,gres/gpu_mem={}\n|gres/gpu=1,gres/gpu_mem={CARD_MIB}", 2 * CARD_MIB)
    );

    cluster.admin("scontrol update partition=urgent qos=").ok();
    sacctmgr(&cluster, "delete qos part");
    sacctmgr(&cluster, "delete user researcher account=team");
    sacctmgr(&cluster, "delete account team");
    sacctmgr(&cluster, &format!("delete account name={parent}"));
}

#[test]
fn check_prints_what_mends_a_suffix_a_minimum_and_free_shares() {
    let cluster = Compose::attach();
    sacctmgr(
        &cluster,
        "add qos odd set MinTRES=gres/gpu=1 GrpTRES=gres/gpu_mem=40G",
    );
    cluster
        .admin("sed -i 's|,gres/gpu_mem=0[.0-9]*||' /etc/slurm/slurm.conf")
        .ok();
    let said = cluster.admin("sgpumem check").ok();
    for words in [
        "written with a suffix",
        "MinTRES of QOS \"odd\"",
        "shares of them bill nothing",
    ] {
        assert!(said.contains(words), "{said}");
    }
    let commands = said
        .lines()
        .filter(|line| line.trim().starts_with("sacctmgr"));
    for command in commands {
        cluster.admin(command).ok();
    }
    let limits = cluster.admin("sacctmgr -nP show qos odd format=MinTRES,GrpTRES");
    assert_eq!(limits.ok(), "|gres/gpu_mem=40960");
    let printed = cluster.admin("sgpumem limits").ok();
    cluster
        .admin(&adoption::merging(&printed, "/etc/slurm"))
        .ok();
    cluster
        .admin("cmp /cluster/slurm.conf /etc/slurm/slurm.conf")
        .ok();
    sacctmgr(&cluster, "delete qos odd");
}

#[test]
fn check_goes_on_when_slurmdbd_hangs() {
    let cluster = Compose::attach();
    let signal = |name| {
        cluster
            .on(
                "database",
                &format!("kill -{name} $(cat /run/slurm/slurmdbd.pid)"),
            )
            .ok()
    };
    signal("STOP");
    let checked = cluster.admin("timeout 60 sgpumem check");
    signal("CONT");
    assert!(checked.ok().contains("note: the limits were not checked"));
}

//! An upgrade from each earlier release, by the documented steps, while jobs run.

use serde_json::json;
use test_cluster::driver::{equal_cards, with};
use test_cluster::{Cluster, Hosts, Job, ROOT, Setup, eventually};

/// Runs each line that is written to `ID.in`, with the output in the job's own.
const OBEY: &str = "mkfifo $SLURM_JOB_ID.in; bash <>$SLURM_JOB_ID.in &";
const SETTINGS: &str = "DeviceNames=uuid\nDriverTimeout=30\nGuard=yes\nGrace=1\nTolerance=64M\n\
                        PeakNotice=yes\nPeakInAdminComment=yes";

fn wait_for_output(job: &Job<Cluster>, words: &str) {
    eventually(&format!("job {} says {words}", job.id), || {
        job.output().contains(words).then_some(())
    });
}

/// What a script prints inside a running job, on one line.
fn ask(cluster: &Cluster, job: &Job<Cluster>, script: &str) -> String {
    let id = &job.runs().id;
    let line = format!("({script}) </dev/null 2>/dev/null | xargs >{id}.answer");
    cluster
        .user(&format!(
            "rm -f {id}.answer; cat >{id}.in <<'END'\n{line}\nEND"
        ))
        .ok();
    cluster.wait_for(&format!("cat {id}.answer"))
}

/// A release's files, by the variable that names them.
enum Files {
    Build(&'static str),
    /// It is installed on the whole machine, so this is for a container.
    Deb(&'static str),
}

impl Files {
    fn install(&self, cluster: &Cluster) {
        match self {
            Self::Build(variable) => cluster.install(variable),
            Self::Deb(variable) => {
                let deb = std::env::var(variable).expect("`make test-packages` names the debs");
                // dpkg only warns of a downgrade, and skips it when told to refuse one.
                let said = cluster
                    .admin(&format!("dpkg --install --refuse-downgrade {deb}"))
                    .ok();
                assert!(said.contains("Setting up slurm-gpu-mem"), "{said}");
            }
        }
    }
}

/// An earlier release, which tests.mk builds.
struct Release {
    files: Files,
    upgrade: Files,
    ledger_bytes: &'static str,
}

const NEW_BUILD: Files = Files::Build("GPU_MEM_BUILD_DIR");
const FIRST: Release = Release {
    files: Files::Build("FIRST_RELEASE_BUILD_DIR"),
    upgrade: NEW_BUILD,
    ledger_bytes: "65568",
};
const SECOND: Release = Release {
    files: Files::Build("SECOND_RELEASE_BUILD_DIR"),
    upgrade: NEW_BUILD,
    ledger_bytes: "65592",
};

/// One card of 8 GiB, on which a context takes 100 MiB.
fn running(release: &Release) -> Cluster {
    let cluster = Setup::equal(1, 1, 8192)
        .driver(with(equal_cards(1, 8192), "context_mib", json!(100)))
        .spank()
        .site(SETTINGS)
        .site(&format!("MetricsFile={ROOT}/work/gpu.prom"))
        .prepare();
    release.files.install(&cluster);
    cluster.start_controller();
    cluster.start_nodes();
    cluster.start_watchdog("n1");
    cluster
}

fn jobs_go_on_limited_and_watched(release: &Release) {
    let cluster = running(release);
    let old_process = "mkfifo old; gpu-client alloc:1000 - <>old >old.out 2>/dev/null &";
    let steady = cluster.submit_script("--gres=gpu_mem:2G", &format!("{old_process}\n{OBEY}"));
    let [evader, grower] = [(); 2].map(|()| cluster.submit_script("--gres=gpu_mem:1G", OBEY));
    let finished = cluster.submit_script("--gres=gpu_mem:1G", "gpu-client alloc:400");
    finished.finish();
    let waiting = cluster.submit("--gres=gpu_mem:7G");
    waiting.waits();
    cluster.wait_for("grep ok old.out");
    let ledger_size = |job: &Job<Cluster>| {
        cluster
            .admin(&format!(
                "stat -c %s /run/slurm-gpu-mem/n1/{}/ledger",
                job.runs().id
            ))
            .ok()
    };
    assert_eq!(
        [&steady, &evader, &grower].map(ledger_size),
        [release.ledger_bytes; 3],
        "these are not that release's"
    );

    // The old process holds 1,100 MiB, and each new one a context of 100.
    let is_limited = || {
        for launcher in ["", "srun"] {
            let script = format!("{launcher} gpu-client alloc:850 alloc:848");
            assert_eq!(ask(&cluster, &steady, &script), "oom ok", "{script}");
        }
    };
    release.upgrade.install(&cluster);
    // The script keeps its old terms, and a new step gets new ones for the old ledger.
    for (launcher, first_field) in [("", "2048"), ("srun", "version:2")] {
        let script = format!("{launcher} printenv SLURM_GPU_MEM_GUARD | cut -d, -f1");
        assert_eq!(ask(&cluster, &steady, &script), first_field);
    }
    is_limited();
    cluster.signal("watch-n1", "TERM");
    cluster.start_watchdog("n1");
    is_limited();
    cluster.restart_controller();
    cluster.restart_node("n1");
    is_limited();
    cluster.user("printf '%s\\n' alloc:950 alloc:900 >old").ok();
    cluster.wait_for("xargs <old.out | grep -x 'ok oom ok'");

    ask(
        &cluster,
        &grower,
        "gpu-client kernel:5 launch hold >/dev/null & echo started",
    );
    wait_for_output(&grower, "Its next allocation will be refused");
    ask(
        &cluster,
        &evader,
        "gpu-client bypass alloc:1000 hold >/dev/null & echo started",
    );
    wait_for_output(
        &evader,
        "over its limit: it uses 1100 MiB of GPU memory, and its share is 1024 MiB",
    );
    evader.finish();
    cluster.wait_for(&format!(
        "grep 'job_used_bytes{{job_id=\"{}\".* {}$' gpu.prom",
        steady.id,
        2000 << 20
    ));

    let usage = |job: &Job<Cluster>| {
        cluster
            .user(&format!(
                "sgpumem usage {} | awk 'END {{ print $5 }}'",
                job.id
            ))
            .ok()
    };
    assert_eq!([&steady, &finished].map(usage), ["2048", "500"]);
    grower.finish();
    steady.finish();
    wait_for_output(
        &steady,
        "peak GPU memory use was 2048 MiB of the 2048 MiB requested",
    );
    waiting.finish();
}

#[test]
fn jobs_of_the_first_release_go_on_limited_and_watched() {
    jobs_go_on_limited_and_watched(&FIRST);
}

#[test]
fn jobs_of_the_second_release_go_on_limited_and_watched() {
    jobs_go_on_limited_and_watched(&SECOND);
}

#[test]
#[ignore = "it installs packages: `make test-packages` runs it in a container"]
fn jobs_of_the_first_deb_go_on_limited_and_watched() {
    jobs_go_on_limited_and_watched(&Release {
        files: Files::Deb("FIRST_RELEASE_DEB"),
        upgrade: Files::Deb("NEW_DEB"),
        ..FIRST
    });
}

/// Once the watchdog has ended this job, it has also judged every job that began before it.
fn an_evader_is_ended(cluster: &Cluster) {
    let evader = cluster.submit_script("--gres=gpu_mem:1G", "gpu-client bypass alloc:1200 hold &");
    evader.reaches("CANCELLED");
    wait_for_output(
        &evader,
        "it uses 1300 MiB of GPU memory, and its share is 1024 MiB",
    );
}

/// The new files are installed, and no daemon has been restarted.
fn the_old_watchdog_holds_new_jobs_and_harms_none(release: &Release) {
    let cluster = running(release);
    release.upgrade.install(&cluster);
    let process = "mkfifo words; gpu-client alloc:1948 - <>words >answers 2>/dev/null &";
    let full = cluster.submit_script("--gres=gpu_mem:2G", &format!("{process}\n{OBEY}"));
    let folder = format!("/run/slurm-gpu-mem/n1/{}", full.runs().id);
    cluster
        .admin(&format!("grep '\"version\":2' {folder}/share"))
        .ok();
    cluster.wait_for("grep ok answers");
    for (metric, bytes) in [("job_share_bytes", 2u64 << 30), ("job_used_bytes", 2 << 30)] {
        let sample = format!("{metric}{{job_id=\"{}\".* {bytes}$", full.id);
        cluster.wait_for(&format!("grep '{sample}' gpu.prom"));
    }
    an_evader_is_ended(&cluster);

    // The watchdog has cut the ledger to the length that it knows, under the process that maps it.
    cluster
        .user("printf '%s\\n' alloc:2 free alloc:1000 >words")
        .ok();
    cluster.wait_for("xargs <answers | grep -x 'ok oom ok ok'");
    let sibling = "srun gpu-client alloc:850 alloc:848";
    assert_eq!(ask(&cluster, &full, sibling), "oom ok");
    full.finish();
    wait_for_output(
        &full,
        "peak GPU memory use was 2048 MiB of the 2048 MiB requested",
    );
}

#[test]
fn the_first_watchdog_holds_new_jobs_and_harms_none() {
    the_old_watchdog_holds_new_jobs_and_harms_none(&FIRST);
}

#[test]
fn the_second_watchdog_holds_new_jobs_and_harms_none() {
    the_old_watchdog_holds_new_jobs_and_harms_none(&SECOND);
}

/// The first release's watchdog ends every job that is past the tolerance, guarded or not.
#[test]
fn the_second_watchdog_sees_that_a_new_job_is_guarded() {
    let cluster = running(&SECOND);
    SECOND.upgrade.install(&cluster);
    let grower = cluster.submit_script("--gres=gpu_mem:1G", "gpu-client kernel:6 launch hold &");
    wait_for_output(&grower, "has grown to 1421 MiB");
    an_evader_is_ended(&cluster);
    grower.finish();
}

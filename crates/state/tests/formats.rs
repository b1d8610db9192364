//! The formats under /run, in each version.
//!
//! `samples/COMMIT` is what that release wrote on the test cluster, for job 1 with a share of 2 GiB.
//! The job had held 1,100 MiB, been refused 5,000 more, and then held 500.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use gpu_mem_ledger::terms::{CardTerms, Terms};
use gpu_mem_model::Kind;
use gpu_mem_state::grant::{CardShare, Grant};
use gpu_mem_state::job::Welcome;
use gpu_mem_state::job_use::JobUse;
use gpu_mem_state::ledger::Use;
use gpu_mem_state::records::NodeFolder;
use serde_json::{Value, json};
use tempfile::TempDir;

const RELEASES: [&str; 2] = ["6ed6593", "3b96993"];
const SAMPLE_CARD: &str = "GPU-00000000-0000-0000-0000-000000000000";

/// Stands for /run/slurm-gpu-mem.
struct Root(TempDir);

fn samples(release: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/samples")
        .join(release)
}

impl Root {
    fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn left_by(release: &str) -> Self {
        let root = Self::empty();
        fs::create_dir_all(root.path("1")).unwrap();
        for file in ["loaded", "1/share", "1/ledger"] {
            fs::copy(samples(release).join("n1").join(file), root.path(file)).unwrap();
        }
        root
    }

    fn node(&self) -> NodeFolder {
        NodeFolder::under(self.0.path(), "n1")
    }

    fn path(&self, in_node: &str) -> PathBuf {
        self.0.path().join("n1").join(in_node)
    }

    fn json(&self, in_node: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(in_node)).unwrap()).unwrap()
    }
}

/// For job 1 of the calling user.
fn grant(cards: &[(&str, u64)]) -> Grant {
    let card = |&(uuid, mib): &(&str, u64)| CardShare {
        uuid: Some(uuid.to_owned()),
        mib,
    };
    Grant {
        job: 1,
        user: rustix::process::getuid().as_raw(),
        cards: cards.iter().map(card).collect(),
        peak_notice: true,
        peak_in_admin_comment: true,
    }
}

#[test]
fn records_of_version_1_are_read() {
    for release in RELEASES {
        let root = Root::left_by(release);
        let expected = Grant {
            user: 2,
            ..grant(&[(SAMPLE_CARD, 2048)])
        };
        assert_eq!(root.node().job(1).grant(), Ok(Some(expected)));
        let loaded = root.node().read_loaded().unwrap().unwrap();
        assert_eq!(loaded.pools, [8192]);
        assert_eq!(loaded.table.cards[0].uuid.as_deref(), Some(SAMPLE_CARD));
    }
}

#[test]
fn ledgers_of_version_1_are_read() {
    let [first, second] = RELEASES.map(|release| Root::left_by(release).node().job(1).uses());
    let in_both = Use {
        now: 500 << 20,
        peak: 1100 << 20,
        ..Use::default()
    };
    assert_eq!(first, Ok(vec![in_both]));
    let with_its_later_figures = Use {
        share: 2048 << 20,
        needed: 6100 << 20,
        ..in_both
    };
    assert_eq!(second, Ok(vec![with_its_later_figures]));
}

#[test]
fn terms_of_version_1_are_read() {
    for release in RELEASES {
        let text = fs::read_to_string(samples(release).join("terms")).unwrap();
        let terms: Terms = text.trim_end().parse().unwrap();
        let card = CardTerms {
            uuid: Some(SAMPLE_CARD.to_owned()),
            job_mib: 2048,
            step_mib: 2048,
            ledger: Some("/run/slurm-gpu-mem/n1/1/ledger".to_owned()),
        };
        // Slurm's number for a batch script.
        assert_eq!((terms.step, terms.cards), (0xffff_fffb, vec![card]));
    }
}

#[test]
fn a_step_that_joins_an_old_job_leaves_its_files_as_they_are() {
    for release in RELEASES {
        let root = Root::left_by(release);
        let old_step = fs::File::create(root.path("1/step.1")).unwrap();
        rustix::fs::flock(&old_step, rustix::fs::FlockOperation::LockExclusive).unwrap();
        let membership = root
            .node()
            .join(&grant(&[(SAMPLE_CARD, 2048)]), &Welcome::default())
            .unwrap();
        assert_eq!(membership.job.stepds().len(), 2);
        membership.leave().unwrap();
        for file in ["1/share", "1/ledger"] {
            let sample = fs::read(samples(release).join("n1").join(file)).unwrap();
            assert!(fs::read(root.path(file)).unwrap() == sample, "{file}");
        }
    }
}

#[test]
fn a_measured_job_is_never_taken_for_a_share_and_is_swept_after_a_kill() {
    let root = Root::empty();
    let node = root.node();
    let membership = node.join_measured(&grant(&[("A", 8192)])).unwrap();
    assert_eq!((node.job_ids(), node.measured_job_ids()), (vec![], vec![1]));
    assert!(!root.path("../.index").exists());
    node.sweep().unwrap();
    let used = JobUse::read(&node, 1).unwrap().unwrap();
    assert_eq!(used.add_to_comment("site"), "site gpu_mem_whole=8192");
    drop(membership);
    node.sweep().unwrap();
    assert!(node.all_jobs().is_empty());
}

#[test]
fn an_edit_of_the_comment_that_can_wait_gives_way_and_holds_up_none_for_long() {
    let root = Root::empty();
    let grant = grant(&[("A", 2048)]);
    let membership = root.node().join(&grant, &Welcome::default()).unwrap();
    let job = &membership.job;
    let of_two_steps = [job.lock_comment().unwrap(), job.lock_comment().unwrap()];
    assert!(job.try_lock_comment().is_none());
    drop(of_two_steps);
    let _stuck = job.try_lock_comment().unwrap();
    assert!(job.lock_comment().is_none());
    membership.leave().unwrap();
}

#[test]
fn a_new_job_has_a_ledger_for_each_card_until_its_last_step_leaves() {
    let (root, grant) = (Root::empty(), grant(&[("A", 2048), ("B", 1024)]));
    let membership = root.node().join(&grant, &Welcome::default()).unwrap();
    assert_eq!(membership.job.grant(), Ok(Some(grant)));
    let uses = membership.job.uses().unwrap();
    let shares: Vec<_> = uses.iter().map(|used| used.share >> 20).collect();
    assert_eq!(shares, [2048, 1024]);
    assert_eq!(fs::read(root.path("1/ledger.1")).unwrap()[4], 2);
    let ledger = fs::metadata(root.path("1/ledger")).unwrap();
    assert!(ledger.blocks() * 512 >= ledger.len(), "it lacks pages");
    membership.leave().unwrap();
    assert!(root.node().job_ids().is_empty());
}

/// To an older watchdog, a share with no card covers all cards.
#[test]
fn a_new_grant_has_what_an_older_watchdog_reads() {
    for (cards, mib, card) in [
        (&[("A", 2048)][..], 2048, json!("A")),
        (&[("A", 2048), ("B", 1024)], 3072, Value::Null),
    ] {
        let root = Root::empty();
        let membership = root
            .node()
            .join(&grant(cards), &Welcome::default())
            .unwrap();
        let record = root.json("1/share");
        membership.leave().unwrap();
        let fields = ["version", "job", "mib", "card"].map(|name| record[name].clone());
        assert_eq!(fields, [json!(2), json!(1), json!(mib), card]);
    }
}

#[test]
fn what_slurmd_has_loaded_is_written_with_its_version() {
    let root = Root::left_by(RELEASES[0]);
    let loaded = root.node().loaded().unwrap();
    root.node().note_loaded(&loaded).unwrap();
    assert_eq!(root.json("loaded")["version"], 2);
    assert_eq!(root.node().loaded(), Some(loaded));
}

#[test]
fn a_version_that_is_too_new_is_named_and_a_grant_still_gives_its_total() {
    let root = Root::left_by(RELEASES[1]);
    let newer = json!({"version": 3, "job": 1, "user": 2, "mib": 3072, "cards": {"new": "form"}});
    fs::write(root.path("1/share"), newer.to_string()).unwrap();
    fs::write(root.path("loaded"), r#"{"version": 3}"#).unwrap();
    let ledger = fs::File::options().write(true).open(root.path("1/ledger"));
    ledger.unwrap().write_all_at(&[3], 4).unwrap();

    let job = root.node().job(1);
    for (file, error) in [
        ("1/share", job.grant().unwrap_err()),
        ("1/ledger", job.uses().unwrap_err()),
        ("loaded", root.node().read_loaded().unwrap_err()),
    ] {
        assert_eq!(error.kind, Kind::Installation);
        assert!(
            error.cause.contains("version 3, which is too new"),
            "{error}"
        );
        assert_eq!(*error.place.unwrap().file, root.path(file));
    }
    let total = CardShare {
        uuid: None,
        mib: 3072,
    };
    assert_eq!(job.grant_in_total().unwrap().cards, [total]);
}

/// As the first release with `KernelCap` writes it, with the spaces that a longer record has left.
#[test]
fn a_cap_stays_on_record_while_its_cgroup_may_have_a_limit() {
    let root = Root::empty();
    let cgroup = root.0.path().join("job_1");
    fs::create_dir_all(root.path("")).unwrap();
    fs::create_dir(&cgroup).unwrap();
    let record = format!(
        r#"{{"version":2,"cards":[{{"card":{{"files":[{{"path":"/dev/dri/renderD128","kind":"Character",
            "major":226,"minor":128}}],"maker":"Amd","number":0,"uuid":"AMD-0000:63:00.0-24248"}},
            "bytes":1073741824,"is_capped":true}}],"driver_timeout":{{"secs":60,"nanos":0}},
            "was_tried":true,"cgroup":{cgroup:?},"holders":[4242]}}     "#
    );
    fs::write(root.path("cap.1"), record).unwrap();
    let node = NodeFolder::under(root.0.path(), "n1");
    node.sweep().unwrap();
    let mut locked = node.lock_cap(1).unwrap().unwrap();
    let capped: Vec<_> = locked
        .record
        .capped_cards()
        .map(|card| card.bytes)
        .collect();
    assert_eq!(
        (capped, &locked.record.holders),
        (vec![1 << 30], &vec![4242])
    );
    assert!(node.try_lock_cap(1).unwrap().is_none());

    locked.record.cgroup = None;
    locked.save().unwrap();
    drop(locked);
    node.sweep().unwrap();
    assert_eq!(node.capped_job_ids(), [0; 0]);
}

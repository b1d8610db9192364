//! A site with plain `gres/gpu` and busy nodes takes up `gpu_mem`, on either kind of cluster.

use crate::{Hosts, Job};

/// The `Gres=` of `n1` and `n2` at the start.
pub const GRES: &str = "gpu:a100:2,gpu:t4:2,scratch:10";
pub const GRES_TYPES: &str = "scratch,gpu";
pub const GRES_CONF: &str =
    "Name=gpu Type=a100 File=/dev/nvidia[0-1]\nName=gpu Type=t4 File=/dev/nvidia[2-3]";
pub const A100_MIB: u64 = 40960;
pub const T4_MIB: u64 = 15360;

/// A script that makes the changes that `sgpumem config` or `limits` has printed, as a person
/// would. `folder` has the files.
pub fn merging(printed: &str, folder: &str) -> String {
    let (mut script, mut file, mut replaced) = ("set -e\n".to_owned(), None, None);
    for line in printed.lines().filter(|line| !line.is_empty()) {
        if let Some(place) = line.strip_prefix("# in place of ") {
            replaced = place.trim_end_matches(':').split_once(':');
        } else if let Some(place) = line.strip_prefix("# remove ") {
            let (path, number) = place.split_once(':').unwrap();
            script += &format!("sed -i '{number}s/.*//' {path}\n");
        } else if let Some(comment) = line.strip_prefix("# ") {
            file = Some(comment).filter(|name| ["slurm.conf", "gres.conf"].contains(name));
        } else if let Some((path, number)) = replaced.take() {
            script += &format!("sed -i '{number}c {line}' {path}\n");
        } else if let Some(file) = file {
            script += &format!("echo '{line}' >>{folder}/{file}\n");
        }
    }
    script
}

/// The jobs from before the change. They leave free only card 3 of `n1` and card 1 of `n2`.
pub struct OldJobs<'a, H> {
    hosts: &'a H,
    /// Each with its cards.
    running: [(Job<'a, H>, &'static str); 4],
    waiting: Job<'a, H>,
}

impl<'a, H: Hosts> OldJobs<'a, H> {
    pub fn submit(hosts: &'a H) -> Self {
        hosts
            .user("sbatch --gres=gpu_mem:1000 --wrap=true")
            .refused("Invalid generic resource");
        let running = [
            ("-w n1 --gres=gpu:a100:2", "0,1"),
            ("-w n1 --gres=gpu:t4:1,scratch:5", "2"),
            ("-w n2 --gres=gpu:1", "0"),
            ("-w n2 --gres=gpu:t4:2", "2,3"),
        ]
        .map(|(options, cards)| (hosts.submit(&format!("-t 30 {options}")), cards));
        let waiting = hosts.submit("-t 5 -w n1 --gres=gpu:a100:2");
        for (job, cards) in &running {
            assert_eq!(job.card(), *cards);
        }
        waiting.waits();
        Self {
            hosts,
            running,
            waiting,
        }
    }

    /// None is lost, and shares go only where none of them is.
    pub fn verify(self) {
        let hosts = self.hosts;
        // Backfill keeps n1 for the waiting job, but for those that end before the running ones.
        let share = |node, mib| hosts.submit(&format!("-t 5 -w {node} --gres=gpu_mem:{mib}"));
        let free_cards = [("n1", T4_MIB / 2, "3"), ("n2", A100_MIB / 2, "1")];
        let shares = free_cards.map(|(node, mib, _)| [(); 2].map(|()| share(node, mib)));
        for (shares, (.., card)) in shares.iter().zip(free_cards) {
            assert_eq!(shares.each_ref().map(Job::card), [card; 2]);
        }
        let beyond = free_cards.map(|(node, ..)| share(node, 100));
        hosts.wait_for_scheduler();
        for job in &beyond {
            job.waits().cancel();
        }
        for (job, cards) in &self.running {
            let step = format!("--jobid={} --overlap", job.runs().id);
            assert_eq!(hosts.srun_sees(&step, &["CUDA_VISIBLE_DEVICES"]), *cards);
        }
        self.waiting.waits();
        self.running[0].0.finish();
        assert_eq!(self.waiting.card(), "0,1");
        let rest = self.running[1..].iter().map(|(job, _)| job);
        let rest: Vec<_> = rest
            .chain(shares.iter().flatten())
            .chain([&self.waiting])
            .collect();
        for job in &rest {
            hosts.admin(&format!("touch {}.finish", job.id)).ok();
        }
        for job in rest {
            job.reaches("COMPLETED");
        }
    }
}

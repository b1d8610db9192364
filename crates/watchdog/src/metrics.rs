//! Prometheus metrics, for node_exporter's textfile collector.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::{fs, io};

use gpu_mem_state::records::NodeFolder;

use super::Watched;
use super::survey::Listed;

fn family(
    text: &mut String,
    name: &str,
    kind: &str,
    help: &str,
    samples: impl Iterator<Item = (String, u64)>,
) {
    let _ = writeln!(
        text,
        "# HELP slurm_gpu_mem_{name} {help}\n# TYPE slurm_gpu_mem_{name} {kind}"
    );
    samples.for_each(|(labels, value)| _ = writeln!(text, "slurm_gpu_mem_{name}{labels} {value}"));
}

pub fn write(
    file: &str,
    node: &NodeFolder,
    watched: &BTreeMap<u32, Watched>,
    listed: Option<&[Listed]>,
    stopped: u64,
) -> io::Result<()> {
    let loaded = node.loaded().unwrap_or_default();
    let shares: Vec<_> = node
        .job_ids()
        .into_iter()
        .filter_map(|id| node.job(id).share())
        .collect();
    let cards = |value: &dyn Fn(&str, u64) -> u64| {
        let known = loaded.table.cards.iter().zip(&loaded.pools).enumerate();
        let known =
            known.filter_map(|(index, (card, &mib))| Some((index, card.uuid.as_deref()?, mib)));
        known
            .map(|(index, uuid, mib)| {
                (
                    format!("{{gpu=\"{index}\",uuid=\"{uuid}\"}}"),
                    value(uuid, mib),
                )
            })
            .collect::<Vec<_>>()
            .into_iter()
    };
    let jobs = |value: &dyn Fn(u32, u64) -> u64| {
        let labelled = shares.iter().map(|share| {
            (
                format!("{{job_id=\"{}\",uid=\"{}\"}}", share.job, share.user),
                value(share.job, share.mib),
            )
        });
        labelled.collect::<Vec<_>>().into_iter()
    };
    let allocated = |uuid: &str, _| {
        shares
            .iter()
            .filter(|share| share.card.as_deref() == Some(uuid))
            .map(|share| share.mib << 20)
            .sum()
    };
    let used = |uuid: &str, _| {
        (listed.unwrap_or_default().iter())
            .filter(|(process, _)| process.uuid == uuid)
            .map(|(process, _)| process.bytes)
            .sum()
    };

    let mut text = String::new();
    family(
        &mut text,
        "card_size_bytes",
        "gauge",
        "The card's pool.",
        cards(&|_, mib| mib << 20),
    );
    family(
        &mut text,
        "card_allocated_bytes",
        "gauge",
        "The shares of jobs that have a step on the card.",
        cards(&allocated),
    );
    family(
        &mut text,
        "card_used_bytes",
        "gauge",
        "What all processes hold on the card.",
        cards(&used).filter(|_| listed.is_some()),
    );
    family(
        &mut text,
        "job_share_bytes",
        "gauge",
        "The job's share on this node.",
        jobs(&|_, mib| mib << 20),
    );
    let job_used = |job, _| watched.get(&job).map_or(0, |job: &Watched| job.used);
    family(
        &mut text,
        "job_used_bytes",
        "gauge",
        "What the job's processes hold.",
        jobs(&job_used),
    );
    family(
        &mut text,
        "jobs_stopped_total",
        "counter",
        "Jobs ended for passing their share.",
        [(String::new(), stopped)].into_iter(),
    );
    // The collector must never see half a file.
    let draft = format!("{file}.new");
    let _ = fs::remove_file(&draft);
    io::Write::write_all(&mut fs::File::create_new(&draft)?, text.as_bytes())?;
    fs::rename(draft, file)
}

//! The use of a job that has ended, from its AdminComment or from Slurm's own counter.

use gpu_mem_model::report::snapshot::Job;
use gpu_mem_model::report::totals::{Allocation, Kind, share_on_each_card};
use gpu_mem_model::report::usage::{self, Figures};
use gpu_mem_model::size::parse_mib;
use gpu_mem_model::{Result, gres, refuse};

use super::accounting;
use super::job_report::{CardReport, JobReport, suggest};
use super::readings::Reading;

/// From a step's `TRESUsageInMax`, where Slurm was built with NVML. A plain number is bytes.
fn sampled_peak_mib(usage_in_max: &str) -> Option<u64> {
    let entry = gres::entries(usage_in_max).find(|entry| entry.is("gpumem"))?;
    let value = entry.fields().next_back()?;
    match value.parse() {
        Ok(bytes) => Some(usage::mib(bytes)),
        Err(_) => parse_mib(value).ok(),
    }
}

/// `known` is the job, if the controller still has it.
pub fn report(id: u32, known: Option<&Job>) -> Result<JobReport> {
    let rows = accounting::of_job(id);
    let in_controller = known.map_or("", |job| &job.admin_comment);
    let in_accounting = rows.first().map_or("", |job| &job.admin_comment);
    let comment = format!("{in_controller} {in_accounting}");
    let share_in_accounting = || {
        let job = Allocation::in_accounting(&rows.first()?.allocated, &comment)?;
        job.mib_on_each
    };
    let share = known
        .and_then(|job| share_on_each_card(job, 0))
        .or_else(|| usage::share_in_comment(&comment))
        .or_else(share_in_accounting);
    let (kind, request) = match (usage::whole_gpu_in_comment(&comment), share) {
        (Some(pool), _) => (Kind::Whole, pool),
        (None, Some(share)) => (Kind::Share, share),
        (None, None) => refuse!(
            Request,
            "Slurm knows of no share for job {id}",
            "check the id. For old jobs it needs AccountingStorageTRES=gres/gpu_mem, and for whole \
             GPUs MeasureWholeGpus=yes and PeakInAdminComment=yes in gpu_mem.conf"
        ),
    };
    let mut reading = Reading {
        figures: Figures::in_comment(&comment),
        share: Some(request),
        ..Reading::default()
    };
    // Slurm's counter cannot see a refusal, which may be why the job failed.
    let mut may_have_needed_more = false;
    if reading.figures.enough() == 0 {
        let peaks = rows
            .iter()
            .filter_map(|row| sampled_peak_mib(&row.usage_in_max));
        reading.figures.peak = peaks.max().unwrap_or(0);
        may_have_needed_more = rows.iter().any(|row| row.state != "COMPLETED");
    }
    Ok(JobReport {
        job: id,
        kind,
        is_running: false,
        suggested_mib: suggest(kind, &[reading]).filter(|_| !may_have_needed_more),
        cards: vec![CardReport::new(None, None, &reading)],
    })
}

#[test]
fn slurms_counter_is_in_bytes_unless_it_has_a_unit() {
    let in_bytes = "cpu=00:00:01,gres/gpumem=3145728,mem=9G";
    assert_eq!(sampled_peak_mib(in_bytes), Some(3));
    assert_eq!(sampled_peak_mib("gres/gpumem=2M,gres/gpuutil=70"), Some(2));
    assert_eq!(sampled_peak_mib("gres/gpu_mem=100"), None);
}

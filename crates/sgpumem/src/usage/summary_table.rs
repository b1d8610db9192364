//! The summary as text: a row for each group, and then what it comes to and what it lacks.

use std::io::{self, Write};

use gpu_mem_model::report::totals::{Kind, Totals};
use tabwriter::TabWriter;

use super::summary::{Group, Grouping, Summary};
use crate::status::name_as_cell;

const FIGURES: [&str; 7] = [
    "JOBS",
    "UNMEASURED",
    "REQUESTED",
    "MEASURED",
    "PEAK",
    "USED",
    "SPARE",
];

/// In the order of [`FIGURES`].
fn figures(totals: &Totals) -> [String; 7] {
    let if_measured = |text| match totals.measured_jobs {
        0 => "?".to_owned(),
        _ => text,
    };
    let requested = match (totals.unmeasured_whole_gpus > 0.0, totals.requested) {
        (true, known) => if_measured(format!(">{known:.1}")),
        (false, all) => format!("{all:.1}"),
    };
    // Jobs that ran for less than a second weigh nothing.
    let used = match totals.measured > 0.0 {
        true => format!("{:.0}%", 100.0 * totals.peak / totals.measured),
        false => "?".to_owned(),
    };
    [
        totals.jobs.to_string(),
        (totals.jobs - totals.measured_jobs).to_string(),
        requested,
        format!("{:.1}", totals.measured),
        if_measured(format!("{:.1}", totals.peak)),
        used,
        if_measured(format!("{:.1}", totals.spare)),
    ]
}

fn names(Group { key, .. }: &Group, by: &[Grouping]) -> Vec<String> {
    let name = |grouping: &Grouping| match grouping {
        Grouping::User => name_as_cell(key.user.as_deref().unwrap_or_default()),
        Grouping::Account => name_as_cell(key.account.as_deref().unwrap_or_default()),
    };
    let kind = match key.kind {
        Kind::Share => "share",
        Kind::Whole => "whole",
    };
    by.iter().map(name).chain([kind.to_owned()]).collect()
}

/// Names are aligned to the left, and figures to the right.
fn table(groups: &[Group], by: &[Grouping]) -> io::Result<String> {
    let heading = |grouping: &Grouping| match grouping {
        Grouping::User => "USER".to_owned(),
        Grouping::Account => "ACCOUNT".to_owned(),
    };
    let name_headings: Vec<_> = by.iter().map(heading).chain(["KIND".to_owned()]).collect();
    let mut rows = vec![(name_headings, FIGURES.map(String::from))];
    rows.extend(
        groups
            .iter()
            .map(|group| (names(group, by), figures(&group.totals))),
    );
    let widest = |column: usize| rows.iter().map(|row| row.1[column].len()).max();
    let widths: [usize; 7] = std::array::from_fn(|column| widest(column).unwrap_or(0));
    let mut aligned = Vec::new();
    let mut table = TabWriter::new(&mut aligned).padding(0);
    for (names, figures) in &rows {
        write!(table, "{}\t", names.join(" \t"))?;
        for (figure, width) in figures.iter().zip(widths) {
            write!(table, " {figure:>width$}")?;
        }
        writeln!(table)?;
    }
    table.flush()?;
    Ok(String::from_utf8_lossy(&aligned).into_owned())
}

fn remarks(summary: &Summary) -> Vec<String> {
    let (shares, whole) = (&summary.shares, &summary.whole_gpus);
    let (gib, gpus) = match summary.period {
        Some(_) => ("GiB-hours", "GPU-hours"),
        None => ("GiB", "GPUs"),
    };
    let mut lines = vec![format!(
        "Amounts are {gib}. PEAK, USED and SPARE cover only the MEASURED part."
    )];
    if shares.measured_jobs > 0 {
        let (spare, held) = (shares.spare, shares.measured);
        lines.push(format!(
            "Smaller shares would free {spare:.1} of the {held:.1} {gib} of measured shares."
        ));
    }
    if whole.measured_jobs > 0 {
        let (spare, held) = (whole.spare_whole_gpus, whole.measured_whole_gpus);
        lines.push(format!(
            "Shares would free {spare:.1} of the {held:.1} {gpus} of measured whole-GPU jobs."
        ));
    }
    let [unseen_shares, unseen_whole] = [shares, whole].map(|all| all.jobs - all.measured_jobs);
    if unseen_shares + unseen_whole > 0 {
        lines.push(format!(
            "Not measured: {unseen_shares} of {} shares, and {unseen_whole} of {} whole-GPU jobs ({:.1} {gpus}).\n\
             A peak needs PeakInAdminComment=yes, and for whole GPUs MeasureWholeGpus=yes.\n\
             A job that has just begun, or has not used its GPU, has none.",
            shares.jobs, whole.jobs, whole.unmeasured_whole_gpus
        ));
    }
    if summary.period.is_some() && (shares.jobs == 0 || whole.jobs == 0) {
        lines.push(
            "Only what AccountingStorageTRES names is counted: gres/gpu, gres/gpu_mem.".into(),
        );
    }
    if summary.jobs_are_private {
        lines.push("PrivateData may hide other users' jobs from you.".into());
    }
    lines
}

pub fn render(summary: &Summary, by: &[Grouping]) -> io::Result<String> {
    let (table, remarks) = (table(&summary.groups, by)?, remarks(summary));
    Ok(format!("{table}\n{}\n", remarks.join("\n")))
}

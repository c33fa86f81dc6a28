//! The comparison as rows of text, and its form for the terminal.

use super::choose::Standing;
use super::comparison::{Comparison, Row, in_mebibytes, number};
use crate::tools::replay::terminal::paragraph;
use crate::tools::view::table::{Column, align};
use crate::tools::view::units::percent;

pub const COLUMNS: usize = 10;

/// The first two columns and the last are words. The rest are figures.
pub fn is_figure(column: usize) -> bool {
    (2..COLUMNS - 1).contains(&column)
}

pub fn heading(comparison: &Comparison) -> [String; COLUMNS] {
    let tail = format!("{} ms", comparison.tail_name());
    ["workers", "refork.after", "req/s", "p50 ms", &tail, "MiB", "peak", "reforks", "failed", ""]
        .map(String::from)
}

pub fn cells(comparison: &Comparison, row: &Row) -> [String; COLUMNS] {
    let (setup, figures) = (&row.trial.setup, &row.trial.figures);
    let standing = match row.standing {
        Standing::Recommended => "best",
        Standing::Tied => "tied",
        Standing::Larger => "larger",
        Standing::WorseTail => "worse tail",
        Standing::Slower => "slower",
        Standing::Failures => "failures",
    };
    let now = if *setup == comparison.present().setup { " (now)" } else { "" };
    let failed = match figures.failures as f64 / figures.requests.max(1) as f64 {
        share if share >= 0.01 => percent(share),
        _ => figures.failures.to_string(),
    };
    [
        setup.shape(),
        setup.schedule.to_string(),
        number(figures.throughput),
        number(figures.latency(50.0)),
        number(comparison.yardstick.tail(figures)),
        number(in_mebibytes(figures.pss_bytes)),
        number(in_mebibytes(figures.peak_pss_bytes)),
        figures.reforks.to_string(),
        failed,
        format!("{standing}{now}"),
    ]
}

pub fn terminal(comparison: &Comparison) -> String {
    let prose = |lines: Vec<String>| lines.iter().map(|line| paragraph(line, "")).collect::<String>();
    let left_out = comparison.left_out.iter().map(|left| format!("Left out {}: {}", left.what, left.why));
    let warnings = comparison.warnings.iter().map(|warning| format!("Note: {warning}"));
    let config = comparison.config.lines().map(|line| format!("{line}\n"));
    let sections = [
        prose(vec![comparison.method()]),
        aligned(comparison),
        prose(left_out.collect()),
        prose([vec![comparison.headline() + "."], comparison.reasons()].concat()),
        prose(warnings.collect()),
        ["# For refork.yml\n".into()].into_iter().chain(config).collect(),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
}

fn aligned(comparison: &Comparison) -> String {
    let titles = heading(comparison);
    let columns = std::array::from_fn(|index| match is_figure(index) {
        true => Column::Right(&titles[index]),
        false => Column::Left(&titles[index]),
    });
    let rows: Vec<_> = comparison.trials.iter().map(|row| cells(comparison, row)).collect();
    align("", columns, &rows).join("\n") + "\n"
}

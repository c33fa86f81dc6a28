//! One frame of the demo, as lines of styled text.

use ratatui::crossterm::style::{Color, StyledContent, Stylize};

use super::timeline::{Sample, Timeline};
use super::{SCHEDULE, WORKERS};
use crate::status::Worker;
use crate::tools::view::units::{memory, number, percent};

pub type Line = Vec<StyledContent<String>>;

pub const WIDTH: usize = 78;
pub const HEIGHT: usize = 7 + CHART_ROWS + WORKERS as usize + SCHEDULE.len();

const CHART_ROWS: usize = 6;
const CHART_COLUMNS: usize = 66;
const BAR_COLUMNS: usize = 24;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const COLORS: [Color; 3] = [Color::DarkYellow, Color::DarkCyan, Color::DarkGreen];

/// The tops of the scales. They only grow if a measurement passes them.
const CHART_BYTES: u64 = 240 << 20;
const BAR_BYTES: u64 = 60 << 20;

pub fn lines(timeline: &Timeline) -> Vec<Line> {
    let status = &timeline.status;
    let traffic =
        format!("{WORKERS} workers, {} requests, {} failed", number(timeline.answered), timeline.failed);
    let total = format!("Total memory (PSS) {:>7}", memory(status.memory.pss_bytes));
    let mut lines = vec![
        vec![text("refork demo  ").bold(), text(format!("{traffic:<38}")).dim(), text(total).bold()],
        Line::new(),
    ];
    lines.extend(chart(&timeline.samples));
    lines.push(Line::new());
    for id in 0..WORKERS as u32 {
        lines.push(status.workers.iter().find(|worker| worker.id == id).map(worker).unwrap_or_default());
    }
    lines.push(Line::new());
    lines.extend(timeline.savings().map(saving));
    lines.push(vec![text(timeline.caption())]);
    lines
}

fn chart(samples: &[Sample]) -> Vec<Line> {
    let top = samples.iter().map(|sample| sample.pss_bytes).fold(CHART_BYTES, u64::max);
    let count = samples.len().min(CHART_COLUMNS);
    let columns: Vec<Sample> =
        (1..=count).map(|column| samples[column * samples.len() / count - 1]).collect();
    let row = |row: usize| {
        let label = if (row + 1).is_multiple_of(2) {
            memory(top * (row + 1) as u64 / CHART_ROWS as u64)
        } else {
            "".into()
        };
        let cells = columns.iter().map(|sample| {
            let height = share(sample.pss_bytes, top, 8 * CHART_ROWS);
            text(EIGHTHS[height.saturating_sub(8 * row).min(8)]).with(color(sample.generation))
        });
        [text(format!("{label:>8} │")).dim()].into_iter().chain(cells).collect()
    };
    let mut axis = vec![text(format!("{:>8} └", 0)).dim()];
    for span in columns.chunk_by(|left, right| left.generation == right.generation) {
        let label = format!("─ gen {} ", span[0].generation);
        let label: String = label.chars().chain(std::iter::repeat('─')).take(span.len()).collect();
        axis.push(text(label).with(color(span[0].generation)));
    }
    (0..CHART_ROWS).rev().map(row).chain([axis]).collect()
}

fn worker(worker: &Worker) -> Line {
    let (generation, used) = (worker.process.generation, worker.process.memory);
    let private = share(used.private_bytes, BAR_BYTES, BAR_COLUMNS);
    let shared = share(used.private_bytes + used.shared_bytes, BAR_BYTES, BAR_COLUMNS) - private;
    let bar = format!("{}{}", "█".repeat(private), "░".repeat(shared));
    vec![
        text(format!("worker {}  ", worker.id)),
        text(format!("gen {generation}  {bar:<BAR_COLUMNS$}")).with(color(generation)),
        text(format!(" {:>7} private", memory(used.private_bytes))),
        text(format!("  {:>7} shared", memory(used.shared_bytes))).dim(),
    ]
}

fn saving((generation, before, after): (u32, u64, u64)) -> Line {
    let change = after as f64 / before.max(1) as f64 - 1.0;
    vec![
        text(format!("Refork to generation {generation}: ")).with(color(generation)),
        text(format!("{} → {}, ", memory(before), memory(after))),
        text(format!("{} {}", percent(change.abs()), if change > 0.0 { "more" } else { "less" })).bold(),
    ]
}

/// How many of `steps` stand for `bytes`, on a scale that ends at `top`.
fn share(bytes: u64, top: u64, steps: usize) -> usize {
    ((bytes as f64 / top as f64 * steps as f64).round() as usize).min(steps)
}

fn color(generation: u32) -> Color {
    COLORS[generation as usize % COLORS.len()]
}

fn text(content: impl ToString) -> StyledContent<String> {
    content.to_string().stylize()
}

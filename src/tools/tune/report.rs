//! The comparison as one HTML page that needs no other file, no script and no network.

mod chart;

use self::chart::{Axis, Chart, Line, Mark};
use super::choose::Standing;
use super::comparison::{Comparison, Row, in_mebibytes, mebibytes, number};
use super::figures::{PERCENTILES, Sample, Trial};
use super::table;
use super::trial::{STEADY_FROM, WARM_FROM};
use crate::tools::view::units::percent;

const STYLE: &str = include_str!("report/style.css");
/// How many the style sheet has.
const COLOURS: usize = 8;

pub fn html(comparison: &Comparison) -> String {
    let present = &comparison.present().setup;
    let (schedules, shapes): (Vec<&Row>, Vec<&Row>) =
        comparison.trials[1..].iter().partition(|row| row.trial.setup.shape() == present.shape());
    let mut groups = vec![("Refork schedules", schedules), ("Workers, threads and fibers", shapes)];
    groups.retain(|(_, others)| !others.is_empty());
    if groups.is_empty() {
        groups.push(("The present setup", Vec::new()));
    }
    let sections: String = groups.iter().map(|(title, others)| section(comparison, title, others)).collect();
    let conditions = &comparison.conditions;
    let (app, runtime) = (escape(&conditions.app), escape(&conditions.runtime));
    let left_out = comparison.left_out.iter().map(|left| format!("Left out {}: {}", left.what, left.why));
    let method = [comparison.method()].into_iter().chain(conditions.traffic.lines()).chain(left_out);
    format!(
        "<!doctype html>\n<html lang='en'><head><meta charset='utf-8'>\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\
         <title>refork tune: {app}</title><style>\n{STYLE}</style></head><body>\n\
         <header><p class='eyebrow'>refork tune · {app} · {runtime}</p><h1>{headline}</h1></header>\n\
         <div class='tiles'>{tiles}</div>\n\
         <div class='advice'><div>{reasons}{warnings}</div>\
         <pre><span># For refork.yml</span>\n{config}</pre></div>\n\
         {sections}<footer><h2>How this was measured</h2>{method}</footer></body></html>\n",
        headline = escape(&comparison.headline()),
        tiles = tiles(comparison),
        reasons = paragraphs(comparison.reasons(), "reason"),
        warnings = paragraphs(comparison.warnings.clone(), "warning"),
        config = escape(&comparison.config),
        method = paragraphs(method, "method"),
    )
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\'', "&#39;")
}

fn paragraphs(texts: impl IntoIterator<Item = String>, class: &str) -> String {
    texts.into_iter().map(|text| format!("<p class='{class}'>{}</p>\n", escape(&text))).collect()
}

fn tiles(comparison: &Comparison) -> String {
    let figures_of = |Trial { figures, .. }: &Trial| {
        [
            format!("{} req/s", number(figures.throughput)),
            format!("{} ms", number(comparison.yardstick.tail(figures))),
            mebibytes(figures.pss_bytes),
        ]
    };
    let tile = |name: &str, value: &str, note: &str| {
        format!("<div><span>{name}</span><strong>{value}</strong><span>{note}</span></div>")
    };
    let changes = comparison.recommendation != comparison.present().setup;
    let names = ["Throughput".into(), format!("Latency, {}", comparison.tail_name()), "Memory, PSS".into()];
    let values = figures_of(comparison.best()).into_iter().zip(figures_of(comparison.present()));
    let measured = names.iter().zip(values).map(|(name, (best, now))| {
        tile(name, &best, &if changes { format!("now {now}") } else { "as now".into() })
    });
    let io = comparison.io_share.map(|share| tile("Waiting for I/O", &percent(share), "of a request"));
    measured.chain(io).collect()
}

/// Charts and a table of the present setup and `others`.
fn section(comparison: &Comparison, title: &str, others: &[&Row]) -> String {
    let rows = [&[&comparison.trials[0]], others].concat();
    format!(
        "<section><h2>{title}</h2><div class='charts'>{}{}</div>{}</section>\n",
        memory_chart(comparison, &rows).svg(),
        latency_chart(&rows).svg(),
        html_table(comparison, &rows),
    )
}

fn class(index: usize, row: &Row) -> String {
    let best = if row.standing == Standing::Recommended { " best" } else { "" };
    format!("colour{}{best}", index % COLOURS)
}

fn lines(rows: &[&Row], draw: impl Fn(&Row) -> (Vec<(f64, f64)>, Vec<Mark>)) -> Vec<Line> {
    let line = |(index, row): (usize, &&Row)| {
        let (points, marks) = draw(row);
        Line { name: row.trial.setup.to_string(), class: class(index, row), points, marks }
    };
    rows.iter().enumerate().map(line).collect()
}

fn heights(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(|line| &line.points).map(|(_, y)| *y)
}

fn memory_chart(comparison: &Comparison, rows: &[&Row]) -> Chart<'static> {
    let point = |sample: &Sample| (sample.seconds, in_mebibytes(sample.pss_bytes));
    let lines = lines(rows, |row| {
        let samples = &row.trial.samples;
        let reforks = samples.windows(2).filter(|pair| pair[0].generation != pair[1].generation);
        let marks = reforks.map(|pair| Mark {
            point: point(&pair[1]),
            label: pair[1].generation.to_string(),
            tooltip: format!("generation {}, {}", pair[1].generation, mebibytes(pair[1].pss_bytes)),
        });
        (samples.iter().map(point).collect(), marks.collect())
    });
    let length = comparison.conditions.trial_seconds;
    Chart {
        title: "Memory over time, in MiB. Dots mark generations.",
        x: Axis::up_to(length, " s"),
        y: Axis::from_zero(heights(&lines).fold(0.0, f64::max), ""),
        stretches: vec![
            (0.0, "warming up"),
            (length * WARM_FROM, "full load"),
            (length * STEADY_FROM, "steady rate"),
        ],
        lines,
    }
}

fn latency_chart(rows: &[&Row]) -> Chart<'static> {
    let fewest = rows.iter().map(|row| row.trial.figures.steady_requests).min().unwrap_or(0) as f64;
    let supported = |percentile: &f64| *percentile <= 75.0 || fewest * (100.0 - percentile) >= 100.0;
    let percentiles: Vec<f64> = PERCENTILES.into_iter().filter(supported).collect();
    let lines = lines(rows, |row| {
        let mark = |(index, percentile): (usize, &f64)| {
            let latency = row.trial.figures.latency(*percentile);
            let tooltip = format!("p{percentile} is {} ms", number(latency));
            Mark { point: (index as f64, latency), label: String::new(), tooltip }
        };
        let marks: Vec<Mark> = percentiles.iter().enumerate().map(mark).collect();
        (marks.iter().map(|mark| mark.point).collect(), marks)
    });
    Chart {
        title: "Latency at the steady rate, in ms, on a log scale.",
        x: Axis::named(percentiles.iter().map(|percentile| format!("p{percentile}")).collect()),
        y: Axis::logarithmic(heights(&lines).fold(f64::MAX, f64::min), heights(&lines).fold(0.0, f64::max)),
        stretches: Vec::new(),
        lines,
    }
}

fn html_table(comparison: &Comparison, rows: &[&Row]) -> String {
    let cells = |tag: &str, cells: [String; table::COLUMNS]| -> String {
        let cell = |(column, text): (usize, &String)| {
            let class = if table::is_figure(column) { " class='figure'" } else { "" };
            format!("<{tag}{class}>{}</{tag}>", escape(text))
        };
        cells.iter().enumerate().map(cell).collect()
    };
    let row = |(index, row): (usize, &&Row)| {
        format!("<tr class='{}'>{}</tr>\n", class(index, row), cells("td", table::cells(comparison, row)))
    };
    format!(
        "<div class='scroll'><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>",
        cells("th", table::heading(comparison)),
        rows.iter().enumerate().map(row).collect::<String>(),
    )
}

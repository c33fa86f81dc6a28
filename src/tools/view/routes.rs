//! The table of routes, which `routes` prints and `top` draws.

use bytesize::ByteSize;
use clap::ValueEnum;

use super::report::{Line, Tone, line};
use super::table::Column::{Left, Right};
use super::table::{Column, align};
use super::units::{memory, number, request_time};
use crate::status::{Route, Routes};

const COLUMNS: [Column; 11] = [
    Left("ROUTE"),
    Right("REQS"),
    Right("ERRORS"),
    Right("P50"),
    Right("P99"),
    Right("QUEUE"),
    Right("RUN"),
    Right("CPU"),
    Right("GC"),
    Right("MEMORY"),
    Left(""),
];
/// Less is noise.
const LEAST_GROWTH: u64 = 100 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum Sort {
    /// The most time in workers, over all its requests
    #[default]
    Time,
    Requests,
    Errors,
    P50,
    P99,
    Queue,
    Run,
    Cpu,
    Gc,
    /// Those that leak, and then the most growth
    Memory,
    /// By name
    Route,
}

impl Sort {
    pub fn apply(self, Routes { routes }: &mut Routes) {
        let key = |route: &Route| match self {
            Self::Time => route.run_seconds,
            Self::Requests => route.requests as f64,
            Self::Errors => route.errors as f64,
            Self::P50 => route.p50_seconds,
            Self::P99 => route.p99_seconds,
            Self::Queue => mean(route.queue_seconds, route),
            Self::Run => mean(route.run_seconds, route),
            Self::Cpu => mean(route.cpu_seconds, route),
            Self::Gc => mean(route.gc_seconds, route),
            Self::Memory => route.memory_growth_bytes as f64,
            Self::Route => 0.0,
        };
        // `other` is no route that could be looked into.
        // A leak's size is its rate times its requests. Its growth would include what it took to warm up.
        let leaked = |route: &Route| route.leak_bytes_per_request.unwrap_or(0).saturating_mul(route.requests);
        let rank =
            |route: &Route| (route.route != "other", if self == Self::Memory { leaked(route) } else { 0 });
        routes.sort_by(|a, b| {
            rank(b).cmp(&rank(a)).then(key(b).total_cmp(&key(a))).then(a.route.cmp(&b.route))
        });
    }
}

fn mean(seconds: f64, route: &Route) -> f64 {
    seconds / route.requests.max(1) as f64
}

pub fn lines(Routes { routes }: &Routes) -> Vec<Line> {
    if routes.is_empty() {
        return vec![line(Tone::Plain, "no request has been answered yet")];
    }
    let rows: Vec<_> = routes.iter().map(row).collect();
    let tones = routes.iter().map(|route| if route.leaking { Tone::Warning } else { Tone::Plain });
    [Tone::Quiet]
        .into_iter()
        .chain(tones)
        .zip(align("", COLUMNS, &rows))
        .map(|(tone, text)| line(tone, text))
        .collect()
}

fn row(route: &Route) -> [String; COLUMNS.len()] {
    let each = |seconds| request_time(mean(seconds, route));
    let marks = [
        route.leak_bytes_per_request.map(|bytes| format!("leaks {} a request", ByteSize(bytes))),
        route.kept.then(|| "kept from the heir".into()),
        route.held_back.then(|| "held back".into()),
    ];
    [
        route.route.clone(),
        number(route.requests),
        number(route.errors),
        request_time(route.p50_seconds),
        request_time(route.p99_seconds),
        each(route.queue_seconds),
        each(route.run_seconds),
        each(route.cpu_seconds),
        each(route.gc_seconds),
        memory(if route.memory_growth_bytes < LEAST_GROWTH { 0 } else { route.memory_growth_bytes }),
        marks.into_iter().flatten().collect::<Vec<_>>().join(", "),
    ]
}

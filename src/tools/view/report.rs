//! A status as lines of text, which `status` prints and `top` draws.

use super::table::Column::{Left, Right};
use super::table::{Column, align};
use super::units::{counted, memory, number, percent, pool_size, time};
use crate::log::printable;
use crate::status::{Finding, Job, Pool, Process, Promotion, Refork, Status, Worker};

const INDENT: &str = "  ";
const RECENT_REFORKS: usize = 5;
const LONGEST_PATH: usize = 60;

const PROCESS_COLUMNS: [Column; 10] = [
    Left("WORKER"),
    Right("PID"),
    Right("GEN"),
    Left("STATE"),
    Right("REQS"),
    Right("PSS"),
    Right("PRIVATE"),
    Right("SHARED"),
    Right("AGE"),
    Left("REQUEST"),
];

const JOB_COLUMNS: [Column; 8] = [
    Left("JOB"),
    Right("PID"),
    Left("STATE"),
    Right("RESTARTS"),
    Right("PSS"),
    Right("PRIVATE"),
    Right("AGE"),
    Left(""),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Quiet,
    Warning,
}

pub struct Line {
    /// Safe to print, whatever clients and the app have sent.
    pub text: String,
    pub tone: Tone,
    /// The name and pid of the worker or the job that the line shows.
    pub worker: Option<(String, i32)>,
}

pub struct Report {
    pub summary: Vec<Line>,
    pub pools: Vec<Line>,
    /// Reforks from the newest on, then findings.
    pub history: Vec<Line>,
}

pub fn line(tone: Tone, text: impl AsRef<str>) -> Line {
    Line { text: printable(text.as_ref()).into_owned(), tone, worker: None }
}

fn heading(text: impl AsRef<str>) -> [Line; 2] {
    [line(Tone::Plain, ""), line(Tone::Heading, text)]
}

impl Report {
    /// `rate` is in requests a second.
    pub fn of(status: &Status, rate: Option<f64>) -> Self {
        let pools = status.pools.iter().filter(|each| each.workers > 0).flat_map(|each| pool(status, each));
        Self {
            summary: summary(status, rate),
            pools: pools.chain(jobs(status)).chain(other_processes(status)).collect(),
            history: reforks(status).into_iter().chain(findings(status)).collect(),
        }
    }
}

fn summary(status: &Status, rate: Option<f64>) -> Vec<Line> {
    let runtime = if status.runtime.is_empty() { String::new() } else { format!(" ({})", status.runtime) };
    let metrics = status.metrics_listen.as_ref().map(|address| format!(", metrics on {address}"));
    let state = format!(
        "{}, up {}, pid {}, on {}{}",
        status.state,
        time(status.uptime_seconds),
        status.pid,
        if status.listen.is_empty() { "no address".to_owned() } else { status.listen.join(" and ") },
        metrics.unwrap_or_default(),
    );
    let totals = format!(
        "{}{}, {}, {} PSS in all (monitor {})",
        counted(status.requests, "request"),
        rate.map(|rate| format!(" ({}/s)", number(rate.round() as u64))).unwrap_or_default(),
        counted(status.connections as u64, "connection"),
        memory(status.memory.pss_bytes),
        memory(status.memory.monitor_pss_bytes),
    );
    vec![
        line(Tone::Heading, format!("{} in {}{runtime}", status.app, status.directory)),
        line(if status.state == "running" { Tone::Plain } else { Tone::Warning }, state),
        line(Tone::Plain, totals),
    ]
}

fn pool(status: &Status, pool: &Pool) -> Vec<Line> {
    let all = status.workers.iter().chain(&status.other_workers);
    let mut workers: Vec<_> = all.filter(|worker| worker.pool == pool.name).collect();
    workers.sort_by_key(|worker| worker.id);
    let paths = if pool.paths.is_empty() { String::new() } else { format!(" ({})", pool.paths.join(", ")) };
    let queue = match pool.queue.depth {
        0 => "queue empty".to_owned(),
        depth => format!("{} queued, oldest {}", number(depth as u64), time(pool.queue.oldest_seconds)),
    };
    let mut lines = Vec::from(heading(format!(
        "Pool {}{paths}: generation {}, {}, {} busy, {queue}",
        pool.name,
        pool.generation,
        pool_size(pool.workers, pool.threads, pool.fibers, pool.tasks),
        workers.iter().filter(|worker| worker.running > 0).count(),
    )));
    lines.push(promotion(&pool.promotion));
    let kept = (!pool.kept_routes.is_empty()).then(|| pool.kept_routes.join(", "));
    lines.extend(kept.map(|routes| line(Tone::Plain, format!("  the heir is kept from {routes}"))));
    lines.extend(scheduling(pool));
    lines.extend(waiting(pool));

    let mold = pool.mold.iter().map(mold_row);
    let rows: Vec<_> = mold.chain(workers.iter().copied().map(worker_row)).collect();
    let mut table = align(INDENT, PROCESS_COLUMNS, &rows).into_iter();
    lines.extend(table.by_ref().take(rows.len() - workers.len() + 1).map(|text| line(Tone::Quiet, text)));
    lines.extend(table.zip(workers).map(|(text, worker)| {
        let tone = if worker.state == "blocked" { Tone::Warning } else { Tone::Plain };
        Line { worker: Some((format!("worker {}", worker.id), worker.process.pid)), ..line(tone, text) }
    }));
    lines
}

fn promotion(promotion: &Promotion) -> Line {
    let state = match (promotion.state.as_str(), promotion.threshold) {
        ("waiting", Some(count)) => format!("next refork after {} by one worker", counted(count, "request")),
        ("waiting", None) => "no refork is due".to_owned(),
        ("warming", _) => "warming up: one worker runs the new boot".to_owned(),
        ("promoting", _) => "reforking: a worker is forking the next mold".to_owned(),
        ("rolling", _) => "reforking: workers are rolling onto the new mold".to_owned(),
        ("probation", _) => "reforking: the new generation is on probation".to_owned(),
        (state, _) => format!("reforks are {state}"),
    };
    let reason = promotion.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    line(if promotion.state == "blocked" { Tone::Warning } else { Tone::Plain }, format!("  {state}{reason}"))
}

fn scheduling(pool: &Pool) -> impl Iterator<Item = Line> {
    let (least, most) = (pool.least_workers, pool.most_workers);
    let last = pool.last_scaling.as_ref().map(|change| format!("; {change}")).unwrap_or_default();
    let range = (least < most)
        .then(|| line(Tone::Plain, format!("  from {least} to {most} workers as needed{last}")));
    let held = (!pool.held_back_routes.is_empty())
        .then(|| format!("  slow, and held back for the other routes: {}", pool.held_back_routes.join(", ")));
    let shedding =
        pool.shedding.then(|| "  overloaded: the newest requests go first, and others are shed".to_owned());
    range.into_iter().chain(held.into_iter().chain(shedding).map(|text| line(Tone::Warning, text)))
}

fn waiting(pool: &Pool) -> Option<Line> {
    let mut text = format!("  requests wait for {} of their time", percent(pool.wait_share?));
    let has_loop = pool.fibers > 0 || pool.tasks > 0;
    let is_shared = pool.threads > 1 || has_loop;
    let rival = if has_loop { "on the event loop" } else { "on the interpreter's lock" };
    let causes = [
        (pool.io_share, "on I/O"),
        (pool.lock_wait_share.filter(|_| is_shared), rival),
        (pool.cpu_wait_share.filter(|&share| share >= 0.01), "for a CPU"),
    ];
    let causes: Vec<_> =
        causes.iter().filter_map(|&(share, cause)| Some(format!("{} {cause}", percent(share?)))).collect();
    if !causes.is_empty() {
        text += &format!(": {}", causes.join(", "));
    }
    Some(line(Tone::Plain, text))
}

fn process_cells(process: &Process) -> [String; 5] {
    let used = process.memory;
    let [pss, private, shared] = [used.pss_bytes, used.private_bytes, used.shared_bytes].map(memory);
    [process.pid.to_string(), process.generation.to_string(), pss, private, shared]
}

fn mold_row(mold: &Process) -> [String; 10] {
    let ([pid, generation, pss, private, shared], blank) = (process_cells(mold), String::new);
    ["mold".to_owned(), pid, generation, blank(), blank(), pss, private, shared, blank(), blank()]
}

fn worker_row(worker: &Worker) -> [String; 10] {
    let mut activity = Vec::from_iter(worker.duty.as_ref().map(|duty| format!("({duty})")));
    activity.extend(worker.pinned_by.as_ref().map(|pin| format!("(pinned by {pin})")));
    if let Some(request) = &worker.request {
        let mut path: String = request.path.chars().take(LONGEST_PATH).collect();
        if path.len() < request.path.len() {
            path.push('…');
        }
        activity.push(format!("{} {} {path}", time(request.age_seconds), request.method));
    }
    activity.extend((worker.running > 1).then(|| format!("{} more", worker.running - 1)));
    activity.extend((worker.streams > 0).then(|| counted(worker.streams as u64, "stream")));
    let [pid, generation, pss, private, shared] = process_cells(&worker.process);
    let (state, requests, age) = (worker.state.clone(), number(worker.requests), time(worker.age_seconds));
    [worker.id.to_string(), pid, generation, state, requests, pss, private, shared, age, activity.join(", ")]
}

fn jobs(status: &Status) -> Vec<Line> {
    let row = |job: &Job| {
        let [pss, private] = [job.memory.pss_bytes, job.memory.private_bytes].map(memory);
        let (name, pid) = (format!("{}.{}", job.name, job.number), job.pid.map(|pid| pid.to_string()));
        let apart = (job.pid.is_some() && !job.forked).then(|| "started by itself".to_owned());
        let note = job.error.clone().or(apart).unwrap_or_default();
        [
            name,
            pid.unwrap_or_default(),
            job.state.clone(),
            number(job.restarts),
            pss,
            private,
            time(job.age_seconds),
            note,
        ]
    };
    let table = align(INDENT, JOB_COLUMNS, &status.jobs.iter().map(row).collect::<Vec<_>>());
    let tone = |index: usize| if status.jobs[index].error.is_some() { Tone::Warning } else { Tone::Plain };
    let mut lines = section("Jobs", table, tone);
    for (line, job) in lines.iter_mut().rev().zip(status.jobs.iter().rev()) {
        line.worker = job.pid.map(|pid| (format!("job {}.{}", job.name, job.number), pid));
    }
    lines
}

/// The service worker, and molds that are on their way in or out.
fn other_processes(status: &Status) -> Vec<Line> {
    let is_current = |mold: &Process| {
        status
            .pools
            .iter()
            .filter(|pool| pool.workers > 0)
            .flat_map(|pool| &pool.mold)
            .any(|own| own.pid == mold.pid)
    };
    let molds = status.molds.iter().filter(|mold| !is_current(mold)).map(|mold| ("mold", mold));
    let row = |(role, process): (&str, _)| {
        let [pid, generation, pss, private, shared] = process_cells(process);
        [role.to_owned(), pid, generation, pss, private, shared]
    };
    let rows: Vec<_> =
        molds.chain(status.service.iter().map(|service| ("service", service))).map(row).collect();
    let columns = [Left("ROLE"), Right("PID"), Right("GEN"), Right("PSS"), Right("PRIVATE"), Right("SHARED")];
    section("Other processes", align(INDENT, columns, &rows), |_| Tone::Plain)
}

fn findings(status: &Status) -> Vec<Line> {
    let mut lines = Vec::new();
    for (at, finding) in status.findings.iter().enumerate() {
        let is_same = |other: &&Finding| other.is_same_obstacle(finding);
        if status.findings[..at].iter().any(|earlier| is_same(&earlier)) {
            continue;
        }
        let (tone, effect) = if finding.blocks { (Tone::Warning, "unfit: ") } else { (Tone::Plain, "") };
        lines.push(line(tone, format!("  {effect}{}", finding.detail)));
        let later = status.findings[at + 1..].iter().filter(is_same);
        let routes: Vec<_> = later.filter_map(|other| other.route.as_deref()).collect();
        if !routes.is_empty() {
            lines.push(line(Tone::Quiet, format!("    Also on {}", routes.join(", "))));
        }
        lines.extend(finding.fix.lines().map(|text| line(Tone::Quiet, format!("    {text}"))));
    }
    if lines.is_empty() { lines } else { heading("Fork safety").into_iter().chain(lines).collect() }
}

fn reforks(status: &Status) -> Vec<Line> {
    let recent: Vec<_> = status.reforks.iter().rev().take(RECENT_REFORKS).collect();
    let row = |refork: &&Refork| {
        let pool = if status.pools.len() > 1 { format!("{} ", refork.pool) } else { String::new() };
        let why = if refork.detail.is_empty() { &refork.cause } else { &refork.detail };
        [
            format!("{pool}{}", refork.generation),
            time(status.uptime_seconds - refork.at_seconds),
            refork.outcome.clone(),
            refork.roll_seconds.map_or("-".to_owned(), time),
            memory(refork.pss_before_bytes.unwrap_or(0)),
            memory(refork.pss_after_bytes.unwrap_or(0)),
            why.lines().next().unwrap_or_default().to_owned(),
        ]
    };
    let columns = [
        Left("GEN"),
        Right("AGO"),
        Left("OUTCOME"),
        Right("ROLL"),
        Right("PSS BEFORE"),
        Right("AFTER"),
        Left("CAUSE"),
    ];
    let table = align(INDENT, columns, &recent.iter().map(row).collect::<Vec<_>>());
    section("Recent reforks", table, |index| {
        if ["undone", "aborted"].contains(&recent[index].outcome.as_str()) {
            Tone::Warning
        } else {
            Tone::Plain
        }
    })
}

/// A table under a heading, or nothing if it has no rows.
fn section(title: &str, table: Vec<String>, tone: impl Fn(usize) -> Tone) -> Vec<Line> {
    let [titles, rows @ ..] = &table[..] else { return Vec::new() };
    if rows.is_empty() {
        return Vec::new();
    }
    let rows = rows.iter().enumerate().map(|(index, text)| line(tone(index), text));
    heading(title).into_iter().chain([line(Tone::Quiet, titles)]).chain(rows).collect()
}

//! `refork tune`: replays the user's traffic under several setups, and recommends one.

mod choose;
mod comparison;
mod figures;
mod load;
mod machine;
mod plan;
mod report;
mod search;
mod setup;
mod table;
mod trial;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::value_parser;

use self::comparison::{Comparison, Conditions};
use self::plan::Choices;
use self::setup::{Model, Setup};
use self::trial::Bench;
use crate::config::{self, Scheduling, Source, Workers};
use crate::tools::replay::{AppArgs, ConfiguredApp, Error, Overrides, TrafficArgs, interrupt};

/// Enough to fill one worker's fibers, and to keep any other setup busy.
const CLIENTS_PER_CPU: usize = 16;
const MOST_CLIENTS: u16 = 512;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    app: AppArgs,

    /// Where to write the HTML report
    #[arg(long, value_name = "FILE", default_value = "refork-tune.html")]
    report: PathBuf,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    trials: TrialArgs,

    #[command(flatten)]
    traffic: TrafficArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Trials")]
struct TrialArgs {
    /// How long each of about ten trials runs, after its boot
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
    duration: Duration,

    /// A value of refork.after to try; may be repeated
    #[arg(long = "refork-after", value_name = "SCHEDULE", default_values = ["auto", "off", "50,100,1000", "300,stop"])]
    schedules: Vec<String>,

    /// Numbers or ranges of single-request or ASGI workers to try [default: 1, 2 and 4 times the CPUs]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    workers: Vec<Workers>,

    /// Also try the other value of `scheduling`: fifo, or auto
    #[arg(long)]
    scheduling: bool,

    /// Numbers of threads per worker to try; 0 for none
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "4")]
    threads: Vec<u32>,

    /// Numbers of fibers per worker to try; 0 for none
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "16")]
    fibers: Vec<u32>,

    /// The most requests in flight [default: 16 for each CPU]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=i64::from(MOST_CLIENTS)))]
    clients: Option<u16>,

    /// Requests a second while latency is measured [default: half of what the present setup can serve]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

fn duration(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(3600);
    Some(config::parse_duration(text)?)
        .filter(|length| allowed.contains(length))
        .ok_or("must be from 1s to 1h".into())
}

pub fn run(args: Args, source: Source) -> Result<(), Error> {
    present(&args, &compare(&args, source)?)
}

fn compare(args: &Args, source: Source) -> Result<Comparison, Error> {
    let app = ConfiguredApp::load(&args.app, source)?;
    let traffic = args.traffic.read()?;
    let choices = args.trials.choices(&app)?;
    require_writable(&args.report).map_err(|error| Error::Write(args.report.clone(), error))?;
    let _ = writeln!(io::stderr(), "{}", traffic.summary.lines().join("\n"));

    let usual_clients = (CLIENTS_PER_CPU * choices.cpus).min(MOST_CLIENTS.into());
    let mut bench = Bench {
        app: &app,
        traffic: &traffic,
        clients: args.trials.clients.map_or(usual_clients, usize::from),
        length: args.trials.duration,
        rate: args.trials.rate.map(f64::from),
        answers: None,
        runtime: String::new(),
    };
    let busy_before = machine::busy_share();
    let found = interrupt::deferred(|| search::run(&mut bench, &choices))?;
    let conditions = Conditions {
        app: app.launch.app.clone(),
        runtime: bench.runtime,
        cpus: choices.cpus,
        clients: bench.clients,
        rate: bench.rate.unwrap_or_default(),
        trial_seconds: bench.length.as_secs_f64(),
        traffic: traffic.summary.clone(),
        busy_share: busy_before.max(machine::busy_share()),
    };
    let warning = bench.answers.and_then(|answers| answers.warning());
    Ok(Comparison::new(conditions, found.trials, found.left_out, found.yardstick, warning))
}

/// Finds out now, and not after minutes of trials, without touching an earlier report.
fn require_writable(path: &Path) -> io::Result<()> {
    let existed = path.symlink_metadata().is_ok();
    fs::File::options().append(true).create(true).open(path)?;
    if existed { Ok(()) } else { fs::remove_file(path) }
}

fn present(args: &Args, comparison: &Comparison) -> Result<(), Error> {
    let output = match args.json {
        true => serde_json::to_string_pretty(comparison).expect("it has only text and numbers") + "\n",
        false => table::terminal(comparison),
    };
    // Neither result is lost to a failure of the other.
    let printed = io::stdout().write_all(output.as_bytes());
    fs::write(&args.report, report::html(comparison))
        .map_err(|error| Error::Write(args.report.clone(), error))?;
    let _ = writeln!(io::stderr(), "\nThe charts are in {}.", args.report.display());
    printed.map_err(|error| Error::Write("the standard output".into(), error))
}

impl TrialArgs {
    fn choices(&self, app: &ConfiguredApp) -> Result<Choices, Error> {
        let cpus = crate::sys::cpus();
        let schedule = |text: &String| {
            let mut overrides = Overrides::default();
            overrides.set("refork.after", text);
            match app.config_with(&overrides) {
                Err(Error::Config(error)) => {
                    Err(config::Error { place: "--refork-after".into(), ..error }.into())
                }
                other => other.map(|config| Setup::of(&config).schedule),
            }
        };
        let threads = self.threads.iter().filter(|threads| **threads > 1).copied().map(Model::Threads);
        let fibers = self.fibers.iter().filter(|fibers| **fibers > 0).copied().map(Model::Fibers);
        Ok(Choices {
            schedules: self.schedules.iter().map(schedule).collect::<Result<_, _>>()?,
            workers: match &self.workers[..] {
                [] => [cpus, 2 * cpus, 4 * cpus].map(Workers::exactly).into(),
                given => given.to_vec(),
            },
            cpus,
            models: threads.chain(fibers).collect(),
            scheduling: self.scheduling.then_some(if app.config.scheduling == Scheduling::Auto {
                "fifo"
            } else {
                "auto"
            }),
        })
    }
}

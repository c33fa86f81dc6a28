//! `refork check`: is this app fork safe?
//!
//! The monitor finds what a fork shares or loses. This command gives it the occasion, on a private
//! server, and adds what only the app's answers show.

mod probe;
mod report;
mod requests;
mod sample;
mod saving;
mod twins;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;

use self::report::Report;
use crate::config::Source;
use crate::tools::replay::{AppArgs, ConfiguredApp, Error, TrafficArgs, interrupt};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit status: 0 if safe, 1 if there are findings, 2 if the app could not be checked.")]
pub struct Args {
    #[command(flatten)]
    app: AppArgs,

    /// Accept a finding that does not stop reforks, and whose subject contains this text; may be repeated
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ignore: Vec<String>,

    /// The most distinct URLs to send, chosen for variety
    #[arg(long, value_name = "N", default_value = "200")]
    limit: NonZeroUsize,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    traffic: TrafficArgs,

    #[command(flatten)]
    requests: requests::Args,
}

pub fn run(args: Args, source: Source) -> ExitCode {
    let mut report = Report::default();
    if let Err(error) = examine(&args, source, &mut report) {
        report.error = Some(error.to_string());
    }
    report.conclude(&args.ignore);
    let output = if args.json { report.json() } else { report.text() };
    // A reader that has left changes no verdict.
    let _ = io::stdout().write_all(output.as_bytes());
    ExitCode::from(report.verdict as u8)
}

fn examine(args: &Args, source: Source, report: &mut Report) -> Result<(), Error> {
    let app = ConfiguredApp::load(&args.app, source)?;
    report.app.clone_from(&app.launch.app);
    let traffic = args.traffic.read_after(args.requests.read().map_err(Error::Argument)?)?;
    report.traffic = Some(traffic.summary.clone());
    let mut requests = sample::by_variety(&traffic.requests);
    if requests.len() > args.limit.get() {
        let distinct = requests.len();
        report.notes.push(format!("Of {distinct} distinct URLs, --limit let {} be sent.", args.limit));
        requests.truncate(args.limit.get());
    }
    interrupt::deferred(|| probe::run(&app, &traffic, requests, report))
}

//! `refork demo`: serves a built-in app in private, sends it traffic, and shows what reforks save.

mod app;
mod frame;
mod screen;
mod timeline;

use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;

use crate::config::Source;
use crate::tools::replay::{
    AppArgs, Client, ConfiguredApp, Error, Overrides, PrivateServer, Request, Traffic, interrupt,
};
use screen::Screen;
use timeline::Timeline;

/// Tells a mold started from this program to serve the demo's app.
const VARIABLE: &str = "REFORK_DEMO";

const WORKERS: u64 = 8;
/// Requests by one worker before each refork.
const SCHEDULE: [u64; 2] = [230, 400];
/// The traffic moves on to new pages after this many requests, once the first roll is over.
const OLD_PAGE_REQUESTS: u64 = WORKERS * 430;
const MOST_REQUESTS: u64 = WORKERS * 5000;
const FRAME: Duration = Duration::from_millis(150);
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Tally {
    sent: AtomicU64,
    answered: AtomicU64,
    failed: AtomicU64,
    over: AtomicBool,
}

pub fn is_launched() -> bool {
    crate::mold::is_launched() && std::env::var_os(VARIABLE).is_some()
}

/// The mold's side.
pub fn serve() -> ExitCode {
    crate::mold::serve(|| Ok(app::Catalogue::default()))
}

pub fn run() -> Result<ExitCode, Error> {
    interrupt::deferred(|| {
        let mut overrides = Overrides::default();
        overrides.set("workers", WORKERS);
        overrides.set("refork.after", format!("{},{},stop", SCHEDULE[0], SCHEDULE[1]));
        overrides.set("refork.probation", "0s");
        let server = PrivateServer::start(&own_program()?, &overrides, &[(VARIABLE, "1")])?;
        let (traffic, tally) = (Traffic::default(), Tally::default());
        thread::scope(|scope| {
            for _ in 0..WORKERS {
                let client = server.client(&traffic);
                scope.spawn(|| visit(client, &tally));
            }
            let outcome = watch(&server, &tally);
            tally.over.store(true, Ordering::Relaxed);
            outcome
        })
    })
}

/// This very program, with none of the settings of the directory that it is run in.
fn own_program() -> Result<ConfiguredApp, Error> {
    #[derive(Parser)]
    struct Arguments {
        #[command(flatten)]
        app: AppArgs,
    }
    let program = std::env::current_exe().map_err(Error::Start)?;
    let arguments = Arguments::parse_from([Path::new("demo"), &program, Path::new("--config=/dev/null")]);
    ConfiguredApp::load(&arguments.app, Source::new())
}

fn visit(mut client: Client<'_>, tally: &Tally) {
    while !tally.over.load(Ordering::Relaxed) {
        let pages = match tally.sent.fetch_add(1, Ordering::Relaxed) {
            0..OLD_PAGE_REQUESTS => 0..app::PAGES / 2,
            OLD_PAGE_REQUESTS..MOST_REQUESTS => 0..app::PAGES,
            _ => return,
        };
        let request = Request {
            method: "GET".into(),
            target: format!("/{}", fastrand::usize(pages)),
            host: None,
            secure: false,
            payload: None,
        };
        let count = if client.send(&request).is_page() { &tally.answered } else { &tally.failed };
        count.fetch_add(1, Ordering::Relaxed);
    }
}

fn watch(server: &PrivateServer, tally: &Tally) -> Result<ExitCode, Error> {
    let (mut timeline, mut screen, start) = (Timeline::default(), Screen::new(), Instant::now());
    while !timeline.is_over() {
        let next = Instant::now() + FRAME;
        if start.elapsed() > TIMEOUT {
            return Err(Error::Stalled("the reforks"));
        }
        timeline.answered = tally.answered.load(Ordering::Relaxed);
        timeline.failed = tally.failed.load(Ordering::Relaxed);
        timeline.observe(server.status()?);
        // A reader such as `head` may leave early.
        if screen.show(&timeline).is_err() {
            break;
        }
        interrupt::sleep_until(next)?;
    }
    Ok(if timeline.failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

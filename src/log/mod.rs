//! The server's log: structured events as text or JSON, the access log, and the app's own output.
//!
//! ```
//! refork::log::info("worker_exit", "worker 3 exited").field("pid", 12).emit();
//! ```
//!
//! No call here waits for a reader. Lines go through bounded queues to threads that write them.

mod event;
mod relay;
mod sink;
mod throttle;

use std::io;
use std::process::Stdio;
use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

pub use event::{Event, escape, printable};
use relay::Relay;
pub use sink::dropped_lines;
use sink::{Sink, Stream};
pub use throttle::Throttle;

use crate::config::{self, Access};
pub use crate::config::{Format, Level};

/// How long [`flush`] waits for a reader that has stalled.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static SETTINGS: RwLock<config::Log> = RwLock::new(config::Log {
    format: Format::Text,
    level: Level::Info,
    file: None,
    access: Access::Off,
    access_fields: Vec::new(),
    slow: None,
});

static EVENTS: Sink = Sink::new("log", Stream::Stderr);
static STDOUT: Sink = Sink::new("standard output", Stream::Stdout);
static ACCESS_FILE: Sink = Sink::new("access log", Stream::Stdout);
static SINKS: [&Sink; 3] = [&STDOUT, &ACCESS_FILE, &EVENTS];

static APP_STDOUT: Relay = Relay::new(|| if has_file() { &EVENTS } else { &STDOUT });
static APP_STDERR: Relay = Relay::new(|| &EVENTS);

fn setting<T>(read: impl FnOnce(&config::Log) -> T) -> T {
    read(&SETTINGS.read().unwrap_or_else(PoisonError::into_inner))
}

fn has_file() -> bool {
    setting(|log| log.file.is_some())
}

/// One of `info`, `warn` and `error`.
pub type Maker = fn(&'static str, String) -> Event;

/// Applies the settings, at the start and after a reload. On an error the old ones stay.
/// Until then, events go to standard error as text.
pub fn init(settings: &config::Log) -> io::Result<()> {
    let access = match &settings.access {
        Access::File(path) => Some(sink::open(path)?),
        Access::Off | Access::Stdout => None,
    };
    EVENTS.redirect(settings.file.as_deref().map(sink::open).transpose()?);
    ACCESS_FILE.redirect(access);
    *SETTINGS.write().unwrap_or_else(PoisonError::into_inner) = settings.clone();
    Ok(())
}

pub fn debug(event: &'static str, message: impl Into<String>) -> Event {
    Event::new(Level::Debug, event, message)
}

pub fn info(event: &'static str, message: impl Into<String>) -> Event {
    Event::new(Level::Info, event, message)
}

pub fn warn(event: &'static str, message: impl Into<String>) -> Event {
    Event::new(Level::Warn, event, message)
}

pub fn error(event: &'static str, message: impl Into<String>) -> Event {
    Event::new(Level::Error, event, message)
}

/// Whether events of this level are written, for callers with a costly message.
pub fn enabled(level: Level) -> bool {
    level >= setting(|log| log.level)
}

impl Event {
    pub fn emit(self) {
        if enabled(self.level) {
            EVENTS.push(self.line().as_bytes());
        }
    }

    fn line(&self) -> String {
        self.render(setting(|log| log.format), SystemTime::now())
    }
}

/// The format of the access log, or `None` if it is off.
pub fn access_format() -> Option<Format> {
    setting(|log| (log.access != Access::Off).then_some(log.format))
}

/// Adds a line to the access log. The caller has escaped it, and may leave out the newline.
pub fn access(line: impl AsRef<[u8]>) {
    let sink = setting(|log| match log.access {
        Access::Off => None,
        Access::Stdout => Some(&STDOUT),
        Access::File(_) => Some(&ACCESS_FILE),
    });
    if let Some(sink) = sink {
        sink.push(line.as_ref());
    }
}

/// Opens the log files again by name, after they have been rotated.
pub fn reopen() {
    SINKS.iter().for_each(|sink| sink.reopen());
}

/// Waits, briefly, until all that was logged has been written. Call it before exiting.
pub fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    APP_STDOUT.drain();
    APP_STDERR.drain();
    SINKS.iter().for_each(|sink| sink.flush(deadline));
}

/// Writes the program's last message to standard error, even with a log file, and waits for that
/// no longer than [`flush`] does.
pub fn fatal(message: &str) {
    static STDERR: Sink = Sink::new("standard error", Stream::Stderr);
    STDERR.push(message.as_bytes());
    STDERR.flush(Instant::now() + FLUSH_TIMEOUT);
}

/// Standard output and standard error for a mold. A terminal or a file is inherited. Anything that
/// could block a worker is relayed through the queues, and so is output that belongs in `log.file`.
pub fn app_output() -> io::Result<(Stdio, Stdio)> {
    let output = |stream: Stream, relay: &'static Relay| {
        if has_file() || stream.can_block() { relay.input().map(Stdio::from) } else { Ok(Stdio::inherit()) }
    };
    Ok((output(Stream::Stdout, &APP_STDOUT)?, output(Stream::Stderr, &APP_STDERR)?))
}

#[cfg(test)]
mod tests;

//! The commands that talk to a running server.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use clap::{Args, ValueHint};

use super::{Outcome, print};
use crate::config::{self, Source};
use crate::control::{self, Client, Command};
use crate::log;
use crate::status::{Routes, Stacks, Worker};
use crate::tools::view;

/// A `kill` that takes longer says what it is waiting for.
const PROMPT_KILL: Duration = Duration::from_secs(1);

/// Which server a command is for. In the app's directory it needs none of these.
#[derive(Args)]
pub struct Server {
    /// The server's control socket [default: found from the app's directory]
    #[arg(long, value_name = "PATH")]
    control: Option<PathBuf>,
    /// The server's config file, to find the socket in
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The app's directory
    #[arg(short = 'C', long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    directory: Option<String>,
}

impl Server {
    pub fn client(self, mut source: Source) -> Result<Client, Box<dyn Error>> {
        if let Some(path) = self.control {
            return Ok(Client::new(path));
        }
        if let Some(file) = &self.config {
            source = source.file(file);
        }
        if let Some(directory) = self.directory {
            source = source.flag("--directory", "directory", &directory);
        }
        // A server outlives a bad edit of its config, and must still take commands. But a file that
        // was named may be all that tells it from another server in the same directory.
        let (config, mut error) = source.load_location();
        if let Some(error) = error.take_if(|_| self.config.is_some()) {
            return Err(error.into());
        }
        let mut clients = config.control_candidates().into_iter().map(Client::new);
        let listens = |client: &Client| !matches!(client.server_pid(), Err(control::Error::NotRunning(_)));
        match (clients.find(listens), error, config.control) {
            (Some(client), ..) => Ok(client),
            (None, Some(error), _) => Err(error.into()),
            (None, None, Some(path)) => Err(control::Error::NotRunning(path).into()),
            (None, None, None) => Err(format!(
                "no server of this user is running for {}; run this in the app's directory, \
                 or pass --control PATH",
                config.directory.display()
            )
            .into()),
        }
    }
}

pub fn status(client: &Client, json: bool) -> Outcome {
    if json {
        // Not through `Status`, so that the fields of a newer server are kept.
        return print(format!("{:#}\n", client.ask::<serde_json::Value>(&Command::Status)?));
    }
    print(view::status(&client.status()?, is_styled()))
}

pub fn routes(client: &Client, sort: view::Sort, json: bool) -> Outcome {
    let mut routes: Routes = client.ask(&Command::Routes)?;
    sort.apply(&mut routes);
    print(if json {
        serde_json::to_string_pretty(&routes)? + "\n"
    } else {
        view::routes(&routes, is_styled())
    })
}

pub fn backtrace(client: &Client, worker: String, json: bool) -> Outcome {
    let stacks: Stacks = client.ask(&Command::Backtrace { worker })?;
    print(if json {
        serde_json::to_string_pretty(&stacks)? + "\n"
    } else {
        view::stacks(&stacks, is_styled())
    })
}

fn is_styled() -> bool {
    io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

pub fn send(client: &Client, command: &Command) -> Outcome {
    print(format!("{}\n", log::printable(&client.send(command)?.message)))
}

pub fn kill(client: &Client, name: &str, now: bool) -> Outcome {
    let (ended, end) = mpsc::channel::<()>();
    let (watcher, watched) = (client.clone(), name.to_owned());
    thread::spawn(move || {
        if !now && end.recv_timeout(PROMPT_KILL) == Err(RecvTimeoutError::Timeout) {
            let retired = watcher.status().map(|status| status.other_workers).unwrap_or_default();
            for worker in retired.iter().filter(|worker| is_awaited(worker, &watched)) {
                eprintln!("{}", log::printable(&wait_notice(worker)));
            }
        }
    });
    let outcome = send(client, &Command::Kill { worker: name.to_owned(), now });
    drop(ended);
    outcome
}

fn is_awaited(worker: &Worker, name: &str) -> bool {
    let (kind, number) = name.split_once(':').unwrap_or(("", name));
    let number = number.parse::<u32>().ok();
    let has_id = kind != "pid" && number == Some(worker.id);
    let has_pid = kind != "id" && number == Some(worker.process.pid as u32);
    let is_at_work = worker.state == "exiting" || worker.state == "draining" && worker.running > 0;
    (has_id || has_pid) && is_at_work
}

fn wait_notice(worker: &Worker) -> String {
    let work = match &worker.request {
        Some(request) => {
            let age = view::units::time(request.age_seconds);
            format!("finish {} {}, which has run for {age}", request.method, request.path)
        }
        None => "exit".to_owned(),
    };
    let (id, pid) = (worker.id, worker.process.pid);
    format!("waiting for worker {id} (pid {pid}) to {work}; `refork kill pid:{pid} --now` ends it at once")
}

/// Returns once the monitor has exited, so that its ports are free for the next one.
pub fn stop(client: &Client) -> Outcome {
    let monitor = procfs::process::Process::new(client.server_pid()?);
    match client.send(&Command::Stop) {
        Ok(_) | Err(control::Error::Closed(_)) => {}
        Err(error) => return Err(error.into()),
    }
    // From another PID namespace, only its socket can be watched.
    while monitor.as_ref().map_or_else(|_| client.server_pid().is_ok(), |process| process.is_alive()) {
        thread::sleep(Duration::from_millis(10));
    }
    print("stopped\n")
}

pub fn worker_count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=config::MOST_WORKERS).contains(count));
    let count = count.filter(|_| !text.starts_with('+'));
    count.ok_or_else(|| format!("expected the total number of workers, from 1 to {}", config::MOST_WORKERS))
}

pub fn worker_name(text: &str) -> Result<String, &'static str> {
    let number = text.strip_prefix("id:").or(text.strip_prefix("pid:")).unwrap_or(text);
    number.parse::<u32>().map(|_| text.to_owned()).map_err(|_| "expected a number, id:N or pid:N")
}

/// That, or a job's.
pub fn process_name(text: &str) -> Result<String, &'static str> {
    if text.starts_with(char::is_alphabetic) && !text.contains(':') {
        Ok(text.to_owned())
    } else {
        worker_name(text)
    }
}

#[cfg(feature = "terminal-tools")]
pub fn interval(text: &str) -> Result<Duration, String> {
    config::parse_duration(text).map(|interval| interval.max(Duration::from_millis(100)))
}

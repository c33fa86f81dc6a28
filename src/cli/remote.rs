//! The commands that talk to a running server.

use std::error::Error;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use clap::{Args, ValueHint};

use super::{Outcome, print};
use crate::config::{self, Source};
use crate::control::{self, Client, Command};
use crate::status::{Routes, Stacks};
use crate::{log, view};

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

#[cfg(feature = "terminal-tools")]
pub fn interval(text: &str) -> Result<Duration, String> {
    config::parse_duration(text).map(|interval| interval.max(Duration::from_millis(100)))
}

//! Reads the command line of a Procfile's web process. Nothing in it is run.

use std::collections::BTreeSet;
use std::path::Path;

use super::recording::Call;
use super::server::Server;

/// For `$PORT` where the platform has not set it.
const USUAL_PORT: &str = "5000";

/// By the names that configs have for them. A long flag that is not here has its own name.
const FLAGS: &[(&str, &str)] = &[
    ("-b", "bind"),
    ("-w", "workers"),
    ("-c", "config"),
    ("-l", "listen"),
    ("-o", "host"),
    ("-k", "worker_class"),
    ("-E", "environment"),
    ("-D", "daemon"),
    ("-n", "proc_name"),
    ("-q", "quiet"),
    ("--config-file", "config"),
    ("--binding", "host"),
    ("--dir", "directory"),
    ("--preload", "preload_app"),
    ("--keep-alive", "keepalive"),
    ("--timeout-keep-alive", "keepalive"),
    ("--access-logfile", "accesslog"),
    ("--access-logformat", "access_log_format"),
    ("--error-logfile", "errorlog"),
    ("--log-file", "errorlog"),
    ("--log-level", "loglevel"),
    ("--pid", "pidfile"),
    ("--name", "proc_name"),
    ("--ssl-certfile", "certfile"),
    ("--ssl-keyfile", "keyfile"),
];
const RUBY_FLAGS: &[(&str, &str)] = &[
    ("-C", "config"),
    ("-p", "port"),
    ("-t", "threads"),
    ("-e", "environment"),
    ("--env", "environment"),
    ("-P", "pidfile"),
];
const PYTHON_FLAGS: &[(&str, &str)] = &[
    ("-p", "pidfile"),
    ("-t", "timeout"),
    ("-e", "raw_env"),
    ("--env", "raw_env"),
    ("-u", "user"),
    ("-g", "group"),
];
/// Those that take no value, and may stand right before the app.
const SWITCHES: &str = "preload_app reload daemon quiet debug capture_output reuse_port log_syslog proxy_headers factory \
    enable_stdio_inheritance early_hints prune_bundler spew initgroups proxy_protocol -R";

#[derive(Debug)]
pub struct CommandLine {
    pub server: Server,
    pub config: Option<String>,
    /// Assigned before the command.
    pub assignments: Vec<(String, String)>,
    pub calls: Vec<Call>,
    pub variables: BTreeSet<String>,
    /// The commands around the server's.
    pub others: Vec<String>,
}

/// The name that configs have for a flag.
pub fn setting_of(flag: &str, is_python: bool) -> String {
    let own = if is_python { PYTHON_FLAGS } else { RUBY_FLAGS };
    let known =
        own.iter().chain(FLAGS).find(|(name, _)| *name == flag).map(|(_, setting)| (*setting).to_owned());
    known.or(flag.strip_prefix("--").map(|name| name.replace('-', "_"))).unwrap_or(flag.into())
}

pub fn parse(
    procfile: &str,
    place: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<CommandLine, String> {
    let line = procfile.lines().find_map(|line| line.trim_start().strip_prefix("web:"));
    let line = line.ok_or("it has no `web:` line, and its name ends in neither .rb nor .py")?.trim();
    let mut variables = BTreeSet::new();
    let line = shellexpand::env_with_context_no_errors(line, |name| {
        variables.insert(name.to_owned());
        variable(name).or((name == "PORT" && !line.contains("${PORT:-")).then(|| USUAL_PORT.into()))
    });
    let words = shlex::split(&line.replace("; ", " ; ")).ok_or("its `web:` line has an open quote")?;
    let mut commands: Vec<_> = words.split(|word| ["&&", ";", "&"].contains(&word.as_str())).collect();
    let found = commands.iter().enumerate().find_map(|(number, words)| Some((number, server_in(words)?)));
    let (number, (server, start)) = found.ok_or(
        "its `web:` line runs none of puma, rails server, unicorn, pitchfork, gunicorn and uvicorn; name the server's config file",
    )?;
    let (before, arguments) = commands.remove(number).split_at(start);
    let is_rails = before.iter().any(|word| program(word) == "rails");

    let assignments =
        before.iter().filter_map(|word| word.split_once('=')).filter(|(name, _)| !name.starts_with('-'));
    let is_usual = |word: &str| {
        Server::of_program(word).is_some()
            || word.starts_with("python")
            || ["bundle", "exec", "env", "rails", "server", "s", "-m"].contains(&word)
    };
    let wrappers = before.iter().filter(|word| !is_usual(program(word)) && !word.contains('=')).cloned();
    let mut calls = flags(arguments, server, is_rails, place);
    let config = calls.iter().rfind(|call| call.name == "config").and_then(|call| call.texts().pop());
    calls.retain(|call| call.name != "config");
    Ok(CommandLine {
        server,
        config,
        assignments: assignments.map(|(name, value)| (name.into(), value.into())).collect(),
        calls,
        variables,
        others: commands
            .iter()
            .filter(|words| !words.is_empty())
            .map(|words| words.join(" "))
            .chain(wrappers)
            .collect(),
    })
}

fn program(word: &str) -> &str {
    Path::new(word).file_name().and_then(|name| name.to_str()).unwrap_or(word)
}

/// And where its arguments start.
fn server_in(words: &[String]) -> Option<(Server, usize)> {
    words.iter().enumerate().find_map(|(at, word)| {
        match (program(word), words.get(at + 1).map(String::as_str)) {
            ("rails", Some("server" | "s")) => Some((Server::Puma, at + 2)),
            (name, _) => Some((Server::of_program(name)?, at + 1)),
        }
    })
}

fn flags(arguments: &[String], server: Server, is_rails: bool, place: &str) -> Vec<Call> {
    let (mut calls, mut words) = (Vec::new(), arguments.iter().peekable());
    while let Some(word) = words.next() {
        let (flag, attached) = match word.split_once('=') {
            _ if !word.starts_with('-') => ("--app-name", Some(word.as_str())),
            Some((flag, value)) if flag.starts_with("--") => (flag, Some(value)),
            _ => word
                .split_at_checked(2)
                .filter(|(flag, rest)| *flag != "--" && !rest.is_empty())
                .map_or((word.as_str(), None), |(flag, rest)| (flag, Some(rest))),
        };
        let name = match flag {
            "-b" if is_rails => "host".into(),
            "-c" if is_rails => "rackup".into(),
            "--app-name" => "rackup".into(),
            _ => setting_of(flag, server.is_python()),
        };
        let is_switch = name.starts_with("no_") || SWITCHES.split_whitespace().any(|switch| switch == name);
        let value = attached.or_else(|| {
            words.next_if(|next| !is_switch && (*next == "-" || !next.starts_with('-'))).map(String::as_str)
        });
        // Puma's threads are MIN:MAX.
        let value = value
            .map(|value| if name == "threads" { value.rsplit(':').next().unwrap_or(value) } else { value });
        calls.push(Call::new(&name, value.unwrap_or("true"), place));
    }
    calls
}

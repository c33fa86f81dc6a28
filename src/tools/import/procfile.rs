//! Finds the server's command on a Procfile's `web:` line, and the jobs on its others.

use std::fs::File;
use std::path::Path;

use super::environment::Environment;
use super::servers::{self, Server};
use crate::shell::{self, Command, assignment};
use crate::urls::file;

const LARGEST: u64 = 1 << 20;
/// For variables that the platform sets, where it has not.
const STAND_INS: [(&str, &str); 2] = [("PORT", "5000"), ("WEB_CONCURRENCY", "1")];
/// Words before a server's name that leave nothing to carry over.
const LAUNCHERS: [&str; 5] = ["bundle", "exec", "env", "ruby", "-m"];

/// A line whose name or command has one of these runs for good. Any other may be a release step or a console.
const SIGNS_OF_A_JOB: &str = "worker job queue clock beat schedul consumer sidekiq celery resque dramatiq huey shoryuken karafka qcluster";

pub struct WebLine {
    /// The file's other lines: each one's name and command.
    pub other_lines: Vec<(String, String)>,
    pub server: &'static Server,
    command: Command,
    /// The commands and the redirections around the server's.
    others: Vec<String>,
}

/// The server's command, with its variables expanded.
pub struct Start {
    pub assignments: Vec<(String, String)>,
    pub arguments: Vec<String>,
    /// All else on the line.
    pub others: Vec<String>,
}

/// A command's words around its server's name.
struct Parts<'a> {
    before: &'a [String],
    server: &'static Server,
    arguments: &'a [String],
}

pub fn read(path: &Path) -> Result<WebLine, String> {
    parse(&read_text(path)?)
}

/// Of a file that is only read, and not run.
pub fn read_text(path: &Path) -> Result<String, String> {
    let text =
        File::open(path).and_then(|opened| file::read(opened, LARGEST)).map_err(|it| it.to_string())?;
    if text.cut {
        return Err("it is larger than 1 MiB".into());
    }
    Ok(text.content)
}

pub fn parse(text: &str) -> Result<WebLine, String> {
    let line = text.lines().find_map(|line| line.trim_start().strip_prefix("web:"));
    let line = line.ok_or("it has no `web:` line, and its name ends in none of .rb, .py and .ini")?;
    let mut commands = shell::commands(line).ok_or("its `web:` line has an open quote")?;

    // A server's name may also be an argument, as in `pip install gunicorn`.
    let mut candidates = Vec::new();
    for (number, command) in commands.iter().enumerate() {
        if let Some(parts) = split(&command.plain_words()) {
            candidates.push((parts.wrappers().next().is_some(), number, parts.server));
        }
    }
    let Some((_, number, server)) = candidates.into_iter().min_by_key(|(is_wrapped, ..)| *is_wrapped) else {
        let programs: Vec<_> = servers::ALL.iter().map(|server| server.programs[0]).collect();
        return Err(format!(
            "its `web:` line runs none of {}; name the server's config file",
            programs.join(", ")
        ));
    };
    let command = commands.remove(number);
    let mut others = command.redirections.clone();
    others.extend(commands.iter().map(Command::as_written));
    let named = text.lines().filter_map(|line| line.trim().split_once(':'));
    let other_lines = named
        .filter(|(name, _)| *name != "web" && !name.starts_with('#'))
        .map(|(name, command)| (name.into(), command.trim().into()));
    Ok(WebLine { server, command, others, other_lines: other_lines.collect() })
}

pub fn is_job(name: &str, command: &str) -> bool {
    name != "release" && SIGNS_OF_A_JOB.split(' ').any(|sign| name.contains(sign) || command.contains(sign))
}

/// Its value, or a stand-in.
pub fn variable(name: &str, environment: &Environment) -> Option<String> {
    environment.note_read(name);
    let stand_in = STAND_INS.iter().find(|(known, _)| *known == name);
    environment.peek(name).or(stand_in.map(|(_, value)| (*value).into()))
}

impl WebLine {
    pub fn expand(&self, environment: &Environment) -> Result<Start, String> {
        let written = self.command.as_written();
        let variable = |name: &str| {
            let found = variable(name, environment);
            found.filter(|_| environment.peek(name).is_some() || !written.contains(&format!("${{{name}:-")))
        };
        let words = self.command.words(variable).map_err(|cause| format!("its `web:` line {cause}"))?;
        let parts = split(&words).ok_or("its `web:` line runs no server once its variables are expanded")?;
        let mut others = self.others.clone();
        let wrappers: Vec<_> = parts.wrappers().collect();
        if !wrappers.is_empty() {
            others.push(wrappers.join(" "));
        }
        let assignments = parts.before.iter().filter_map(|word| assignment(word));
        Ok(Start {
            assignments: assignments.map(|(name, value)| (name.into(), value.into())).collect(),
            arguments: parts.arguments.to_vec(),
            others,
        })
    }
}

impl Parts<'_> {
    fn wrappers(&self) -> impl Iterator<Item = &str> {
        let is_launcher = |word| LAUNCHERS.contains(&program(word)) || program(word).starts_with("python");
        let words = self.before.iter().map(String::as_str);
        words.filter(move |word| assignment(word).is_none() && !is_launcher(word))
    }
}

fn split(words: &[String]) -> Option<Parts<'_>> {
    for at in (0..words.len()).filter(|&at| assignment(&words[at]).is_none()) {
        for server in servers::ALL {
            for name in server.programs {
                let length = name.split(' ').count();
                let found = words[at..].iter().take(length).map(|word| program(word));
                if found.eq(name.split(' ')) {
                    return Some(Parts { before: &words[..at], server, arguments: &words[at + length..] });
                }
            }
        }
    }
    None
}

fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

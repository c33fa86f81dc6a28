//! `jobs`: the processes that run beside the web workers, each from the command that starts it alone.

use std::collections::BTreeMap;
use std::time::Duration;

use bytesize::MIB;

use super::document::Node;
use super::error::{Fault, closest};
use super::values::{OFF, Read, delay, entries, is_name, is_one_of, number, or_off, size};
use crate::shell;

const MOST_JOBS: usize = 64;
const MOST_PROCESSES: u64 = 256;
const LONGEST_COMMAND: usize = 4096;
const KEYS: [&str; 4] = ["run", "count", "limits.worker_memory", "timeouts.shutdown"];

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// A shell's command line.
    pub run: String,
    pub count: u32,
    pub memory_limit: Option<u64>,
    /// From `TERM` until `KILL`. Left out, the server's `timeouts.shutdown`.
    pub shutdown: Option<Duration>,
}

impl Default for Job {
    fn default() -> Self {
        Self { run: String::new(), count: 1, memory_limit: None, shutdown: None }
    }
}

/// Each layer adds to what the earlier ones have said, unless it says `off`.
pub fn read(jobs: &mut BTreeMap<String, Job>, node: &Node) -> Read<()> {
    if is_one_of(node, OFF) {
        jobs.clear();
        return Ok(());
    }
    for (name, settings) in entries(node)? {
        if !is_name(name) || !name.starts_with(char::is_alphabetic) {
            let rule = "a job's name is up to 32 letters, digits, `_` and `-`, and starts with a letter";
            return Err(Fault::at(name, rule));
        }
        let job = jobs.entry(name.clone()).or_default();
        let read = match settings {
            Node::Text(_) => set(job, "run", settings),
            _ => set_each(job, "", settings),
        };
        read.map_err(|fault| fault.under(name))?;
    }
    if jobs.len() > MOST_JOBS { Err(format!("there can be {MOST_JOBS} at most").into()) } else { Ok(()) }
}

fn set_each(job: &mut Job, section: &str, settings: &Node) -> Read<()> {
    for (key, value) in entries(settings)? {
        set(job, &format!("{section}{key}"), value).map_err(|fault| fault.under(key))?;
    }
    Ok(())
}

fn set(job: &mut Job, key: &str, value: &Node) -> Read<()> {
    match key {
        "run" => job.run = command(value)?,
        "count" => job.count = number(0, MOST_PROCESSES)(value)?,
        "limits" | "timeouts" => set_each(job, &format!("{key}."), value)?,
        "limits.worker_memory" => job.memory_limit = or_off(size(MIB))(value)?,
        "timeouts.shutdown" => job.shutdown = Some(delay(value)?),
        _ => {
            return Err(match closest(key, KEYS) {
                Some(meant) => format!("unknown key; did you mean `{meant}`?").into(),
                None => format!("unknown key; a job has {}", KEYS.join(", ")).into(),
            });
        }
    }
    Ok(())
}

/// Unlike any other value, it may have variables, which the app's environment fills in.
fn command(node: &Node) -> Read<String> {
    let Node::Text(line) = node else { return Err("expected a command, as a shell takes it".into()) };
    if line.len() > LONGEST_COMMAND || line.trim().contains(['\0', '\n']) {
        return Err(format!("a command is one line of up to {LONGEST_COMMAND} bytes").into());
    }
    shell::ending_in_exec(line)?;
    Ok(line.trim().to_owned())
}

//! The `warmup` section, and the file of URLs that it may name.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::document::Node;
use super::error::Fault;
use super::values::{Read, list, path, text};
use crate::urls::{self, Request, file, parse};

/// A warm-up sends each of them at least once.
const MOST_URLS: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Warmup {
    pub urls: Urls,
    /// The longest trickle of live requests at a reload.
    pub live: Option<Duration>,
}

impl Default for Warmup {
    fn default() -> Self {
        Self { urls: Urls::List(Vec::new()), live: Some(Duration::from_secs(30)) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Urls {
    List(Vec<Request>),
    /// Until [`Warmup::read_file`], which only a server that is to start needs.
    File(PathBuf),
}

pub fn urls(node: &Node) -> Read<Urls> {
    if matches!(node, Node::Text(_)) {
        return path(node).map(Urls::File);
    }
    let url = |node: &Node| {
        let text = text(node)?;
        let request = parse::line(text).map_err(|why| format!("`{text}` {why}"))?;
        if is_harmless(&request) {
            Ok(request)
        } else {
            Err(Fault::from("a warm-up sends only GET and HEAD"))
        }
    };
    match list(url)(node)? {
        urls if urls.len() > MOST_URLS => Err(format!("a warm-up takes {MOST_URLS} URLs at most").into()),
        urls => Ok(Urls::List(urls)),
    }
}

/// Whether it may be sent again and again.
fn is_harmless(request: &Request) -> bool {
    matches!(request.method.as_str(), "GET" | "HEAD")
}

impl Warmup {
    pub fn requests(&self) -> &[Request] {
        if let Urls::List(requests) = &self.urls { requests } else { &[] }
    }

    /// Puts the URLs of a file in its place. Returns what was left out, in words.
    pub fn read_file(&mut self) -> Result<Vec<String>, String> {
        let Urls::File(path) = &self.urls else { return Ok(Vec::new()) };
        let text = File::open(path).and_then(|it| file::read(it, file::LIMIT)).map_err(|error| {
            format!(
                "warmup.urls: cannot read {}: {error} (URLs go in a list, such as [/up, /])",
                path.display()
            )
        })?;
        let (requests, remarks) = read_lines(path, &text);
        if requests.is_empty() {
            let remarks: String = remarks.iter().map(|remark| format!("\n  {remark}")).collect();
            return Err(format!("warmup.urls: {} has no GET or HEAD request{remarks}", path.display()));
        }
        self.urls = Urls::List(requests);
        Ok(remarks)
    }
}

fn read_lines(path: &Path, text: &file::Text) -> (Vec<Request>, Vec<String>) {
    let (mut requests, mut seen, mut remarks) = (Vec::new(), HashSet::new(), Vec::new());
    let (mut unreadable, mut first_unreadable) = (0, None);
    let lines =
        (1..).zip(text.content.lines()).filter_map(|(number, line)| Some((number, urls::content(line)?)));
    for (number, line) in lines {
        match parse::line(line) {
            Ok(request) if !is_harmless(&request) || !seen.insert(request.clone()) => {}
            Ok(_) if requests.len() == MOST_URLS => {
                remarks.push(format!(
                    "stopped at line {number}, since a warm-up takes {MOST_URLS} URLs at most"
                ));
                break;
            }
            Ok(request) => requests.push(request),
            Err(why) => {
                unreadable += 1;
                first_unreadable.get_or_insert_with(|| format!("line {number} {why}"));
            }
        }
    }
    remarks.extend(first_unreadable.map(|first| format!("skipped {unreadable} of its lines; {first}")));
    if text.cut && requests.len() < MOST_URLS {
        remarks.push(format!("only the first {} were read", bytesize::ByteSize(file::LIMIT)));
    }
    (requests, remarks.into_iter().map(|remark| format!("{}: {remark}", path.display())).collect())
}

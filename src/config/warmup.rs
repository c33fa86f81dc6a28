//! The `warmup` section, and the file of URLs that it may name.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use super::document::Node;
use super::error::Fault;
use super::values::{Read, list, path, text};
use crate::urls::parse::{self, Origin};
use crate::urls::{self, Pages, Request, file};

/// A warm-up sends each of them at least once.
const MOST_URLS: usize = 500;
/// Enough to tell which pages are common.
const MOST_LOG_LINES: usize = 100_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Warmup {
    pub urls: Urls,
    /// Those of them that come from a log, and so that nobody has chosen.
    pub logged: Vec<Request>,
    /// The longest trickle of live requests at a reload.
    pub live: Option<Duration>,
}

impl Default for Warmup {
    fn default() -> Self {
        Self { urls: Urls::List(Vec::new()), logged: Vec::new(), live: Some(Duration::from_secs(30)) }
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
        let Lines { listed, pages, mut remarks } = read_lines(&text);
        let is_log = pages.lines > 0;
        if pages.no_pages + pages.personal > 0 {
            remarks.push(format!(
                "of {} logged requests, left out {} that got no page and {} with a query or a token",
                pages.lines, pages.no_pages, pages.personal
            ));
        }
        let remarks: Vec<_> = remarks.iter().map(|remark| format!("{}: {remark}", path.display())).collect();
        // What clients happened to send must not keep a server from starting.
        if listed.is_empty() && !is_log {
            let remarks: String = remarks.iter().map(|remark| format!("\n  {remark}")).collect();
            return Err(format!("warmup.urls: {} has no GET or HEAD request{remarks}", path.display()));
        }
        let others = pages.commonest_first().into_iter().filter(|page| !listed.contains(page));
        self.logged = others.take(MOST_URLS - listed.len()).collect();
        self.urls = Urls::List([listed, self.logged.clone()].concat());
        Ok(remarks)
    }
}

#[derive(Default)]
struct Lines {
    listed: Vec<Request>,
    pages: Pages,
    remarks: Vec<String>,
}

fn read_lines(text: &file::Text) -> Lines {
    let (mut read, mut seen) = (Lines::default(), HashSet::new());
    let (mut unreadable, mut first_unreadable) = (0, None);
    let mut stop = text.cut.then(|| format!("only the first {} were read", bytesize::ByteSize(file::LIMIT)));
    for (number, line) in (1..).zip(text.content.lines()) {
        let Some(line) = urls::content(line) else { continue };
        match parse::with_origin(line) {
            Ok((request, _)) if !is_harmless(&request) => {}
            Ok((_, Origin::Log(_))) if read.pages.lines == MOST_LOG_LINES => {
                stop = Some(format!("stopped at line {number}, since that is enough of a log"));
                break;
            }
            Ok((request, Origin::Log(status))) => read.pages.add(request, status),
            Ok((request, Origin::List)) if !seen.insert(request.clone()) => {}
            Ok(_) if read.listed.len() == MOST_URLS => {
                stop =
                    Some(format!("stopped at line {number}, since a warm-up takes {MOST_URLS} URLs at most"));
                break;
            }
            Ok((request, Origin::List)) => read.listed.push(request),
            Err(why) => {
                unreadable += 1;
                first_unreadable.get_or_insert_with(|| format!("line {number} {why}"));
            }
        }
    }
    read.remarks.extend(first_unreadable.map(|first| format!("skipped {unreadable} of its lines; {first}")));
    read.remarks.extend(stop);
    read
}

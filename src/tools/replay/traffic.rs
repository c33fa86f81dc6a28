//! The requests to replay: the flags that name them, and a summary of what was left out.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use http::{HeaderName, HeaderValue};
use serde::Serialize;

use super::Error;
use super::terminal::count;
use crate::urls::file::{self, Text};
use crate::urls::{self, Request, parse};

/// How many unreadable lines are named. All are counted.
const EXAMPLES: usize = 3;
/// Of all files together. No replay gets through more, and each request takes memory.
const MOST_REQUESTS: usize = 500_000;
const MOST_URL_BYTES: u64 = 64 << 20;

#[derive(Debug, clap::Args)]
#[group(id = "traffic")]
#[command(next_help_heading = "Traffic")]
pub struct Args {
    /// A list of URLs or an access log, gzipped or not; - for standard input; may be repeated
    #[arg(long = "urls", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// One path or URL; may be repeated [default: /]
    #[arg(long = "url", value_name = "URL", value_parser = url)]
    urls: Vec<Request>,

    /// A header for every request, such as "Host: shop.example" or a cookie; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", value_parser = header)]
    headers: Vec<Header>,

    /// The methods to replay. Those from a list or a log have no body. All reach the app's real database
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "GET,HEAD", value_parser = method)]
    methods: Vec<String>,
}

pub type Header = (HeaderName, HeaderValue);

#[derive(Debug, Default)]
pub struct Traffic {
    /// In the order read, repeats included. Never empty.
    pub requests: Vec<Request>,
    pub headers: Vec<Header>,
    pub summary: TrafficSummary,
    url_bytes: u64,
}

/// What became of the lines.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TrafficSummary {
    pub requests: usize,
    pub other_methods: usize,
    /// Comments count as blank.
    pub blank_lines: usize,
    pub unreadable_lines: usize,
    /// The first few unreadable lines, and files that were too long to read whole.
    pub problems: Vec<String>,
}

impl Args {
    pub fn read(&self) -> Result<Traffic, Error> {
        self.read_after(Vec::new())
    }

    /// `first` are taken whatever their methods.
    pub fn read_after(&self, first: Vec<Request>) -> Result<Traffic, Error> {
        let mut traffic = Traffic { headers: self.headers.clone(), ..Traffic::default() };
        (traffic.summary.requests, traffic.requests) = (first.len(), first);
        for request in &self.urls {
            traffic.add(request.clone(), &self.methods);
        }
        for path in &self.files {
            if let Some(bound) = traffic.bound() {
                traffic.summary.problems.push(format!("{}: not read, since {bound}", path.display()));
                continue;
            }
            let text = read_file(path).map_err(|error| Error::Read(path.clone(), error))?;
            traffic.add_lines(&path.display().to_string(), &text, &self.methods);
        }
        if self.urls.is_empty() && self.files.is_empty() {
            traffic.add(url("/").expect("/ is a URL"), &self.methods);
        }
        if traffic.requests.is_empty() {
            return Err(Error::NoRequests(traffic.summary.lines().join("\n")));
        }
        Ok(traffic)
    }
}

fn read_file(path: &Path) -> io::Result<Text> {
    if path == Path::new("-") {
        file::read(io::stdin(), file::LIMIT)
    } else {
        file::read(File::open(path)?, file::LIMIT)
    }
}

impl Traffic {
    fn add(&mut self, request: Request, methods: &[String]) {
        if methods.contains(&request.method) {
            self.url_bytes += (request.target.len() + request.host.as_ref().map_or(0, String::len)) as u64;
            self.requests.push(request);
            self.summary.requests += 1;
        } else {
            self.summary.other_methods += 1;
        }
    }

    /// The bound that it has reached, if any.
    fn bound(&self) -> Option<String> {
        let bound = match () {
            () if self.requests.len() >= MOST_REQUESTS => count(MOST_REQUESTS, "request"),
            () if self.url_bytes >= MOST_URL_BYTES => {
                format!("{} of URLs", bytesize::ByteSize(MOST_URL_BYTES))
            }
            () => return None,
        };
        Some(format!("a replay takes {bound} at most"))
    }

    fn add_lines(&mut self, file: &str, text: &Text, methods: &[String]) {
        for (number, line) in (1..).zip(text.content.lines()) {
            let Some(line) = urls::content(line) else {
                self.summary.blank_lines += 1;
                continue;
            };
            if let Some(bound) = self.bound() {
                return self
                    .summary
                    .problems
                    .push(format!("{file}: stopped reading at line {number}, since {bound}"));
            }
            match parse::line(line) {
                Ok(request) => self.add(request, methods),
                Err(why) => {
                    self.summary.unreadable_lines += 1;
                    if self.summary.unreadable_lines <= EXAMPLES {
                        let start: String = line.chars().take(60).collect();
                        let problem = format!("{file}: line {number} {why}: {start:?}");
                        self.summary.problems.push(problem);
                    }
                }
            }
        }
        if text.cut {
            let limit = bytesize::ByteSize(file::LIMIT);
            let problem = format!("{file}: only the first {limit} were read");
            self.summary.problems.push(problem);
        }
    }
}

impl TrafficSummary {
    /// Whether any line was passed over.
    pub fn has_remarks(&self) -> bool {
        self.other_methods + self.blank_lines + self.problems.len() > 0
    }

    /// One sentence, then a line for each problem.
    pub fn lines(&self) -> Vec<String> {
        let skipped: Vec<String> = [
            (self.other_methods, "request", " outside --methods"),
            (self.blank_lines, "blank or comment line", ""),
            (self.unreadable_lines, "unreadable line", ""),
        ]
        .into_iter()
        .filter(|(number, ..)| *number > 0)
        .map(|(number, noun, rest)| count(number, noun) + rest)
        .collect();
        let read = count(self.requests, "request");
        let sentence = if skipped.is_empty() {
            format!("Read {read}.")
        } else {
            format!("Read {read}, and skipped {}.", skipped.join(", "))
        };
        let problems = self.problems.iter().map(|problem| format!("  {problem}"));
        [sentence].into_iter().chain(problems).collect()
    }
}

pub fn url(text: &str) -> Result<Request, String> {
    parse::line(text.trim()).map_err(|why| format!("it {why}"))
}

fn method(text: &str) -> Result<String, &'static str> {
    parse::method(text.trim()).ok_or("expected methods such as GET,HEAD,POST")
}

fn header(text: &str) -> Result<Header, String> {
    let (name, value) = text.split_once(':').ok_or("expected NAME: VALUE")?;
    let name = HeaderName::try_from(name.trim()).map_err(|error| error.to_string())?;
    let value = HeaderValue::try_from(value.trim()).map_err(|error| error.to_string())?;
    if matches!(name.as_str(), "content-length" | "transfer-encoding") {
        return Err("refork frames the requests itself".into());
    }
    Ok((name, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &str) -> Traffic {
        let mut traffic = Traffic::default();
        let text = file::read(content.as_bytes(), file::LIMIT).unwrap();
        traffic.add_lines("urls.txt", &text, &["GET".into(), "HEAD".into()]);
        traffic
    }

    #[test]
    fn every_line_is_accounted_for() {
        let traffic = read("\u{feff}/a\r\n\r\n# note\r\nPOST /b\r\nnonsense\r\n \u{feff}HEAD /c \r\n");
        let targets: Vec<_> = traffic.requests.iter().map(Request::to_string).collect();
        assert_eq!(targets, ["GET /a", "HEAD /c"]);
        let lines = traffic.summary.lines();
        assert_eq!(
            lines[0],
            "Read 2 requests, and skipped 1 request outside --methods, \
             2 blank or comment lines, 1 unreadable line."
        );
        assert!(lines[1].starts_with("  urls.txt: line 5 "), "{}", lines[1]);
    }

    #[test]
    fn only_the_first_unreadable_lines_are_shown_and_they_cannot_drive_the_terminal() {
        let summary = read(&"\x1b[2Jjunk\n".repeat(50)).summary;
        assert_eq!(summary.unreadable_lines, 50);
        assert_eq!(summary.problems.len(), EXAMPLES);
        assert!(!summary.problems[0].contains('\x1b'));
    }

    #[test]
    fn reading_stops_at_the_bound_of_all_files_together_and_says_so() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "/a\n".repeat(MOST_REQUESTS - 1)).unwrap();
        let files = vec![file.path().to_owned(); 3];
        let args = Args { files, urls: Vec::new(), headers: Vec::new(), methods: vec!["GET".into()] };
        let Traffic { requests, summary, .. } = args.read().unwrap();
        assert_eq!((requests.len(), summary.requests), (MOST_REQUESTS, MOST_REQUESTS));
        let [stopped, skipped] = &summary.problems[..] else { panic!("{summary:?}") };
        assert!(stopped.contains("stopped reading at line 2") && skipped.contains("not read"));
    }

    #[test]
    fn long_urls_reach_a_bound_of_their_own() {
        let mut traffic = Traffic { url_bytes: MOST_URL_BYTES - 1, ..Traffic::default() };
        traffic.add_lines("urls.txt", &Text { content: "/a\n/b".into(), cut: false }, &["GET".into()]);
        assert_eq!(traffic.requests.len(), 1);
        assert!(traffic.summary.problems[0].contains("MiB of URLs"));
    }

    #[test]
    fn a_header_cannot_change_the_framing() {
        assert!(header("Cookie: a=b; c=d:e").is_ok());
        for bad in ["Cookie", "A: b\r\nC: d", "A B: c", "Content-Length: 5"] {
            assert!(header(bad).is_err(), "{bad}");
        }
    }
}

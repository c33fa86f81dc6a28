//! The output of a private server: its JSON log, mixed with whatever the app prints.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use serde::Deserialize;

use crate::log::printable;

/// Only the end of a long log can explain what has just happened.
const MOST_BYTES: u64 = 256 << 10;
const MOST_ERRORS: usize = 3;
const MOST_PRINTED: usize = 24;
const MOST_FRAMES: usize = 8;

pub struct ServerLog(pub PathBuf);

#[derive(Default, Deserialize)]
struct Entry {
    event: String,
    level: String,
    message: String,
    #[serde(default)]
    backtrace: String,
    /// That of the request which it is about.
    #[serde(default)]
    path: Option<String>,
}

impl Entry {
    fn lines(&self) -> Vec<String> {
        let mut frames: Vec<&str> = self.backtrace.lines().collect();
        if frames.len() > MOST_FRAMES {
            // Python prints the innermost call last, and Ruby first.
            if frames[0].contains("most recent call last") {
                frames.splice(..frames.len() - MOST_FRAMES, ["…"]);
            } else {
                frames.splice(MOST_FRAMES.., ["…"]);
            }
        }
        let frames = frames.into_iter().map(|frame| format!("  {frame}"));
        let lines = self.message.lines().map(String::from).chain(frames);
        lines.map(|line| printable(&line.replace('\t', "  ")).into_owned()).collect()
    }
}

impl ServerLog {
    /// Where the next line will start.
    pub fn position(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Why the server has ended: what the app printed before the first error, and the last errors.
    pub fn last_errors(&self) -> String {
        let end = self.position();
        let entries = self.entries(end.saturating_sub(MOST_BYTES)..end);
        let is_error = |entry: &Entry| entry.level == "error";
        // The monitor's last words are plain text, and repeat the error with all of its backtrace.
        let first_error = entries.iter().position(is_error).unwrap_or(entries.len());
        let mut lines = printed(&entries[..first_error]);
        let errors: Vec<_> = entries.iter().filter(|entry| is_error(entry)).collect();
        for error in &errors[errors.len().saturating_sub(MOST_ERRORS)..] {
            lines.extend(error.lines());
        }
        lines.join("\n")
    }

    /// The first exception, backtrace or death that was logged since `position` for a request of this path.
    pub fn trace(&self, position: u64, path: &str) -> Option<Vec<String>> {
        let explains = |entry: &&Entry| match entry.event.as_str() {
            "app" => entry.level == "error",
            event => matches!(event, "backtrace" | "bad_response" | "request_lost"),
        };
        let entries = self.entries(position..self.position());
        let mut about = entries.iter().filter(|entry| entry.path.as_deref().is_none_or(|it| it == path));
        about.find(explains).map(Entry::lines)
    }

    /// What the app itself printed between two positions, as a framework does that catches its exceptions.
    pub fn printed(&self, span: Range<u64>) -> Vec<String> {
        printed(&self.entries(span.start.max(span.end.saturating_sub(MOST_BYTES))..span.end))
    }

    fn entries(&self, span: Range<u64>) -> Vec<Entry> {
        let plain = |line: &str| Entry {
            message: line.strip_prefix("refork: ").unwrap_or(line).into(),
            ..Entry::default()
        };
        let bytes = self.read(span).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| plain(line))).collect()
    }

    fn read(&self, span: Range<u64>) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.0)?;
        file.seek(SeekFrom::Start(span.start))?;
        let mut bytes = Vec::new();
        file.take(span.end.saturating_sub(span.start).min(MOST_BYTES)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Ruby prints an exception's message before its backtrace and Python after it, so both ends are kept.
fn printed(entries: &[Entry]) -> Vec<String> {
    let plain = entries.iter().filter(|entry| entry.level.is_empty() && !entry.message.trim().is_empty());
    let mut lines: Vec<_> = plain.flat_map(Entry::lines).collect();
    if lines.len() > MOST_PRINTED {
        lines.splice(MOST_PRINTED / 2..lines.len() - MOST_PRINTED / 2, ["…".to_owned()]);
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_backtrace_keeps_its_innermost_calls() {
        let outer = "outer\n".repeat(30);
        for backtrace in [format!("inner\n{outer}"), format!("(most recent call last)\n{outer}inner")] {
            let lines = Entry { backtrace, ..Entry::default() }.lines();
            assert_eq!(lines.len(), MOST_FRAMES + 1);
            assert!(lines.contains(&"  inner".into()));
        }
    }
}

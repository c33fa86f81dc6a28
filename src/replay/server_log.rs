//! The standard error of a private server: its JSON log, mixed with whatever the app prints.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use serde::Deserialize;

use crate::log::printable;

/// Only the end of a long log can explain what has just happened.
const MOST_BYTES: u64 = 256 << 10;
const MOST_ENTRIES: usize = 20;
const MOST_FRAMES: usize = 8;

pub struct ServerLog(pub PathBuf);

#[derive(Default, Deserialize)]
struct Entry {
    event: String,
    level: String,
    message: String,
    #[serde(default)]
    backtrace: String,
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

    /// The last errors and plain output.
    pub fn last_errors(&self) -> String {
        let mut entries = self.entries(0);
        entries.retain(|entry| matches!(entry.level.as_str(), "error" | ""));
        let last = &entries[entries.len().saturating_sub(MOST_ENTRIES)..];
        last.iter().flat_map(Entry::lines).collect::<Vec<_>>().join("\n")
    }

    /// The first exception or backtrace of the app since `position`.
    pub fn trace(&self, position: u64) -> Option<Vec<String>> {
        self.entries(position)
            .iter()
            .find(|entry| entry.event == "backtrace" || entry.event == "app" && entry.level == "error")
            .map(Entry::lines)
    }

    fn entries(&self, position: u64) -> Vec<Entry> {
        let plain = |line: &str| Entry {
            message: line.strip_prefix("refork: ").unwrap_or(line).into(),
            ..Entry::default()
        };
        let bytes = self.read(position).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| plain(line))).collect()
    }

    fn read(&self, position: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.0)?;
        file.seek(SeekFrom::Start(position.max(self.position().saturating_sub(MOST_BYTES))))?;
        let mut bytes = Vec::new();
        file.take(MOST_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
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

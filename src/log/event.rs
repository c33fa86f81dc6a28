//! One event, and how it is written.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::SystemTime;

use serde::Serialize;
use serde_json::Value;

use super::{Format, Level};

#[derive(Clone, Debug)]
#[must_use = "nothing is logged until `emit` is called"]
pub struct Event {
    pub(super) level: Level,
    name: &'static str,
    message: String,
    fields: Vec<(&'static str, Value)>,
    /// Left out of text.
    data: Vec<(&'static str, Value)>,
}

impl Event {
    pub fn new(level: Level, name: &'static str, message: impl Into<String>) -> Self {
        Self { level, name, message: message.into(), fields: Vec::new(), data: Vec::new() }
    }

    /// Adds a field, unless its value is `None`. In text, `backtrace` is shown as indented lines.
    pub fn field(mut self, key: &'static str, value: impl Serialize) -> Self {
        self.fields.extend(entry(key, value));
        self
    }

    /// Adds a field for programs alone, because the message already tells it to people.
    pub fn data(mut self, key: &'static str, value: impl Serialize) -> Self {
        self.data.extend(entry(key, value));
        self
    }

    /// Adds to the end of the message.
    pub fn and(mut self, text: &str) -> Self {
        self.message.push_str(text);
        self
    }

    pub(super) fn render(&self, format: Format, now: SystemTime) -> String {
        let time = humantime::format_rfc3339_millis(now).to_string();
        match format {
            Format::Text => self.text(&time),
            Format::Json => self.json(&time),
        }
    }

    fn level_name(&self) -> &'static str {
        match self.level {
            Level::Debug => "debug",
            Level::Info => "info",
            Level::Warn => "warn",
            Level::Error => "error",
        }
    }

    fn json(&self, time: &str) -> String {
        let (level, name) = (self.level_name(), self.name);
        let message = Value::from(self.message.as_str());
        let mut line = format!(r#"{{"time":"{time}","level":"{level}","event":"{name}","message":{message}"#);
        for (key, value) in self.data.iter().chain(&self.fields) {
            let _ = write!(line, r#","{key}":{value}"#);
        }
        // JSON allows these unescaped, but some readers split lines at them.
        for separator in ['\u{85}', '\u{2028}', '\u{2029}'] {
            if line.contains(separator) {
                line = line.replace(separator, &format!("\\u{:04x}", u32::from(separator)));
            }
        }
        line + "}\n"
    }

    /// Only the first line starts in the first column, so no text can pass for another event.
    fn text(&self, time: &str) -> String {
        let mut lines = self.message.lines();
        let first = printable(lines.next().unwrap_or(self.name));
        let mut text = format!("{time} {:5} {first}", self.level_name());
        let mut backtrace = "";
        let mut gap = "  ";
        for (key, value) in &self.fields {
            let shown = match value {
                Value::String(trace) if *key == "backtrace" => {
                    backtrace = trace;
                    continue;
                }
                Value::String(word) if is_word(word) => word.clone(),
                other => other.to_string(),
            };
            let _ = write!(text, "{gap}{key}={}", printable(&shown));
            gap = " ";
        }
        for line in lines.chain(backtrace.lines()) {
            let _ = write!(text, "\n    {}", printable(&line.replace('\t', "  ")));
        }
        text + "\n"
    }
}

fn entry(key: &'static str, value: impl Serialize) -> Option<(&'static str, Value)> {
    serde_json::to_value(value).ok().filter(|value| !value.is_null()).map(|value| (key, value))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(|letter: char| letter.is_whitespace() || "\"=".contains(letter))
}

/// The text with every character escaped that could start a line, or steer or reorder a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |letter: char| {
        letter.is_control() || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for letter in text.chars() {
        if is_unsafe(letter) {
            escaped.extend(letter.escape_default());
        } else {
            escaped.push(letter);
        }
    }
    escaped.into()
}

/// As nginx does it: what could end a field or a line, or is not ASCII, becomes `\xHH`.
pub fn escape(text: &[u8]) -> String {
    let mut escaped = String::with_capacity(text.len());
    for &byte in text {
        if matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\') {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "\\x{byte:02X}");
        }
    }
    escaped
}

//! The server as people see it: `refork status`, `refork top` and `refork config --check`.

mod plan;
mod report;
pub(crate) mod table;
mod top;
pub(crate) mod units;

use std::fmt::Write;

use ratatui::crossterm::style::Stylize;

pub use plan::plan;
use report::{Report, Tone};
pub use top::top;

use crate::status::Status;

/// The text of `refork status`, with bold and colour if `styled`.
pub fn status(status: &Status, styled: bool) -> String {
    let Report { summary, pools, history } = Report::of(status, None);
    let mut text = String::new();
    for line in summary.iter().chain(&pools).chain(&history) {
        let _ = match line.tone {
            Tone::Heading if styled => writeln!(text, "{}", line.text.as_str().bold()),
            Tone::Quiet if styled => writeln!(text, "{}", line.text.as_str().dim()),
            Tone::Warning if styled => writeln!(text, "{}", line.text.as_str().dark_yellow()),
            _ => writeln!(text, "{}", line.text),
        };
    }
    text
}

#[cfg(test)]
mod tests;

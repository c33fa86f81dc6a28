//! The server as people see it: `refork status`, `refork top` and `refork config --check`.

mod plan;
mod report;
pub(crate) mod table;
#[cfg(feature = "terminal-tools")]
mod top;
pub(crate) mod units;

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

pub use plan::plan;
use report::{Report, Tone};
#[cfg(feature = "terminal-tools")]
pub use top::top;

use crate::status::Status;

/// The text of `refork status`, with bold and colour if `styled`.
pub fn status(status: &Status, styled: bool) -> String {
    let Report { summary, pools, history } = Report::of(status, None);
    let mut text = String::new();
    for line in summary.iter().chain(&pools).chain(&history) {
        let style = match line.tone {
            Tone::Heading if styled => Style::new().bold(),
            Tone::Quiet if styled => Style::new().dimmed(),
            Tone::Warning if styled => AnsiColor::Yellow.on_default(),
            _ => Style::new(),
        };
        let _ = writeln!(text, "{style}{}{style:#}", line.text);
    }
    text
}

#[cfg(test)]
mod tests;

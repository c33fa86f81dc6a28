//! The server as people see it: the commands `status`, `routes`, `backtrace`, `top` and `config --check`.

mod plan;
mod report;
mod routes;
mod stacks;
pub(crate) mod table;
#[cfg(feature = "terminal-tools")]
mod top;
pub(crate) mod units;

use std::fmt::Write;

use anstyle::{AnsiColor, Style};

pub use plan::plan;
use report::{Line, Report, Tone};
pub use routes::Sort;
#[cfg(feature = "terminal-tools")]
pub use top::top;

use crate::status::{Routes, Stacks, Status};

/// The text of `refork status`, with bold and colour if `styled`.
pub fn status(status: &Status, styled: bool) -> String {
    let Report { summary, pools, history } = Report::of(status, None);
    text(summary.iter().chain(&pools).chain(&history), styled)
}

pub fn routes(routes: &Routes, styled: bool) -> String {
    text(&routes::lines(routes), styled)
}

pub fn stacks(stacks: &Stacks, styled: bool) -> String {
    text(&stacks::lines(stacks), styled)
}

fn text<'a>(lines: impl IntoIterator<Item = &'a Line>, styled: bool) -> String {
    let mut text = String::new();
    for line in lines {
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

//! What `check` and `tune` show in a terminal.

use std::borrow::Cow;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use textwrap::{Options, WordSplitter};

use crate::log::printable;
use crate::tools::view::units;

const WIDTH: usize = 96;

/// On standard error, and only if that is a terminal. Dropping it clears it.
pub fn progress_bar(steps: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24.green/dim} {percent:>3}% {elapsed:>3}  {wide_msg}");
    let style = style.expect("the template is valid").progress_chars("━╸─");
    let bar = ProgressBar::new(steps).with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(500));
    bar
}

/// Such as `1 line` and `2 lines`.
pub fn count(number: usize, noun: &str) -> String {
    units::counted(number as u64, noun)
}

/// Wraps prose and indents it. A line that is indented already is code, and is kept whole.
pub fn paragraph(text: &str, indent: &str) -> String {
    let options = Options::new(WIDTH)
        .initial_indent(indent)
        .subsequent_indent(indent)
        // A path or a flag must stay whole, to be copied.
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    let wrap = |line: Cow<'_, str>| match line.starts_with(' ') {
        true => format!("{indent}{line}\n"),
        false => textwrap::fill(&line, &options) + "\n",
    };
    text.lines().map(printable).map(wrap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prose_is_wrapped_and_code_is_not() {
        let long = "word ".repeat(30);
        let text = paragraph(&format!("{long}\n  {long}"), "> ");
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines.len(), 3);
        assert!(lines[0].len() <= WIDTH && lines[1].starts_with("> word"));
        assert_eq!(lines[2], format!(">   {long}"));
    }
}

//! What `check` and `tune` show in a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::log::printable;
use crate::view::units;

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
    let mut lines: Vec<String> = Vec::new();
    for line in text.lines().map(printable) {
        if line.starts_with(' ') {
            lines.push(format!("{indent}{line}"));
            continue;
        }
        let first = lines.len();
        for word in line.split(' ') {
            match lines[first..].last_mut() {
                Some(last) if last.chars().count() + word.chars().count() < WIDTH => {
                    last.push(' ');
                    last.push_str(word);
                }
                _ => lines.push(format!("{indent}{word}")),
            }
        }
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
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

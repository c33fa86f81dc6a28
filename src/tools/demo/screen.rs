//! Redraws the frame in place. Where that cannot be done, narrates, and prints the last frame.

use std::io::{self, IsTerminal, Write};

use ratatui::crossterm::cursor::MoveToPreviousLine;
use ratatui::crossterm::queue;
use ratatui::crossterm::terminal::{self, Clear, ClearType};

use super::frame::{self, HEIGHT, WIDTH};
use super::timeline::Timeline;

pub struct Screen {
    live: bool,
    styled: bool,
    lines_drawn: u16,
    caption: &'static str,
}

impl Screen {
    pub fn new() -> Self {
        let capable =
            io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let roomy =
            terminal::size().is_ok_and(|(width, height)| WIDTH <= width.into() && HEIGHT <= height.into());
        let styled = capable && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self { live: capable && roomy, styled, lines_drawn: 0, caption: "" }
    }

    pub fn show(&mut self, timeline: &Timeline) -> io::Result<()> {
        // One write for each frame, so that it does not flicker.
        let mut output = Vec::new();
        if self.live {
            self.redraw(timeline, &mut output)?;
        } else if timeline.is_over() {
            writeln!(output)?;
            self.draw(timeline, &mut output)?;
        } else if timeline.caption() != self.caption {
            self.caption = timeline.caption();
            writeln!(output, "{}", self.caption)?;
        }
        io::stdout().write_all(&output)?;
        io::stdout().flush()
    }

    fn redraw(&mut self, timeline: &Timeline, output: &mut Vec<u8>) -> io::Result<()> {
        if self.lines_drawn > 0 {
            queue!(output, MoveToPreviousLine(self.lines_drawn))?;
        }
        self.draw(timeline, output)?;
        queue!(output, Clear(ClearType::FromCursorDown))
    }

    fn draw(&mut self, timeline: &Timeline, output: &mut Vec<u8>) -> io::Result<()> {
        let lines = frame::lines(timeline);
        self.lines_drawn = lines.len() as u16;
        for line in lines {
            for piece in line {
                if self.styled { write!(output, "{piece}") } else { write!(output, "{}", piece.content()) }?;
            }
            if self.live {
                queue!(output, Clear(ClearType::UntilNewLine))?;
            }
            writeln!(output)?;
        }
        Ok(())
    }
}

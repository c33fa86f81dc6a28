//! What `refork top` shows, and what its keys do.

use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Style;
use ratatui::text;
use ratatui::widgets::{List, ListState, Paragraph};

use super::page::Page;
use crate::control::Command;
use crate::log::printable;
use crate::status::{Routes, Stacks, Status};
use crate::tools::view::report::{Line, Report, Tone};

const KEYS: &str = "↑↓ select   b backtrace   k replace   K kill now   r routes   q quit";
const PAGE: isize = 10;

#[derive(Debug, PartialEq)]
pub enum Intent {
    Quit,
    Send(Command),
    Backtrace { pid: i32 },
}

enum Footer {
    Keys,
    /// It holds the pid, so that a roll cannot turn the answer against another process.
    Confirm {
        name: String,
        pid: i32,
        now: bool,
    },
    Notice(String),
}

pub struct Screen {
    status: Status,
    report: Report,
    /// An index into `report.pools`, and the scroll position.
    list: ListState,
    footer: Footer,
    /// Why the status is out of date.
    trouble: Option<String>,
    routes: Routes,
    page: Option<Page>,
}

impl Screen {
    pub fn new(status: Status) -> Self {
        let report = Report::of(&status, None);
        let mut screen = Self {
            status,
            report,
            list: ListState::default(),
            footer: Footer::Keys,
            trouble: None,
            routes: Routes::default(),
            page: None,
        };
        screen.step(0);
        screen
    }

    pub fn update(&mut self, status: Status) {
        let elapsed = status.uptime_seconds - self.status.uptime_seconds;
        let served = status.requests.saturating_sub(self.status.requests);
        let selected = self.selected();
        self.report = Report::of(&status, (elapsed > 0.0).then(|| served as f64 / elapsed));
        (self.status, self.trouble) = (status, None);

        // The selection stays with its worker, and then passes to the replacement.
        let same = self.workers().find(|(_, worker)| Some(worker) == selected.as_ref());
        let heir =
            self.workers().find(|(_, (name, _))| Some(name) == selected.as_ref().map(|(name, _)| name));
        let line = same.or(heir).or(self.workers().next()).map(|(index, _)| index);
        *self.list.selected_mut() = line;
    }

    pub fn update_routes(&mut self, routes: Routes) {
        self.page.iter_mut().for_each(|page| page.update(routes.clone()));
        self.routes = routes;
    }

    pub fn show_stacks(&mut self, stacks: &Stacks) {
        if !matches!(self.footer, Footer::Confirm { .. }) {
            (self.page, self.footer) = (Some(Page::of_stacks(stacks)), Footer::Keys);
        }
    }

    pub fn lose_contact(&mut self, error: String) {
        self.trouble = Some(error);
    }

    pub fn notify(&mut self, text: String) {
        if !matches!(self.footer, Footer::Confirm { .. }) {
            self.footer = Footer::Notice(text);
        }
    }

    pub fn press(&mut self, key: KeyEvent) -> Option<Intent> {
        let footer = std::mem::replace(&mut self.footer, Footer::Keys);
        match (key.code, footer) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return Some(Intent::Quit);
            }
            (KeyCode::Char('y' | 'Y'), Footer::Confirm { name, pid, now }) => {
                self.footer = Footer::Notice(format!("waiting for {name} to exit"));
                return Some(Intent::Send(Command::Kill { worker: format!("pid:{pid}"), now }));
            }
            (_, Footer::Confirm { .. }) => {}
            (KeyCode::Char('w') | KeyCode::Esc, _) if self.page.is_some() => self.page = None,
            (KeyCode::Char('q') | KeyCode::Esc, _) => return Some(Intent::Quit),
            (KeyCode::Char('r'), _) => self.page = Some(Page::of_routes(self.routes.clone())),
            (code, _) if self.page.is_some() => self.page.as_mut()?.press(code),
            (KeyCode::Char('b'), _) => {
                let (name, pid) = self.selected()?;
                self.footer = Footer::Notice(format!("asking {name} where it stands"));
                return Some(Intent::Backtrace { pid });
            }
            (KeyCode::Char(letter @ ('k' | 'K')), _) => {
                let (name, pid) = self.selected()?;
                self.footer = Footer::Confirm { name, pid, now: letter == 'K' };
            }
            (KeyCode::Up, _) => self.step(-1),
            (KeyCode::Down, _) => self.step(1),
            (KeyCode::PageUp, _) => self.step(-PAGE),
            (KeyCode::PageDown, _) => self.step(PAGE),
            (KeyCode::Home, _) => self.step(isize::MIN),
            (KeyCode::End, _) => self.step(isize::MAX),
            _ => {}
        }
        None
    }

    /// Each worker's and job's line, with its name and pid.
    fn workers(&self) -> impl Iterator<Item = (usize, (String, i32))> {
        self.report.pools.iter().enumerate().filter_map(|(index, line)| Some((index, line.worker.clone()?)))
    }

    fn selected(&self) -> Option<(String, i32)> {
        self.report.pools.get(self.list.selected()?)?.worker.clone()
    }

    fn step(&mut self, distance: isize) {
        let lines: Vec<_> = self.workers().map(|(index, _)| index).collect();
        let from = lines.iter().position(|line| Some(*line) == self.list.selected()).unwrap_or(0);
        let to = from.saturating_add_signed(distance);
        self.list.select(lines.get(to).or(lines.last()).copied());
        if to == 0 {
            *self.list.offset_mut() = 0;
        }
    }

    pub fn draw(&mut self, frame: &mut Frame) {
        let Report { summary, pools, history } = &self.report;
        // With too little room for both, the history gets a third of it.
        let room = usize::from(frame.area().height).saturating_sub(summary.len() + 1);
        if let Some(page) = &mut self.page {
            let heights =
                [summary.len(), 1, room.saturating_sub(1), 1].map(|rows| Constraint::Length(rows as u16));
            let [top, _, middle, last] = Layout::vertical(heights).areas(frame.area());
            frame.render_widget(Paragraph::new(styled(summary)), top);
            frame.render_widget(Paragraph::new(styled(page.visible(middle.height.into()))), middle);
            return frame.render_widget(self.footer(), last);
        }
        let pool_rows = pools.len().min(room - history.len().min(room / 3));
        let heights =
            [summary.len(), pool_rows, room - pool_rows, 1].map(|rows| Constraint::Length(rows as u16));
        let [top, middle, bottom, last] = Layout::vertical(heights).areas(frame.area());

        let paragraph = |lines| Paragraph::new(styled(lines));
        frame.render_widget(paragraph(summary), top);
        let list = List::new(styled(pools)).highlight_style(Style::new().reversed()).scroll_padding(2);
        *self.list.offset_mut() = self.list.offset().min(pools.len() - pool_rows);
        frame.render_stateful_widget(list, middle, &mut self.list);
        frame.render_widget(paragraph(history), bottom);
        frame.render_widget(self.footer(), last);
    }

    fn footer(&self) -> text::Line<'static> {
        let (text, tone) = match (&self.footer, &self.trouble) {
            (Footer::Confirm { name, pid, now }, _) if name.starts_with("job ") => {
                let how = if *now { "now, cutting its work short" } else { "after its work" };
                (format!("Restart {name} (pid {pid}) {how}? y/n"), Tone::Warning)
            }
            (Footer::Confirm { name, pid, now: true }, _) => {
                (format!("Kill {name} (pid {pid}) now, failing its request? y/n"), Tone::Warning)
            }
            (Footer::Confirm { name, pid, now: false }, _) => {
                (format!("Replace {name} (pid {pid}) after its request? y/n"), Tone::Warning)
            }
            (_, Some(trouble)) => (format!("out of date: {trouble}"), Tone::Warning),
            (Footer::Notice(text), None) => (text.clone(), Tone::Heading),
            (Footer::Keys, None) => (self.page.as_ref().map_or(KEYS.into(), Page::keys), Tone::Quiet),
        };
        text::Line::styled(printable(&text).into_owned(), style(tone))
    }
}

fn styled<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Vec<text::Line<'a>> {
    lines.into_iter().map(|line| text::Line::styled(line.text.as_str(), style(line.tone))).collect()
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Heading => Style::new().bold(),
        Tone::Quiet => Style::new().dim(),
        Tone::Warning => Style::new().yellow(),
    }
}

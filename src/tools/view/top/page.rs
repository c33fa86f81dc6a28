//! What `refork top` shows in place of the workers: the routes, or one worker's stacks.

use clap::ValueEnum;
use ratatui::crossterm::event::KeyCode;

use crate::status::{Routes, Stacks};
use crate::tools::view::report::Line;
use crate::tools::view::{Sort, routes, stacks};

const PAGE: usize = 10;

pub struct Page {
    /// None for stacks.
    routes: Option<(Routes, Sort)>,
    lines: Vec<Line>,
    scrolled: usize,
}

impl Page {
    pub fn of_routes(routes: Routes) -> Self {
        let mut page =
            Self { routes: Some((Routes::default(), Sort::default())), lines: Vec::new(), scrolled: 0 };
        page.update(routes);
        page
    }

    pub fn of_stacks(stacks: &Stacks) -> Self {
        Self { routes: None, lines: stacks::lines(stacks), scrolled: 0 }
    }

    pub fn update(&mut self, latest: Routes) {
        if let Some((routes, sort)) = &mut self.routes {
            *routes = latest;
            sort.apply(routes);
            self.lines = routes::lines(routes);
        }
    }

    pub fn press(&mut self, key: KeyCode) {
        match (key, &mut self.routes) {
            (KeyCode::Char('s'), Some((routes, sort))) => {
                let all = Sort::value_variants();
                *sort = all.iter().copied().skip_while(|it| it != sort).nth(1).unwrap_or(all[0]);
                let routes = std::mem::take(routes);
                self.update(routes);
            }
            (KeyCode::Up, _) => self.scrolled = self.scrolled.saturating_sub(1),
            (KeyCode::PageUp, _) => self.scrolled = self.scrolled.saturating_sub(PAGE),
            (KeyCode::Down, _) => self.scrolled += 1,
            (KeyCode::PageDown, _) => self.scrolled += PAGE,
            (KeyCode::Home, _) => self.scrolled = 0,
            (KeyCode::End, _) => self.scrolled = self.lines.len(),
            _ => {}
        }
    }

    /// The first line stays where it is.
    pub fn visible(&mut self, height: usize) -> impl Iterator<Item = &Line> {
        self.scrolled = self.scrolled.min(self.lines.len().saturating_sub(height));
        self.lines.iter().take(1).chain(self.lines.iter().skip(1 + self.scrolled))
    }

    pub fn keys(&self) -> String {
        let sort = self.routes.as_ref().and_then(|(_, sort)| sort.to_possible_value());
        let sort = sort.map(|sort| format!("s sort (by {})   ", sort.get_name())).unwrap_or_default();
        format!("↑↓ scroll   {sort}w workers   q quit")
    }
}

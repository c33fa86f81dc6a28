//! The demo's app: a catalogue that renders each page when it is first asked for, and keeps it.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use crate::mold::{App, Request, Response, Result, Worker};

pub const PAGES: usize = 48;
const PAGE_BYTES: usize = 1 << 20;

/// Stand-ins for a database. Waiting for it keeps every worker in use, and connecting to it makes
/// a roll slow enough to watch.
const QUERY_TIME: Duration = Duration::from_millis(10);
const CONNECT_TIME: Duration = Duration::from_millis(120);

#[derive(Default)]
pub struct Catalogue {
    pages: HashMap<usize, String>,
}

impl App for Catalogue {
    fn call(&mut self, request: Request) -> Result<Response> {
        let number = request.uri().path().trim_start_matches('/').parse();
        let Some(number) = number.ok().filter(|number| *number < PAGES) else {
            return Ok(Response::builder().status(404).body("No such page\n".into())?);
        };
        let page = self.pages.entry(number).or_insert_with(|| render(number));
        thread::sleep(QUERY_TIME);
        Ok(Response::new(page[..1024].to_owned().into()))
    }

    fn after_worker_fork(&mut self, _: &Worker) -> Result {
        thread::sleep(CONNECT_TIME);
        Ok(())
    }
}

fn render(number: usize) -> String {
    let row = format!("<li>An item of page {number}</li>\n");
    row.repeat(PAGE_BYTES / row.len())
}

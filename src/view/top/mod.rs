//! `refork top`: the terminal, the keyboard and the threads that talk to the server.

pub(super) mod screen;

use std::error::Error;
use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEvent};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::control::Client;
use crate::status::Status;
use screen::{Intent, Screen};

/// Everything that can block has a thread, so a server that does not answer cannot freeze the keys.
enum Update {
    Status(Result<Box<Status>, String>),
    Key(KeyEvent),
    Notice(String),
    Redraw,
    Quit,
}

pub fn top(client: Client, interval: Duration) -> Result<(), Box<dyn Error>> {
    let screen = Screen::new(client.status()?);
    if !io::stdout().is_terminal() {
        return Err("`top` needs a terminal; use `status` or `status --json` in scripts".into());
    }
    let (updates, inbox) = mpsc::channel();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let mut terminal = ratatui::try_init()?;

    repeat(&updates, move || signals.forever().next().map_or(Update::Redraw, |_| Update::Quit));
    repeat(&updates, || match event::read() {
        Ok(Event::Key(key)) => Update::Key(key),
        Ok(_) => Update::Redraw,
        Err(_) => Update::Quit,
    });
    let watcher = client.clone();
    repeat(&updates, move || {
        thread::sleep(interval);
        Update::Status(watcher.status().map(Box::new).map_err(|error| error.to_string()))
    });

    let outcome = show(&mut terminal, screen, &client, &updates, &inbox);
    if ratatui::try_restore().and_then(|()| terminal.show_cursor()).is_err() {
        // The terminal has gone, and dropping this would panic on reporting that to it.
        std::mem::forget(terminal);
    }
    Ok(outcome?)
}

fn repeat(updates: &Sender<Update>, mut next: impl FnMut() -> Update + Send + 'static) {
    let updates = updates.clone();
    thread::spawn(move || while updates.send(next()).is_ok() {});
}

fn show(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    client: &Client,
    updates: &Sender<Update>,
    inbox: &Receiver<Update>,
) -> io::Result<()> {
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        match inbox.recv().unwrap_or(Update::Quit) {
            Update::Status(Ok(status)) => screen.update(*status),
            Update::Status(Err(error)) => screen.lose_contact(error),
            Update::Notice(text) => screen.notify(text),
            Update::Key(key) => match screen.press(key) {
                Some(Intent::Quit) => return Ok(()),
                Some(Intent::Send(command)) => {
                    let (client, updates) = (client.clone(), updates.clone());
                    thread::spawn(move || {
                        let answer = client.send(&command);
                        let text = answer.map_or_else(|error| error.to_string(), |done| done.message);
                        let _ = updates.send(Update::Notice(text));
                    });
                }
                None => {}
            },
            Update::Redraw => {}
            Update::Quit => return Ok(()),
        }
    }
}

//! `refork top`: the terminal, the keyboard and the threads that talk to the server.

mod page;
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

use crate::control::{self, Client, Command};
use crate::status::{Routes, Stacks, Status};
use screen::{Intent, Screen};

/// Everything that can block has a thread, so a server that does not answer cannot freeze the keys.
enum Update {
    Status(Result<(Box<Status>, Routes), String>),
    Stacks(Stacks),
    Key(KeyEvent),
    Notice(String),
    Redraw,
    Quit,
}

pub fn top(client: Client, interval: Duration) -> Result<(), Box<dyn Error>> {
    let (status, routes) = look(&client)?;
    let mut screen = Screen::new(*status);
    screen.update_routes(routes);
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
        Update::Status(look(&watcher).map_err(|error| error.to_string()))
    });

    let outcome = show(&mut terminal, screen, &client, &updates, &inbox);
    if ratatui::try_restore().and_then(|()| terminal.show_cursor()).is_err() {
        // The terminal has gone, and dropping this would panic on reporting that to it.
        std::mem::forget(terminal);
    }
    Ok(outcome?)
}

/// A server of an older version knows no routes.
fn look(client: &Client) -> Result<(Box<Status>, Routes), control::Error> {
    Ok((Box::new(client.status()?), client.ask(&Command::Routes).unwrap_or_default()))
}

fn ask(
    client: &Client,
    updates: &Sender<Update>,
    question: impl FnOnce(&Client) -> Result<Update, control::Error> + Send + 'static,
) {
    let (client, updates) = (client.clone(), updates.clone());
    thread::spawn(move || {
        updates.send(question(&client).unwrap_or_else(|error| Update::Notice(error.to_string()))).is_ok()
    });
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
            Update::Status(Ok((status, routes))) => {
                screen.update(*status);
                screen.update_routes(routes);
            }
            Update::Stacks(stacks) => screen.show_stacks(&stacks),
            Update::Status(Err(error)) => screen.lose_contact(error),
            Update::Notice(text) => screen.notify(text),
            Update::Key(key) => match screen.press(key) {
                Some(Intent::Quit) => return Ok(()),
                Some(Intent::Send(command)) => {
                    ask(client, updates, move |client| Ok(Update::Notice(client.send(&command)?.message)));
                }
                Some(Intent::Backtrace { pid }) => {
                    let command = Command::Backtrace { worker: format!("pid:{pid}") };
                    ask(client, updates, move |client| client.ask(&command).map(Update::Stacks));
                }
                None => {}
            },
            Update::Redraw => {}
            Update::Quit => return Ok(()),
        }
    }
}

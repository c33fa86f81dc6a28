//! `Type=notify`, `Type=notify-reload` and the watchdog. They do nothing outside systemd.

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::log;
use crate::supervisor::Ticket;

#[derive(Default)]
pub struct Systemd {
    /// To a thread, because a notification waits if systemd is not reading.
    notices: Option<SyncSender<String>>,
    /// Closes when that thread has ended.
    sender: Option<Receiver<()>>,
    /// How often to feed it, and when next.
    watchdog: Option<(Duration, Instant)>,
    /// Between the start and the stop.
    is_up: bool,
    /// Reloads that are yet to be answered.
    reloads: Vec<Ticket>,
    is_dropping: bool,
}

impl Systemd {
    pub fn connect(now: Instant) -> io::Result<Self> {
        let Some(name) = std::env::var_os("NOTIFY_SOCKET") else { return Ok(Self::default()) };
        let (socket, (notices, inbox)) = (UnixDatagram::unbound()?, sync_channel::<String>(64));
        let (alive, ended) = sync_channel(0);
        std::thread::Builder::new().name("systemd".into()).spawn(move || {
            let _alive = alive;
            let mut was_failing = false;
            for notice in inbox {
                let sent =
                    address(&name).and_then(|address| socket.send_to_addr(notice.as_bytes(), &address));
                if let (false, Err(error)) = (std::mem::replace(&mut was_failing, sent.is_err()), sent) {
                    log::warn("systemd", format!("cannot notify systemd: {error}")).emit();
                }
            }
        })?;
        let watchdog = sd_notify::watchdog_enabled().map(|limit| (limit / 3, now));
        Ok(Self { notices: Some(notices), sender: Some(ended), watchdog, ..Self::default() })
    }

    /// After an upgrade, the service has long been ready.
    pub fn ready(&mut self, is_news: bool) {
        self.is_up = true;
        if is_news {
            self.notify("READY=1");
        }
    }

    pub fn reloading(&mut self, ticket: Ticket) {
        // The time tells systemd that this answers its signal, and not an earlier one.
        if let (true, Ok(time)) = (self.is_up, clock_gettime(ClockId::CLOCK_MONOTONIC)) {
            self.reloads.retain(|&other| other != ticket);
            self.reloads.push(ticket);
            self.notify(&format!("RELOADING=1\nMONOTONIC_USEC={}", Duration::from(time).as_micros()));
        }
    }

    /// After a reload that failed the server is ready too, on its old release.
    pub fn answered(&mut self, ticket: Ticket, answer: &Result<String, String>) {
        let Some(place) = self.reloads.iter().position(|&reload| reload == ticket) else { return };
        self.reloads.remove(place);
        if self.is_up && self.reloads.is_empty() {
            let failure = answer.as_ref().err().and_then(|error| error.lines().next()).unwrap_or_default();
            // systemd ignores a message of more than 4 KiB.
            let status: String = log::printable(failure).chars().take(500).collect();
            self.notify(&format!("READY=1\nSTATUS={status}"));
        }
    }

    /// From then on that process speaks for the service.
    pub fn hand_over(&mut self, pid: i32) {
        self.notify(&format!("MAINPID={pid}"));
        *self = Self { sender: self.sender.take(), ..Self::default() };
    }

    /// Gives the last notice a moment to leave, before the exit.
    pub fn finish(&mut self) {
        self.notices = None;
        let _ = self.sender.take().map(|ended| ended.recv_timeout(Duration::from_secs(1)));
    }

    pub fn stopping(&mut self) {
        self.is_up = false;
        self.notify("STOPPING=1");
    }

    /// Called from the loop, so that a loop that hangs goes hungry.
    pub fn feed_watchdog(&mut self, now: Instant) {
        if let Some((interval, _)) = self.watchdog.filter(|&(_, due)| now >= due) {
            self.watchdog = Some((interval, now + interval));
            self.notify("WATCHDOG=1");
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watchdog.map(|(_, due)| due)
    }

    fn notify(&mut self, notice: &str) {
        let dropped =
            self.notices.as_ref().is_some_and(|notices| notices.try_send(format!("{notice}\n")).is_err());
        if !std::mem::replace(&mut self.is_dropping, dropped) && dropped {
            log::warn("systemd", "dropping notifications, since systemd is not reading them").emit();
        }
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    match name.as_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name),
        _ => SocketAddr::from_pathname(name),
    }
}

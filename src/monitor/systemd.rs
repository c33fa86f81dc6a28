//! `Type=notify` and the watchdog. Both do nothing outside systemd.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use crate::log;

pub struct Systemd {
    /// To a thread, because a notification waits if systemd is not reading.
    notices: Option<SyncSender<NotifyState<'static>>>,
    /// How often to feed it, and when next.
    watchdog: Option<(Duration, Instant)>,
}

impl Systemd {
    pub fn connect(now: Instant) -> io::Result<Self> {
        if std::env::var_os("NOTIFY_SOCKET").is_none() {
            return Ok(Self { notices: None, watchdog: None });
        }
        let (notices, inbox) = sync_channel(16);
        std::thread::Builder::new().name("systemd".into()).spawn(move || {
            for error in inbox.iter().filter_map(|notice| sd_notify::notify(&[notice]).err()) {
                log::warn("systemd", format!("cannot notify systemd: {error}")).emit();
            }
        })?;
        Ok(Self {
            notices: Some(notices),
            watchdog: sd_notify::watchdog_enabled().map(|limit| (limit / 3, now)),
        })
    }

    pub fn ready(&self) {
        self.notify(NotifyState::Ready);
    }

    pub fn stopping(&self) {
        self.notify(NotifyState::Stopping);
    }

    /// Called from the loop, so that a loop that hangs goes hungry.
    pub fn feed_watchdog(&mut self, now: Instant) {
        if let Some((interval, _)) = self.watchdog.filter(|&(_, due)| now >= due) {
            self.watchdog = Some((interval, now + interval));
            self.notify(NotifyState::Watchdog);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.watchdog.map(|(_, due)| due)
    }

    fn notify(&self, notice: NotifyState<'static>) {
        if let Some(notices) = &self.notices {
            let _ = notices.try_send(notice);
        }
    }
}

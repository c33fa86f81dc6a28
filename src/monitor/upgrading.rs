//! The wiring of `refork upgrade`, in the old monitor and in the new one.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Interest, Registry};

use super::handover::{self, Legacy, TAKEN_OVER};
use super::{HELPER, Monitor};
use crate::front::Passed;
use crate::supervisor::{Event, Leaving, Ticket};
use crate::{log, sys};

/// Bytes of a new monitor's reason to fail.
const LONGEST_REASON: u64 = 16 * 1024;

#[derive(Default)]
pub enum Upgrade {
    #[default]
    None,
    /// The old one, while the new one boots.
    Waiting { channel: UnixStream, pid: i32, ticket: Ticket, deadline: Instant, heard: Vec<u8> },
    /// The old one, until its jobs have ended.
    Leaving { _channel: UnixStream },
    /// The new one, until it serves.
    Booting { channel: UnixStream, listeners: Vec<Passed> },
    /// The new one, until the old one's jobs have ended.
    Serving { channel: UnixStream },
}

impl Upgrade {
    pub fn of_new_monitor(legacy: Option<Legacy>, registry: &Registry) -> io::Result<Self> {
        let Some(Legacy { channel, listeners, .. }) = legacy else { return Ok(Self::None) };
        register(&channel, registry)?;
        Ok(Self::Booting { channel, listeners })
    }
}

fn register(channel: &UnixStream, registry: &Registry) -> io::Result<()> {
    registry.register(&mut SourceFd(&channel.as_raw_fd()), HELPER, Interest::READABLE)
}

fn has_closed(mut channel: &UnixStream) -> bool {
    !channel.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

impl Monitor {
    /// `program` is the refork that was asked to do this.
    pub(super) fn upgrade(&mut self, ticket: Ticket, program: Option<PathBuf>) {
        if let Err(why) = self.start_successor(ticket, program) {
            self.fail_upgrade(ticket, &why);
        }
    }

    fn start_successor(&mut self, ticket: Ticket, program: Option<PathBuf>) -> Result<(), String> {
        let obstacles = [
            (!matches!(self.upgrade, Upgrade::None), "another upgrade is under way"),
            (self.running().config.debug || self.watching.is_some(), "it runs with `debug` or `watch`"),
            (!self.supervisor.is_running(), "it is starting or stopping"),
        ];
        let own = obstacles.into_iter().find(|&(applies, _)| applies).map(|(_, why)| why.to_owned());
        own.or_else(handover::obstacle).map_or(Ok(()), Err)?;
        let program = self.releases.source().own_program().map(PathBuf::from).or(program);
        let program = program.ok_or("only `refork upgrade` knows which refork is installed")?;
        let first_directory = self.releases.launch(self.supervisor.release()).first_directory();
        let start = || {
            let (pid, channel) = self.invocation.repeat(
                &program,
                self.front.listeners()?,
                first_directory,
                self.file_limit,
            )?;
            register(&channel, self.poll.registry()).map(|()| (pid, channel))
        };
        let (pid, channel) = start().map_err(|error| format!("cannot run {}: {error}", program.display()))?;
        let message = format!("starting {} as the next monitor (pid {pid})", program.display());
        log::info("upgrade", message).data("outcome", "began").data("pid", pid).emit();
        // Once for the boot, and once for the warm-up.
        let deadline = self.clock.now + self.running().config.timeouts.boot * 2;
        self.upgrade = Upgrade::Waiting { channel, pid, ticket, deadline, heard: Vec::new() };
        Ok(())
    }

    fn fail_upgrade(&mut self, ticket: Ticket, why: &str) {
        let error = format!("not upgraded, and the old monitor serves on: {why}");
        log::error("upgrade", error.clone()).data("outcome", "failed").emit();
        self.answer(ticket, Err(error));
    }

    pub(super) fn follow_upgrade(&mut self) {
        match &mut self.upgrade {
            Upgrade::Waiting { channel, pid, ticket, deadline, heard } => {
                let (pid, ticket, room) = (*pid, *ticket, LONGEST_REASON - heard.len() as u64);
                let read = Read::take(&*channel, room).read_to_end(heard);
                let why = match read {
                    _ if *heard == TAKEN_OVER.as_bytes() => return self.hand_over(ticket, pid),
                    Ok(_) if heard.is_empty() => "the new monitor has exited; the log says why".into(),
                    Ok(_) => String::from_utf8_lossy(heard).into_owned(),
                    Err(_) if !self.supervisor.is_running() => "it was told to stop".into(),
                    Err(_) if self.clock.now < *deadline => return,
                    Err(_) => {
                        let _ = sys::signal(pid, libc::SIGKILL);
                        "the new monitor was not ready within twice timeouts.boot".into()
                    }
                };
                self.upgrade = Upgrade::None;
                self.fail_upgrade(ticket, &why);
            }
            Upgrade::Leaving { .. } if !self.supervisor.has_jobs() => self.upgrade = Upgrade::None,
            Upgrade::Booting { channel, .. } if has_closed(channel) => self.give_up_succession(),
            Upgrade::Serving { channel } if has_closed(channel) => {
                self.upgrade = Upgrade::None;
                self.tell(Event::JobsElsewhere(false));
            }
            _ => {}
        }
    }

    fn hand_over(&mut self, ticket: Ticket, pid: i32) {
        if let Upgrade::Waiting { channel, .. } = std::mem::take(&mut self.upgrade)
            && self.supervisor.has_jobs()
        {
            self.upgrade = Upgrade::Leaving { _channel: channel };
        }
        // A stop may have come just now, and is meant for the server as a whole.
        if !self.supervisor.is_running() {
            let _ = sys::signal(pid, libc::SIGTERM);
        }
        self.systemd.hand_over(pid);
        self.front.hand_over();
        self.tell(Event::Leave(Leaving::ForSuccessor));
        let message =
            format!("upgraded: the monitor is now pid {pid}, and the old one finishes its requests");
        log::info("upgrade", message.clone()).data("outcome", "done").data("pid", pid).emit();
        self.answer(ticket, Ok(message));
    }

    /// In a monitor that has become ready.
    pub(super) fn take_over(&mut self) {
        let Upgrade::Booting { listeners, .. } = &mut self.upgrade else { return };
        let listeners = std::mem::take(listeners);
        if let Err(error) = self.open(listeners) {
            self.front.close_listeners();
            return self.tell(Event::CannotStart(error.to_string()));
        }
        let Upgrade::Booting { mut channel, .. } = std::mem::take(&mut self.upgrade) else { return };
        if channel.write_all(TAKEN_OVER.as_bytes()).is_err() {
            self.front.close_listeners();
            return self.give_up_succession();
        }
        self.front.own_socket_files();
        self.upgrade = Upgrade::Serving { channel };
    }

    fn give_up_succession(&mut self) {
        if !self.supervisor.is_stopping() {
            self.tell(Event::CannotStart("the old monitor has called the upgrade off".into()));
        }
    }
}

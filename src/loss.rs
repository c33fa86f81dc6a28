//! What the server refuses, sheds or gives up. Each is counted, and logged at a bounded rate.

use std::time::Instant;

use crate::log::{self, Level};

/// Why a request or a connection did not get the app's whole answer.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Loss {
    Malformed,
    Unsupported,
    TooLarge,
    ReceiveTimeout,
    Handshake,
    Resets,
    Connections,
    Descriptors,
    Spool,
    Evicted,
    SendTimeout,
    CutOff,
    QueueLength,
    QueueAge,
    ClientGone,
    Shutdown,
    SendFailed,
    Timeout,
    WorkerDied,
    WorkerLeft,
}

impl Loss {
    pub const ALL: [Self; 20] = [
        Self::Malformed,
        Self::Unsupported,
        Self::TooLarge,
        Self::ReceiveTimeout,
        Self::Handshake,
        Self::Resets,
        Self::Connections,
        Self::Descriptors,
        Self::Spool,
        Self::Evicted,
        Self::SendTimeout,
        Self::CutOff,
        Self::QueueLength,
        Self::QueueAge,
        Self::ClientGone,
        Self::Shutdown,
        Self::SendFailed,
        Self::Timeout,
        Self::WorkerDied,
        Self::WorkerLeft,
    ];

    /// Its `reason` in the log and the metrics.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// The reason, and the name and level of the event. What a client brings on itself is no warning.
    fn words(self) -> (&'static str, &'static str, Level) {
        match self {
            Self::Handshake => ("handshake", "connection_closed", Level::Info),
            Self::Resets => ("resets", "connection_closed", Level::Info),
            Self::Malformed => ("malformed", "request_refused", Level::Info),
            Self::Unsupported => ("unsupported", "request_refused", Level::Info),
            Self::TooLarge => ("too_large", "request_refused", Level::Info),
            Self::ReceiveTimeout => ("receive_timeout", "request_refused", Level::Info),
            Self::Connections => ("connections", "connections_refused", Level::Warn),
            Self::Descriptors => ("descriptors", "request_refused", Level::Warn),
            Self::Spool => ("spool", "upload_refused", Level::Warn),
            Self::Evicted => ("evicted", "connection_closed", Level::Warn),
            Self::SendTimeout => ("send_timeout", "response_cut_off", Level::Info),
            Self::CutOff => ("cut_off", "response_cut_off", Level::Warn),
            Self::QueueLength => ("queue_length", "request_shed", Level::Warn),
            Self::QueueAge => ("queue_age", "request_shed", Level::Warn),
            Self::ClientGone => ("client_gone", "request_shed", Level::Info),
            Self::Shutdown => ("shutdown", "request_shed", Level::Warn),
            Self::SendFailed => ("send_failed", "send_failed", Level::Error),
            Self::Timeout => ("timeout", "request_timeout", Level::Error),
            Self::WorkerDied => ("worker_died", "request_lost", Level::Error),
            Self::WorkerLeft => ("worker_left", "response_cut_off", Level::Warn),
        }
    }
}

#[derive(Default)]
pub struct Losses {
    counts: [u64; Loss::ALL.len()],
    throttle: log::Throttle,
}

impl Losses {
    /// `describe` adds the fields, and is called only if the event will be written.
    pub fn record(
        &mut self,
        loss: Loss,
        now: Instant,
        message: impl std::fmt::Display,
        describe: impl FnOnce(log::Event) -> log::Event,
    ) {
        self.counts[loss as usize] += 1;
        let (reason, name, level) = loss.words();
        let make = || describe(log::Event::new(level, name, message.to_string()).data("reason", reason));
        // Each of these costs a worker, which bounds them, and each names a request to look into.
        if matches!(loss, Loss::Timeout | Loss::WorkerDied) {
            make().emit();
        } else {
            self.throttle.emit(name, reason, now, make);
        }
    }

    pub fn count(&self, loss: Loss) -> u64 {
        self.counts[loss as usize]
    }

    pub fn tick(&mut self, now: Instant) {
        self.throttle.tick(now);
    }
}

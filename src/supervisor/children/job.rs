//! What only a job process has. The service worker is one too, with hooks in place of a command.

use std::time::Duration;

use super::process::Process;
use crate::supervisor::release::Post;
use crate::{config, log};

#[derive(Debug)]
pub struct Job {
    pub process: Process,
    pub post: Post,
}

impl Job {
    /// In its own release. The service worker has none.
    pub fn entry(&self) -> Option<&config::Job> {
        self.process.lineage.entry(&self.post)
    }

    pub fn describe(&self, event: log::Event) -> log::Event {
        self.process.describe(event.data("job", self.post.name()))
    }

    /// For a command to end after `TERM`.
    pub fn time_to_finish(&self) -> Option<Duration> {
        Some(self.entry()?.shutdown.unwrap_or(self.process.settings().timeouts.shutdown))
    }
}

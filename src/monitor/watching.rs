//! The wiring of `watch`: a save ends every process, and a new supervisor boots the app again.
//!
//! Requests wait in the queue meanwhile. So none gets the old code's answer, whether or not the new code boots.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use mio::Waker;

use super::watcher::{self, Change};
use super::{Monitor, releases};
use crate::launch::{Language, Launch};
use crate::log;
use crate::supervisor::{Action, Event, Leaving};

enum Stage {
    /// A supervisor is booting or serving the app.
    Running,
    /// Its processes are ending.
    Clearing,
    /// The config is being read, and may have changed again.
    Reading { is_stale: bool },
    /// Until the next save.
    Broken(String),
}

pub struct Watching {
    changes: Receiver<Change>,
    stage: Stage,
}

impl Watching {
    /// With no paths, it watches the app's directory.
    pub fn begin(
        paths: &[PathBuf],
        launch: &Launch,
        file: Option<PathBuf>,
        waker: Arc<Waker>,
    ) -> io::Result<Self> {
        let mut paths: Vec<_> = paths.iter().map(|path| launch.directory.join(path)).collect();
        if paths.is_empty() {
            let is_program = launch.language == Language::Executable;
            let dotenv = Some(launch.directory.join(".env")).filter(|path| path.is_file());
            paths.push(if is_program { launch.program.clone() } else { launch.directory.clone() });
            paths.extend(dotenv.into_iter().chain(launch.hooks.clone()));
        }
        paths.extend(file);
        Ok(Self { changes: watcher::watch(&paths, waker)?, stage: Stage::Running })
    }

    pub fn failure(&self) -> Option<&str> {
        if let Stage::Broken(error) = &self.stage { Some(error) } else { None }
    }
}

impl Monitor {
    pub(super) fn follow_saves(&mut self) {
        let Some(watching) = &self.watching else { return };
        // What a boot writes would otherwise start the next one.
        let is_booting = !self.supervisor.is_running() && watching.failure().is_none();
        let saves = watching.changes.try_iter().filter(|change| !(change.is_data && is_booting));
        if let Some(Change { file, .. }) = saves.last() {
            let message = format!("{} has changed: booting the app again", file.display());
            log::info("watch", message).data("path", file.to_string_lossy()).emit();
            self.boot_afresh();
        }
    }

    pub(super) fn boot_afresh(&mut self) {
        let Some(Watching { stage, .. }) = &mut self.watching else { return };
        match stage {
            Stage::Running => {
                *stage = Stage::Clearing;
                self.tell(Event::Leave(Leaving::ForNewCode));
            }
            Stage::Clearing => {}
            Stage::Reading { is_stale } => *is_stale = true,
            Stage::Broken(_) => self.read_afresh(),
        }
    }

    /// Takes what a supervisor does as it ends, since the server goes on. Returns any other action.
    pub(super) fn unless_watching(&mut self, action: Action) -> Option<Action> {
        match (action, self.watching.as_mut().map(|it| &mut it.stage)) {
            (Action::StopKeepAlive | Action::StopAccepting | Action::RejectQueued, Some(_)) => {}
            (Action::Finish(Err(error)), Some(Stage::Running)) => self.break_down(error),
            (Action::Finish(_), Some(_)) => self.read_afresh(),
            (action, _) => return Some(action),
        }
        None
    }

    /// At a stop. What `unless_watching` has taken is made up for.
    pub(super) fn end_watching(&mut self) {
        match self.watching.take().map(|it| it.stage) {
            Some(Stage::Reading { .. } | Stage::Broken(_)) => self.outcome = Some(Ok(())),
            Some(Stage::Clearing) => self.dispatcher.reject_queued(),
            Some(Stage::Running) | None => {}
        }
    }

    fn set_stage(&mut self, stage: Stage) -> Option<Stage> {
        Some(std::mem::replace(&mut self.watching.as_mut()?.stage, stage))
    }

    fn break_down(&mut self, error: String) {
        let summary = error.lines().next().unwrap_or_default();
        log::error("watch", format!("waiting for the next save: {summary}")).emit();
        self.set_stage(Stage::Broken(error));
    }

    fn read_afresh(&mut self) {
        self.set_stage(Stage::Reading { is_stale: false });
        self.read_release(|monitor, loaded| match monitor.set_stage(Stage::Running) {
            Some(Stage::Reading { is_stale: true }) => monitor.read_afresh(),
            Some(_) => monitor.supervise_afresh(loaded).unwrap_or_else(|error| monitor.break_down(error)),
            None => {}
        });
    }

    fn supervise_afresh(&mut self, loaded: Result<releases::Loaded, String>) -> Result<(), String> {
        let (release, _) = self.add_release(loaded?)?;
        for pool in 0..release.pools.len() {
            self.perform(Action::Configure { pool, release: release.clone() });
        }
        self.supervisor = self.supervisor.successor(release, self.clock.now);
        Ok(())
    }
}

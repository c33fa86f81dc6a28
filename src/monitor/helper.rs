//! A thread for work that can block, such as reading another process's memory map.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::{io, panic};

use mio::Waker;

use super::Monitor;

type Job = Box<dyn FnOnce() -> Sequel + Send>;
type Sequel = Box<dyn FnOnce(&mut Monitor) + Send>;

pub struct Helper {
    jobs: Sender<Job>,
    sequels: Receiver<Sequel>,
}

impl Helper {
    pub fn start(waker: Waker) -> io::Result<Self> {
        let ((jobs, inbox), (outbox, sequels)) = (channel::<Job>(), channel());
        std::thread::Builder::new().name("helper".into()).spawn(move || {
            // A job that trips over an odd line of /proc is lost, and the next one runs.
            for sequel in
                inbox.iter().filter_map(|job| panic::catch_unwind(panic::AssertUnwindSafe(job)).ok())
            {
                if outbox.send(sequel).is_err() || waker.wake().is_err() {
                    break;
                }
            }
        })?;
        Ok(Self { jobs, sequels })
    }

    /// Runs `work` on the thread, and then `sequel` in the monitor's loop. Jobs run in order.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        sequel: impl FnOnce(&mut Monitor, T) + Send + 'static,
    ) {
        let _ = self.jobs.send(Box::new(move || {
            let result = work();
            Box::new(move |monitor| sequel(monitor, result))
        }));
    }
}

impl Monitor {
    pub(super) fn on_helper_results(&mut self) {
        for sequel in self.helper.sequels.try_iter().collect::<Vec<_>>() {
            sequel(self);
        }
    }
}

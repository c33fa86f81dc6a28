//! Takes the results of the monitor's background jobs, and reports those that were given up.

use super::Monitor;
use crate::log;

impl Monitor {
    /// Called in every turn of the loop, which takes a second at most.
    pub(super) fn follow_helper(&mut self) {
        for ended in self.helper.advance(self.clock.now) {
            if let Some((kind, lost)) = ended.lost() {
                self.metrics.iter().for_each(|metrics| metrics.job_lost());
                self.throttle.emit("job_lost", kind, self.clock.now, || {
                    log::error("job_lost", format!("gave up {kind}: {lost}")).data("job", kind)
                });
            }
            ended.run_sequel(self);
        }
    }
}

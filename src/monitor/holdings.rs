//! Gathers what children hold: from their own reports, and from `/proc`.

use super::Monitor;
use crate::child_id::ChildId;
use crate::fitness::Depth;
use crate::inspect;
use crate::protocol::{Connection, Holding};
use crate::supervisor::Event;

impl Monitor {
    pub(super) fn inspect(&mut self, child: ChildId, depth: Depth) {
        let pid = self.links.get(&child).and_then(|link| link.pid);
        let lag = self.clock.real - self.clock.now;
        self.helper.run(
            if depth == Depth::Full { "inspecting a process" } else { "glancing at a process" },
            move || inspect::holdings(pid?, depth, lag),
            move |monitor, holdings| {
                monitor.tell(Event::Inspected(child, depth, holdings.ok().flatten()));
                if depth == Depth::Glance {
                    monitor.dispatcher.glanced(child);
                }
            },
        );
    }

    /// Unless the look `is_whole`, it is only for the worker's streams.
    pub(super) fn look(&mut self, worker: ChildId, number: u32, is_whole: bool) {
        let pid = self.links.get(&worker).and_then(|link| link.pid).filter(|_| is_whole);
        let lag = self.clock.real - self.clock.now;
        self.helper.run(
            "looking at a worker",
            move || inspect::holdings(pid?, Depth::Full, lag),
            move |monitor, holdings| {
                let (holdings, activity) = (holdings.ok().flatten(), monitor.dispatcher.activity(worker));
                monitor.tell(Event::Looked { worker, number, holdings, activity });
            },
        );
    }

    pub(super) fn on_holding(&mut self, child: ChildId, holding: Holding) {
        let route = holding.method.as_ref().zip(holding.path.as_ref()).map(|(method, target)| {
            self.routes.find(method, target.split('?').next().unwrap_or_default().as_bytes())
        });
        self.tell(Event::Holding(child, holding, route));
    }

    /// A library may connect in its fork callback, and that connection is the child's own.
    pub(super) fn on_connection(&mut self, child: ChildId, connection: Connection) {
        let parent = self.links.get(&child).and_then(|link| self.links.get(&link.parent?)?.pid);
        let inherited =
            parent.is_none_or(|pid| inspect::may_hold_socket(pid, connection.fd, connection.inode));
        self.tell(Event::Connection { child, connection, inherited });
    }
}

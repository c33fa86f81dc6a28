//! What forks share or lose, what to do about each, and which of them stop a promotion.

use super::child::Lineage;
use super::{Audit, ChildId, Supervisor};
use crate::config::Connections;
use crate::log;
use crate::protocol::Connection;
use crate::status::Finding;

/// An app that makes ever new ones cannot fill the monitor.
const MOST: usize = 200;

#[derive(Default)]
pub struct Findings {
    pub list: Vec<Finding>,
    /// What makes each of `list` the same finding when it comes again.
    keys: Vec<String>,
}

impl Findings {
    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

/// A hook as it is written in the app's language.
fn hook(lineage: &Lineage, name: &str) -> String {
    let parameters = if name == "before_fork" { "server" } else { "server, worker" };
    match lineage.booted.get().and_then(|booted| booted.runtime.split(' ').next()) {
        Some("ruby") => format!("`{name} {{ |{parameters}| ... }}` in the hooks file"),
        Some("python") => format!("`def {name}({parameters}): ...` in the hooks file"),
        _ => format!("the `{name}` hook"),
    }
}

fn finding(kind: &str, subject: &str, detail: String, fix: String, blocks: bool) -> Finding {
    Finding { kind: kind.into(), subject: subject.into(), detail, fix, blocks }
}

impl Supervisor {
    /// Logs and lists a finding the first time that it is made. Returns it in words.
    fn note(&mut self, finding: Finding, identity: &str) -> String {
        let (key, words) =
            (format!("{} {identity}", finding.kind), format!("{}. {}", finding.detail, finding.fix));
        if !self.findings.keys.contains(&key) && self.findings.keys.len() < MOST {
            let record = log::warn("finding", words.clone()).data("kind", finding.kind.clone());
            let record = record.data("subject", finding.subject.clone()).data("fix", finding.fix.clone());
            self.log(record.data("blocks", finding.blocks));
            self.findings.keys.push(key);
            self.findings.list.push(finding);
        }
        words
    }

    pub(super) fn found_at_boot(&mut self, lineage: &Lineage, connections: &[Connection]) {
        for Connection { peer, .. } in connections {
            let detail = format!(
                "the app connected to {peer} while it booted, so every worker shares that connection"
            );
            let fix = format!("Connect on first use, or close it in {}", hook(lineage, "after_mold_fork"));
            self.note(finding("boot_connection", peer, detail, fix, false), peer);
        }
    }

    /// The descriptors to sever in a mold that was just forked, or why it must not be used.
    pub(super) fn found_in_new_mold(&mut self, mold: ChildId) -> Result<Vec<i32>, String> {
        let (lineage, connections) =
            (self.children[&mold].lineage.clone(), self.children[&mold].connections.clone());
        let since_boot =
            |inode| lineage.booted.get().is_none_or(|booted| !booted.connections.contains(&inode));
        let (mut sever, mut objection) = (Vec::new(), None);
        for Connection { fd, peer, .. } in
            connections.iter().filter(|connection| since_boot(connection.inode))
        {
            let choice = lineage.release.config.fork_safety.connections_for(peer);
            let outcome = match choice {
                Connections::Refuse => "which its forks would share",
                Connections::Sever => "and the new mold's copy is severed",
                Connections::Keep => "which its forks share",
            };
            let detail = format!("a worker holds a connection to {peer}, {outcome}");
            let mut fix = format!("Close it in {}", hook(&lineage, "before_fork"));
            if choice == Connections::Refuse {
                fix += ", or choose `sever` or `keep` for it under fork_safety.peers";
            }
            let words =
                self.note(finding("connection", peer, detail, fix, choice == Connections::Refuse), peer);
            match choice {
                Connections::Refuse => objection = objection.or(Some(words)),
                Connections::Sever => sever.push(*fd),
                Connections::Keep => {}
            }
        }
        objection.map_or(Ok(sever), Err)
    }

    /// Why the candidate must not fork, if so.
    pub(super) fn found_by_audit(&mut self, worker: ChildId, audit: &Audit) -> Option<String> {
        let lineage = self.children[&worker].lineage.clone();
        for path in &audit.locks {
            let detail =
                format!("a worker holds a lock on {path}, and its forks would lose or share that lock");
            let fix = format!("Close the file or database in {}", hook(&lineage, "before_fork"));
            self.note(finding("lock", path, detail, fix, false), path);
        }
        let allowed = &lineage.release.config.fork_safety.allow_libraries;
        let mut objection = None;
        for (name, path) in
            audit.libraries.iter().filter(|(name, _)| !allowed.iter().any(|allowed| allowed == name))
        {
            let detail = format!(
                "{name} is loaded ({path}), and can hang or crash in a fork of a process that used it"
            );
            let fix = format!("If your use of it is safe, add `{name}` to fork_safety.allow_libraries");
            objection = objection.or(Some(self.note(finding("library", name, detail, fix, true), name)));
        }
        objection
    }

    pub(super) fn found_by_runtime(
        &mut self,
        worker: ChildId,
        kind: &str,
        name: &str,
        place: Option<String>,
    ) {
        let lineage = self.children[&worker].lineage.clone();
        let origin = |verb| place.as_ref().map_or(String::new(), |at| format!(", {verb} at {at},"));
        let (detail, fix) = match kind {
            "thread" => (
                format!("`{name}`{} is a thread that no fork inherits", origin("started")),
                format!("Start it again in {}", hook(&lineage, "after_worker_fork")),
            ),
            "mutex" => (
                format!("`{name}`{} is held at the fork by a thread that no fork inherits", origin("found")),
                "Hold it only inside the app's no-fork guard, or stop its thread in `before_fork`".into(),
            ),
            _ => return,
        };
        // The threads of one pool differ only by their numbers.
        let family: String = name.chars().filter(|letter| !letter.is_ascii_digit()).collect();
        self.note(
            finding(kind, name, detail, fix, false),
            &format!("{family} {}", place.unwrap_or_default()),
        );
    }

    /// In words, if the app has marked a worker of this pool as never to be promoted.
    pub(super) fn found_marked(&mut self, pool: usize) -> Option<String> {
        let reason = self.current_workers(pool).find_map(|worker| worker.unforkable.clone())?;
        let because = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        let detail = format!("the app marked its workers as no longer fork safe{because}");
        let fix =
            "Move that work to a pool with `refork: {after: off}`, so that other workers stay promotable"
                .into();
        Some(self.note(finding("marked", &reason, detail, fix, true), &reason))
    }
}

//! What a pool should consist of: a worker in each slot, forked from one template.

use crate::config::{self, Workers};
use crate::log;
use crate::supervisor::children::{Child, Children, Worker};
use crate::supervisor::reason::Reason;
use crate::supervisor::release::Template;
use crate::supervisor::waits::Waits;

pub struct Plan {
    template: Template,
    /// The ids of the workers that it should have.
    slots: Vec<u32>,
    /// Its size was set by command, so a reload keeps it.
    scaled: bool,
    /// The last roll was undone, which is why workers of other epochs are leaving.
    undone: bool,
}

impl Plan {
    pub fn new(template: Template, children: &mut Children) -> Self {
        let mut plan = Self { template, slots: Vec::new(), scaled: false, undone: false };
        plan.follow_settings(children);
        plan
    }

    /// The same slots on another template, to be read and not to be carried out.
    pub fn on(&self, template: Template) -> Self {
        Self { template, slots: self.slots.clone(), ..*self }
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    pub fn pool(&self) -> usize {
        self.template.pool
    }

    pub fn settings(&self) -> &config::Pool {
        self.template.settings()
    }

    pub fn waits(&self) -> Waits {
        Waits::new(&self.settings().timeouts)
    }

    pub fn slots(&self) -> &[u32] {
        &self.slots
    }

    pub fn size(&self) -> usize {
        self.slots.len()
    }

    /// `None` while it boots, or is lost.
    pub fn mold<'a>(&self, children: &'a Children) -> Option<&'a Child> {
        children.active(self.template.mold)
    }

    /// Why a process of another template leaves.
    pub fn reason_to_move(&self) -> Reason {
        if self.undone { Reason::Undo } else { Reason::Roll }
    }

    pub fn outdated(&self, worker: &Worker) -> Option<Reason> {
        (worker.epoch != self.template.epoch).then(|| self.reason_to_move())
    }

    /// Whether only reforks lie between the worker and the template, so that it may keep its place.
    pub fn has_reforked_since(&self, worker: &Worker) -> bool {
        worker.lineage.number == self.template.lineage.number && worker.generation < self.template.generation
    }

    /// Whether the worker is of the template, or keeps its place although it is older.
    pub fn accepts(&self, worker: &Worker) -> bool {
        self.outdated(worker).is_none() || worker.pin().is_some() && self.has_reforked_since(worker)
    }

    /// Whether every slot has such a worker, and it is active.
    pub fn is_met(&self, children: &Children) -> bool {
        let workers = children.workers(self.pool()).filter(|it| it.is_active() && self.accepts(it));
        let mut filled: Vec<_> = workers.map(|worker| worker.slot).collect();
        filled.sort_unstable();
        self.slots.iter().all(|slot| filled.binary_search(slot).is_ok())
    }

    /// Returns the last template.
    pub fn move_onto(&mut self, template: Template, is_undo: bool) -> Template {
        self.undone = is_undo;
        std::mem::replace(&mut self.template, template)
    }

    /// Takes another mold and keeps the workers, as plain preforking does.
    pub fn replace_mold(&mut self, template: Template) {
        self.template = Template { epoch: self.template.epoch, ..template };
    }

    /// Whether `auto` has nothing to win.
    pub fn is_left_alone(&self) -> bool {
        self.settings().is_left_alone_with(self.size())
    }

    /// One about the pool as a whole.
    pub fn event(&self, level: log::Maker, name: &'static str, message: &str) -> log::Event {
        level(name, self.template.prefix() + message).data("pool", &self.settings().name)
    }

    pub fn scale(&mut self, workers: usize, children: &mut Children) {
        self.scaled = true;
        self.resize(workers, children);
    }

    pub fn follow_settings(&mut self, children: &mut Children) {
        self.resize(self.size_under(self.settings()), children);
    }

    pub fn size_under(&self, settings: &config::Pool) -> usize {
        if self.scaled {
            self.size()
        } else {
            self.size().clamp(settings.workers.least, settings.workers.most)
        }
    }

    /// Within which its size follows the need.
    pub fn range(&self) -> Option<Workers> {
        Some(self.settings().workers).filter(|workers| workers.is_range() && !self.scaled)
    }

    pub fn drop_slot(&mut self, slot: u32, children: &mut Children) {
        self.slots.retain(|&other| other != slot);
        children.free_slot(slot);
    }

    pub fn resize(&mut self, workers: usize, children: &mut Children) {
        for slot in self.slots.drain(workers.min(self.size())..) {
            children.free_slot(slot);
        }
        self.slots.resize_with(workers, || children.reserve_slot());
    }
}

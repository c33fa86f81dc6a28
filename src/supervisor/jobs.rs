//! Keeps a process at each post: those of the entries in `jobs`, and the service worker.
//!
//! A refork leaves them alone, since a job that is cut short may be run again. A reload replaces them once the
//! release has passed its trial. Where an entry has one process, the old one has gone before the new one starts.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytesize::ByteSize;

use super::backoff::Backoff;
use super::children::{Child, Departure, Job, Life, Offspring};
use super::context::Context;
use super::reason::Reason;
use super::release::{Post, Template};
use super::steps::{Change, Step, Steps};
use super::tick::Tick;
use super::timers::Timers;
use crate::{log, status};

/// A process that has lasted this long did start, so the next one does at once.
const SETTLED: Duration = Duration::from_secs(10);

/// What outlasts the processes at one post.
struct Record {
    backoff: Backoff,
    restarts: u64,
    /// Why the last one ended unasked.
    error: Option<String>,
}

impl Default for Record {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
        Self { backoff, restarts: 0, error: None }
    }
}

#[derive(Default)]
pub struct Jobs {
    /// The main pool's, but for while a reload is on trial.
    template: Option<Template>,
    posts: BTreeMap<Post, Record>,
    /// The monitor before an upgrade may still have some.
    pub are_elsewhere: bool,
    /// The next monitor waits to start its own.
    pub have_successors: bool,
}

impl Jobs {
    /// `main` is the main pool's template.
    pub fn advance(&mut self, main: &Template, is_reloading: bool, cx: &Context, steps: &mut Steps) {
        if cx.lifecycle.is_shutting_down() {
            // Their time to finish runs beside that of the requests.
            let goes_now = |job: &&Job| job.entry().is_some() || self.have_successors;
            for job in cx.children.jobs().filter(goes_now).filter(|job| !job.process.is_leaving()) {
                steps.change(job.process.id, Change::Retire(Reason::Shutdown));
            }
        }
        if !cx.lifecycle.is_running() {
            return;
        }
        if !is_reloading && main.lineage.booted.get().is_some() {
            self.follow(main);
        }
        let Some(template) = &self.template else { return };
        for job in cx.children.jobs().filter(|job| job.process.is_active()) {
            if let Some(reason) = self.reason_to_replace(job, template, cx, steps) {
                steps.change(job.process.id, Change::Retire(reason));
            }
        }
        let idle_mold = cx.children.idle_mold(template.mold);
        for (post, record) in &self.posts {
            let must_wait = self.are_elsewhere && must_be_alone(post, template);
            if must_wait || !record.backoff.is_over(cx.now()) || is_taken(post, template, cx) {
                continue;
            }
            if !template.lineage.can_fork(post) {
                return steps.push(Step::Execute(post.clone(), template.clone()));
            } else if let Some(mold) = idle_mold {
                cx.fork(mold, Offspring::Job(post.clone()), template, steps);
                return;
            }
        }
    }

    fn follow(&mut self, main: &Template) {
        if self.template.as_ref().is_none_or(|known| known.lineage.number != main.lineage.number) {
            let mut earlier = std::mem::take(&mut self.posts);
            for post in main.lineage.posts() {
                let restarts = earlier.remove(&post).map_or(0, |record| record.restarts);
                self.posts.insert(post, Record { restarts, ..Record::default() });
            }
        }
        self.template = Some(main.clone());
    }

    fn reason_to_replace(
        &self,
        job: &Job,
        wanted: &Template,
        cx: &Context,
        steps: &mut Steps,
    ) -> Option<Reason> {
        let (process, private) = (&job.process, cx.surveys.own_bytes(job.process.id));
        if job.entry().and_then(|entry| entry.memory_limit).is_some_and(|limit| private > limit) {
            let size = ByteSize(private);
            let message = format!("{process} has {size} private, past its limits.worker_memory");
            steps.log(job.describe(log::warn("job_memory", message)).data("bytes", private));
            return Some(Reason::Memory);
        }
        let (own, lineage) = (&process.lineage, &wanted.lineage);
        // It would keep its own root alive beside the new one.
        let holds_root = own.number != lineage.number && cx.roots.must_stay(own.number);
        let is_outdated = (own.release.number != lineage.release.number || holds_root)
            && (cx.children.active(wanted.mold).is_some() || !self.posts.contains_key(&job.post));
        process.reason().or(is_outdated.then_some(Reason::Roll))
    }

    pub fn gone(&mut self, Departure { child, reason, fault, .. }: &Departure, tick: &mut Tick) {
        let record = child.as_job().and_then(|job| self.posts.get_mut(&job.post));
        let Some(record) = record.filter(|_| !matches!(reason, Reason::Roll | Reason::Shutdown)) else {
            return;
        };
        record.restarts += 1;
        if tick.now >= child.born + SETTLED {
            record.backoff.reset();
        }
        if !reason.is_abrupt() && *reason != Reason::Memory {
            return;
        }
        let wait = record.backoff.fail(tick.now).as_secs_f64();
        record.error = reason.is_abrupt().then(|| fault.error.clone());
        if record.error.is_some() && tick.now < child.born + SETTLED {
            let message = format!("{child} failed to start, next try in {wait:.1} s: {}", fault.error);
            tick.log(log::error("spawn_failed", message).field("backtrace", fault.backtrace.clone()));
        }
    }

    /// The lowest memory limit.
    pub fn limit(&self) -> Option<u64> {
        let jobs = self.template.as_ref()?.lineage.release.config.jobs.values();
        jobs.filter_map(|job| job.memory_limit).min()
    }

    /// One for each process of an entry, and for each post that is waiting for one.
    pub fn status(&self, cx: &Context, now: Instant) -> Vec<status::Job> {
        let is_vacant = |post: &&Post| cx.children.jobs().all(|job| job.post != **post);
        let vacant = self.posts.keys().filter(is_vacant).map(|post| (post, None));
        let taken = cx.children.iter().filter_map(|child| Some((&child.as_job()?.post, Some(child))));
        let mut jobs: Vec<_> =
            taken.chain(vacant).filter_map(|(post, child)| self.status_of(post, child, cx, now)).collect();
        jobs.sort_by(|one, other| (&one.name, one.number).cmp(&(&other.name, other.number)));
        jobs
    }

    fn status_of(
        &self,
        post: &Post,
        child: Option<&Child>,
        cx: &Context,
        now: Instant,
    ) -> Option<status::Job> {
        let Post::Job { name, number } = post else { return None };
        let record = self.posts.get(post);
        let has_settled = child.is_some_and(|child| now >= child.born + SETTLED);
        Some(status::Job {
            name: name.clone(),
            number: *number,
            pid: child.and_then(|child| child.pid()),
            state: match child.map(|child| child.life()) {
                None => "waiting",
                Some(Life::Starting { .. }) => "starting",
                Some(Life::Active) => "running",
                Some(_) => "stopping",
            }
            .into(),
            restarts: record.map_or(0, |record| record.restarts),
            error: record.and_then(|record| record.error.clone()).filter(|_| !has_settled),
            forked: child.is_some_and(|child| child.parent.is_some()),
            lineage: child.map_or(0, |child| child.lineage.number),
            age_seconds: child.map_or(0.0, |child| (now - child.born).as_secs_f64()),
            memory: child.map(|child| cx.surveys.memory(child.id)).unwrap_or_default(),
        })
    }

    pub fn set_timers(&self, timers: &mut Timers) {
        timers.set(self.posts.values().filter_map(|record| record.backoff.end()));
    }
}

fn must_be_alone(post: &Post, template: &Template) -> bool {
    template.lineage.entry(post).is_none_or(|it| it.count == 1)
}

/// Whether the post has a process, or has to wait for one to go.
fn is_taken(post: &Post, template: &Template, cx: &Context) -> bool {
    let entry = template.lineage.entry(post);
    cx.children.jobs().any(|job| {
        // An entry may have been renamed.
        let runs_same = job.entry().zip(entry).is_some_and(|(its, own)| its.run == own.run);
        let is_outdated = job.process.lineage.number != template.lineage.number;
        let is_same = job.post.name() == post.name() || runs_same && is_outdated;
        job.post == *post && !job.process.is_leaving() || is_same && must_be_alone(post, template)
    })
}

pub fn apart_event(job: &str, why: &str) -> log::Event {
    log::info("job_apart", format!("the job {job} starts by itself, since {why}")).data("job", job)
}

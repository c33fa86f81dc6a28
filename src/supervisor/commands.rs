//! Operators' commands. Each is answered when its result is known, not when it is taken.

use super::child::Child;
use super::roll::Cause;
use super::{Action, ChildId, Command, Phase, Reason, Supervisor, Ticket};
use crate::config::MOST_WORKERS;
use crate::log;
use crate::protocol::Fault;

pub struct Waiting {
    ticket: Ticket,
    until: Until,
}

enum Until {
    Scaled(usize),
    Gone(ChildId, String),
    Stopped,
}

impl Supervisor {
    pub(super) fn on_command(&mut self, ticket: Ticket, command: Command) {
        let taken = match command {
            Command::Stop { now } => {
                self.stop(now);
                Ok(Some(Until::Stopped))
            }
            Command::Kill { worker, now } => self.kill_by_command(&worker, now),
            _ if self.is_shutting_down() => Err("the server is stopping".into()),
            Command::Scale { pool, workers } => {
                self.pool_named(pool).and_then(|pool| self.scale(pool, workers))
            }
            Command::ScaleBy(more) => self.scale(0, self.pools[0].slots.len().saturating_add_signed(more)),
            _ if self.phase == Phase::Starting => Err("the server is still starting".into()),
            Command::Promote { pool } => self.pool_named(pool).and_then(|pool| self.promote(pool, ticket)),
            Command::Reload(release) => {
                self.reload(ticket, release);
                Ok(None)
            }
        };
        match taken {
            Ok(until) => self.waiting.extend(until.map(|until| Waiting { ticket, until })),
            Err(why) => self.act(Action::Answer(ticket, Err(why))),
        }
    }

    fn pool_named(&self, name: Option<String>) -> Result<usize, String> {
        let Some(name) = name else { return Ok(0) };
        let names: Vec<_> = self.pools.iter().map(|pool| pool.settings().name.as_str()).collect();
        let found = names.iter().position(|known| *known == name);
        found.ok_or_else(|| format!("there is no pool named `{name}`; the pools are {}", names.join(", ")))
    }

    fn promote(&mut self, index: usize, ticket: Ticket) -> Result<Option<Until>, String> {
        let on_trial = self.pools[index].roll.as_ref().is_some_and(|roll| !roll.probation.may_end());
        if self.boots.is_booting() || self.boots.is_reloading() {
            return Err("no promotion: a new lineage is on its way".into());
        }
        if self.is_rolling(index) || on_trial {
            return Err("no promotion: the pool is still moving onto its last one".into());
        }
        match &mut self.pools[index].promotion {
            Some(promotion) => promotion.tickets.push(ticket),
            None => {
                self.end_roll(index, &Ok(String::new()));
                self.begin_promotion(index, Cause::Command, Some(ticket));
            }
        }
        Ok(None)
    }

    fn scale(&mut self, index: usize, workers: usize) -> Result<Option<Until>, String> {
        if !(1..=MOST_WORKERS).contains(&workers) {
            return Err(format!("a pool has from 1 to {MOST_WORKERS} workers, not {workers}"));
        }
        let pool = &mut self.pools[index];
        pool.scaled = true;
        let record = log::info(
            "scale",
            format!("{}scaling from {} to {workers} workers", pool.prefix(), pool.slots.len()),
        );
        let record = record.data("pool", pool.settings().name.clone()).data("workers", workers);
        self.log(record);
        self.resize(index, workers);
        Ok(Some(Until::Scaled(index)))
    }

    fn kill_by_command(&mut self, name: &str, now: bool) -> Result<Option<Until>, String> {
        let worker = self.worker_named(name)?;
        let (id, name) = (worker.id, worker.to_string());
        if now {
            self.kill(id, Reason::Killed)
        } else {
            self.retire(id, Reason::Killed)
        }
        Ok(Some(Until::Gone(id, name)))
    }

    fn worker_named(&self, name: &str) -> Result<&Child, String> {
        let (kind, number) = name.split_once(':').unwrap_or(("", name));
        let number = number.parse::<u32>().ok().filter(|_| matches!(kind, "" | "id" | "pid"));
        let number = number.ok_or_else(|| format!("`{name}` is neither a worker's id nor its pid"))?;
        let workers = || self.children.values().filter(|child| child.is_worker());
        let by_id = workers().find(|worker| kind != "pid" && worker.is_active() && worker.slot == number);
        let by_pid =
            workers().find(|worker| kind != "id" && worker.pid.is_some_and(|pid| pid as u32 == number));
        match (by_id, by_pid) {
            (Some(one), Some(other)) if one.id != other.id => {
                Err(format!("{number} is one worker's id and another's pid: say id:{number} or pid:{number}"))
            }
            (one, other) => {
                one.or(other).ok_or_else(|| format!("there is no worker {name}; `refork status` lists them"))
            }
        }
    }

    pub(super) fn fail_scaling(&mut self, pool: usize, fault: &Fault) {
        let failed: Vec<_> = self
            .waiting
            .extract_if(.., |waiting| matches!(waiting.until, Until::Scaled(of) if of == pool))
            .collect();
        for waiting in failed {
            self.act(Action::Answer(
                waiting.ticket,
                Err(format!("a worker failed to start, and will be tried again: {fault}")),
            ));
        }
    }

    pub(super) fn answer_waiting(&mut self) {
        for waiting in std::mem::take(&mut self.waiting) {
            match self.outcome(&waiting.until) {
                Some(answer) => self.act(Action::Answer(waiting.ticket, answer)),
                None => self.waiting.push(waiting),
            }
        }
    }

    fn outcome(&self, until: &Until) -> Option<Result<String, String>> {
        match until {
            Until::Stopped => (self.phase == Phase::Stopped).then(|| Ok("stopped".into())),
            Until::Gone(id, name) => match self.children.get(id) {
                None => Some(Ok(format!("{name} has exited"))),
                Some(worker) if worker.finishing.is_some() => Some(Ok(format!(
                    "{name} is retired, and is finishing its background work; --now ends that"
                ))),
                Some(worker) => (worker.only_holds_streams()).then(|| {
                    Ok(format!("{name} is retired, and stays until its streams end; --now ends them"))
                }),
            },
            Until::Scaled(_) if self.is_shutting_down() => Some(Err("the server is stopping".into())),
            Until::Scaled(index) => {
                let pool = &self.pools[*index];
                let settled =
                    |worker: &Child| pool.slots.contains(&worker.slot) || worker.lingers() || worker.extra;
                let active =
                    self.workers(*index).filter(|worker| worker.is_active() && !worker.extra).count();
                (active == pool.slots.len() && self.workers(*index).all(settled)).then(|| {
                    Ok(format!(
                        "{}running {active} worker{}",
                        pool.prefix(),
                        if active == 1 { "" } else { "s" }
                    ))
                })
            }
        }
    }
}

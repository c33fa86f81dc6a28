//! Operators' commands. Each is answered when its result is known, not when it is taken.

use super::children::{Child, Children, Worker};
use super::context::Context;
use super::lifecycle::Phase;
use super::messages::{Action, Command, Ticket};
use super::pool::Plan;
use super::pools::Pools;
use super::reason::Reason;
use super::tick::Tick;
use crate::child_id::ChildId;
use crate::config::MOST_WORKERS;
use crate::protocol::Fault;

pub const STOPPING: &str = "the server is stopping";

enum Until {
    Scaled(usize),
    Gone(ChildId, String),
    Stopped,
}

/// Those that wait for their result. A promotion, a roll and a reload keep their own.
#[derive(Default)]
pub struct Commands {
    waiting: Vec<(Ticket, Until)>,
}

impl Commands {
    pub fn take(&mut self, ticket: Ticket, command: Command, pools: &mut Pools, cx: &mut Context) {
        let taken = match command {
            Command::Stop { .. } => Ok(Some(Until::Stopped)),
            Command::Kill { worker, now } => kill(&worker, now, cx).map(Some),
            _ if cx.lifecycle.is_shutting_down() => Err(STOPPING.into()),
            Command::Scale { pool, workers } => {
                pool_named(pool, pools).and_then(|pool| scale(pool, workers, pools, cx))
            }
            Command::ScaleBy(more) => scale(0, pools[0].plan().size().saturating_add_signed(more), pools, cx),
            _ if cx.lifecycle.phase() == Phase::Starting => Err("the server is still starting".into()),
            Command::Promote { pool } => {
                pool_named(pool, pools).and_then(|pool| pools[pool].promote(ticket, cx)).map(|()| None)
            }
            Command::Reload(release) => {
                cx.boots.reload(ticket, release);
                Ok(None)
            }
        };
        match taken {
            Ok(until) => self.waiting.extend(until.map(|until| (ticket, until))),
            Err(why) => cx.tick.act(Action::Answer(ticket, Err(why))),
        }
    }

    pub fn fail_scaling(&mut self, pool: usize, fault: &Fault, tick: &mut Tick) {
        let failed =
            self.waiting.extract_if(.., |(_, until)| matches!(until, Until::Scaled(of) if *of == pool));
        let why = format!("a worker failed to start, and will be tried again: {fault}");
        tick.answer(failed.map(|(ticket, _)| ticket).collect(), &Err(why));
    }

    pub fn advance(&mut self, pools: &Pools, cx: &mut Context) {
        self.waiting.retain(|(ticket, until)| {
            let Some(answer) = outcome(until, pools, cx) else { return true };
            cx.tick.act(Action::Answer(*ticket, answer));
            false
        });
    }
}

fn pool_named(name: Option<String>, pools: &Pools) -> Result<usize, String> {
    let Some(name) = name else { return Ok(0) };
    let names: Vec<_> = pools.iter().map(|pool| pool.plan().settings().name.as_str()).collect();
    let found = names.iter().position(|known| *known == name);
    found.ok_or_else(|| format!("there is no pool named `{name}`; the pools are {}", names.join(", ")))
}

fn scale(pool: usize, workers: usize, pools: &mut Pools, cx: &mut Context) -> Result<Option<Until>, String> {
    if !(1..=MOST_WORKERS).contains(&workers) {
        return Err(format!("a pool has from 1 to {MOST_WORKERS} workers, not {workers}"));
    }
    pools[pool].scale(workers, cx);
    Ok(Some(Until::Scaled(pool)))
}

fn kill(name: &str, at_once: bool, cx: &mut Context) -> Result<Until, String> {
    let worker = worker_named(name, &cx.children)?;
    let (id, name) = (worker.id, worker.to_string());
    if at_once {
        cx.kill(id, Reason::Killed)
    } else {
        cx.retire(id, Reason::Killed)
    }
    Ok(Until::Gone(id, name))
}

pub fn worker_named<'a>(name: &str, children: &'a Children) -> Result<&'a Worker, String> {
    let (kind, number) = name.split_once(':').unwrap_or(("", name));
    let number = number.parse::<u32>().ok().filter(|_| matches!(kind, "" | "id" | "pid"));
    let number = number.ok_or_else(|| format!("`{name}` is neither a worker's id nor its pid"))?;
    let workers = || children.iter().filter_map(Child::as_worker);
    let by_id = workers().find(|worker| kind != "pid" && worker.is_active() && worker.slot == number);
    let by_pid =
        workers().find(|worker| kind != "id" && worker.pid().is_some_and(|pid| pid as u32 == number));
    match (by_id, by_pid) {
        (Some(one), Some(other)) if one.id != other.id => {
            Err(format!("{number} is one worker's id and another's pid: say id:{number} or pid:{number}"))
        }
        (one, other) => {
            one.or(other).ok_or_else(|| format!("there is no worker {name}; `refork status` lists them"))
        }
    }
}

fn outcome(until: &Until, pools: &Pools, cx: &Context) -> Option<Result<String, String>> {
    match until {
        Until::Stopped => (cx.lifecycle.phase() == Phase::Stopped).then(|| Ok("stopped".into())),
        Until::Gone(id, name) => match cx.children.worker(*id) {
            None => Some(Ok(format!("{name} has exited"))),
            Some(worker) if worker.finishing().is_some() => {
                Some(Ok(format!("{name} is retired, and is finishing its background work; --now ends that")))
            }
            Some(worker) => (worker.only_holds_streams())
                .then(|| Ok(format!("{name} is retired, and stays until its streams end; --now ends them"))),
        },
        Until::Scaled(_) if cx.lifecycle.is_shutting_down() => Some(Err(STOPPING.into())),
        Until::Scaled(pool) => scaled(pools[*pool].plan(), &cx.children).map(Ok),
    }
}

fn scaled(plan: &Plan, children: &Children) -> Option<String> {
    let workers = || children.workers(plan.pool());
    let is_settled =
        |worker: &Worker| plan.slots().contains(&worker.slot) || worker.lingers() || worker.extra;
    let active = workers().filter(|worker| worker.is_active() && !worker.extra).count();
    (active == plan.size() && workers().all(is_settled)).then(|| {
        format!("{}running {active} worker{}", plan.template().prefix(), if active == 1 { "" } else { "s" })
    })
}

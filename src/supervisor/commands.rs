//! Operators' commands. Each is answered when its result is known, not when it is taken.

use super::children::{Child, Children, Job, Life, Worker};
use super::context::Context;
use super::lifecycle::Phase;
use super::messages::{Action, Command, Ticket};
use super::pool::Plan;
use super::pools::Pools;
use super::reason::Reason;
use super::steps::Change;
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
    if pools[pool].plan().size() == 0 {
        return Err("this server only runs jobs; change their `count` and reload".into());
    }
    if !(1..=MOST_WORKERS).contains(&workers) {
        return Err(format!("a pool has from 1 to {MOST_WORKERS} workers, not {workers}"));
    }
    pools[pool].scale(workers, cx);
    Ok(Some(Until::Scaled(pool)))
}

fn kill(name: &str, at_once: bool, cx: &mut Context) -> Result<Until, String> {
    // Retiring a worker again would do nothing, so then the id is not that of one that only lingers.
    let process = match find_job(name, &cx.children)? {
        Some(job) => &job.process,
        None => &find_worker(name, at_once, &cx.children)?.process,
    };
    let (id, name) = (process.id, process.to_string());
    if at_once {
        cx.change(id, Change::Kill(Reason::Killed))
    } else {
        cx.change(id, Change::Retire(Reason::Killed))
    }
    Ok(Until::Gone(id, name))
}

/// By `NAME`, `NAME.N` or its pid. `None` if a worker is meant.
fn find_job<'a>(name: &str, children: &'a Children) -> Result<Option<&'a Job>, String> {
    let mut jobs = children.jobs().filter(|job| job.entry().is_some());
    if let Ok(pid) = name.strip_prefix("pid:").unwrap_or(name).parse::<u32>() {
        let is_id = !name.starts_with("pid:") && !holders_of(pid, true, children).is_empty();
        return Ok(jobs.find(|job| !is_id && job.process.pid() == Some(pid as i32)));
    } else if name.contains(':') {
        return Ok(None);
    }
    let is_meant = |job: &&Job| job.post.name() == Some(name) || job.process.name == format!("job {name}");
    let (leaving, staying): (Vec<_>, Vec<_>) =
        jobs.filter(is_meant).partition(|job| job.process.is_leaving());
    match &(if staying.is_empty() { leaving } else { staying })[..] {
        [] => Err(format!("no job `{name}` has a process; `refork status` lists them")),
        [one] => Ok(Some(one)),
        several => {
            let pids: Vec<_> =
                several.iter().filter_map(|job| Some(format!("pid:{}", job.process.pid()?))).collect();
            Err(format!(
                "`{name}` has {} processes: say {name}.N, or one of {}",
                several.len(),
                pids.join(", ")
            ))
        }
    }
}

pub fn worker_named<'a>(name: &str, children: &'a Children) -> Result<&'a Worker, String> {
    find_worker(name, true, children)
}

fn find_worker<'a>(name: &str, with_retired: bool, children: &'a Children) -> Result<&'a Worker, String> {
    let (kind, number) = name.split_once(':').unwrap_or(("", name));
    let number = number.parse::<u32>().ok().filter(|_| matches!(kind, "" | "id" | "pid"));
    let number = number.ok_or_else(|| format!("`{name}` is neither a worker's id nor its pid"))?;
    let mut workers = children.iter().filter_map(Child::as_worker);
    let by_pid = workers.find(|worker| kind != "id" && worker.pid().is_some_and(|pid| pid as u32 == number));
    let by_id = if kind == "pid" { Vec::new() } else { holders_of(number, with_retired, children) };
    match (&by_id[..], by_pid) {
        ([], None) => Err(format!("there is no worker {name}; `refork status` lists them")),
        (&[one], None) | (&[], Some(one)) => Ok(one),
        (&[one], Some(same)) if one.id == same.id => Ok(one),
        (_, Some(_)) => {
            Err(format!("{number} is one worker's id and another's pid: say id:{number} or pid:{number}"))
        }
        (several, None) => {
            let mut choices = Vec::new();
            for worker in several {
                let state = if worker.is_active() { "serving" } else { "retired" };
                choices.push(format!("pid:{} ({state})", worker.pid().unwrap_or_default()));
            }
            Err(format!("{} workers have the id {number}: say {}", several.len(), choices.join(" or ")))
        }
    }
}

/// The workers that an id may mean. A replacement takes the id while its predecessor is still at work.
fn holders_of(id: u32, with_retired: bool, children: &Children) -> Vec<&Worker> {
    let (mut awaited, mut serving, mut retired) = (Vec::new(), Vec::new(), Vec::new());
    for worker in children.iter().filter_map(Child::as_worker).filter(|worker| worker.slot == id) {
        match worker.life() {
            Life::Starting { .. } | Life::Killed { .. } => {}
            Life::Active => serving.push(worker),
            _ if worker.reason() == Some(Reason::Killed) && !worker.lingers() => awaited.push(worker),
            Life::Exiting { finishing: None, .. } => {}
            Life::Draining { .. } | Life::Exiting { .. } => retired.push(worker),
        }
    }
    // A `kill` that is still waiting has said which one the operator is after.
    if !awaited.is_empty() {
        return awaited;
    }
    if with_retired || serving.is_empty() {
        serving.append(&mut retired);
    }
    serving
}

fn outcome(until: &Until, pools: &Pools, cx: &Context) -> Option<Result<String, String>> {
    match until {
        Until::Stopped => (cx.lifecycle.phase() == Phase::Stopped).then(|| Ok("stopped".into())),
        Until::Gone(id, name) => match cx.children.worker(*id) {
            None => cx.children.get(*id).is_none().then(|| Ok(format!("{name} has exited"))),
            Some(worker) if worker.lingers() => {
                let work = if worker.finishing().is_some() { "background work" } else { "streams" };
                let command = format!("refork kill pid:{} --now", worker.pid().unwrap_or_default());
                Some(Ok(format!("{name} is retired, and stays to finish its {work}; `{command}` ends it")))
            }
            Some(_) => None,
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

//! Traffic, made from a seed. All of it is drawn beforehand, so that each scheduler meets the same requests.

use std::time::Duration;

use fastrand::Rng;

use super::machine::CPUS;
use crate::routes::Route;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub workers: usize,
    pub capacity: usize,
    pub event_loop: bool,
}

impl Shape {
    pub const fn single(workers: usize) -> Self {
        Self { workers, capacity: 1, event_loop: false }
    }
}

#[derive(Clone)]
pub enum Phase {
    Compute(Duration),
    Wait(Duration),
    /// To the server itself. `None` once it has been sent.
    Call(Option<Box<Call>>),
}

#[derive(Clone)]
pub struct Call {
    pub label: &'static str,
    pub route: Route,
    pub phases: Vec<Phase>,
    pub patience: Option<Duration>,
    /// Its client sends it again as soon as it has the answer.
    pub comes_back: bool,
}

pub struct Workload {
    pub shape: Shape,
    /// Each with when it is due.
    pub calls: Vec<(Duration, Call)>,
}

/// Requests that are alike. Times are means, in milliseconds.
#[derive(Clone, Copy)]
pub struct Kind {
    pub label: &'static str,
    /// Of the requests, against the other kinds of its mix.
    pub weight: f64,
    pub cpu: f64,
    pub wait: f64,
    /// 0 if all take the same time, and 1 if their times are exponential.
    pub spread: f64,
    /// Too few requests go to each of many routes for a p99, so those are judged together.
    pub routes: usize,
    /// How many come at once.
    pub burst: usize,
    pub calls: Option<&'static Kind>,
}

pub const fn kind(label: &'static str, weight: f64, cpu: f64, wait: f64) -> Kind {
    Kind { label, weight, cpu, wait, spread: 0.5, routes: 1, burst: 1, calls: None }
}

impl Kind {
    /// Milliseconds of a CPU and of a worker's place that one request takes, with the one that it makes.
    fn needs(&self) -> (f64, f64) {
        let (cpu, place) = self.calls.map_or((0.0, 0.0), Kind::needs);
        (self.cpu + cpu, self.cpu + self.wait + 2.0 * place)
    }
}

pub struct Generator {
    random: Rng,
    routes: std::collections::BTreeMap<String, Route>,
    pub calls: Vec<(Duration, Call)>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), routes: Default::default(), calls: Vec::new() }
    }

    fn exponential(&mut self) -> f64 {
        -(1.0 - self.random.f64()).ln()
    }

    pub fn call(&mut self, kind: &Kind) -> Call {
        let size = 1.0 - kind.spread + kind.spread * self.exponential().min(5.0);
        let time = |millis: f64| Duration::from_secs_f64(millis * size / 1000.0);
        let mut phases = vec![Phase::Compute(time(kind.cpu))];
        if let Some(inner) = kind.calls {
            phases.push(Phase::Call(Some(Box::new(self.call(inner)))));
        }
        phases.insert(self.random.usize(..2), Phase::Wait(time(kind.wait)));
        let name = format!("GET /{}/{}", kind.label, self.random.usize(..kind.routes));
        let route = self.routes.entry(name.clone()).or_insert_with(|| Route::new(name)).clone();
        Call { label: kind.label, route, phases, patience: None, comes_back: false }
    }

    /// At random, and `rate` a second on average.
    pub fn add(&mut self, kind: &Kind, rate: f64, seconds: std::ops::Range<f64>) {
        let mut due = seconds.start;
        loop {
            // Bursts keep their distance, or two together would be an overload.
            let gap = if kind.burst > 1 { 0.75 + self.random.f64() / 2.0 } else { self.exponential() };
            due += gap * kind.burst as f64 / rate;
            if due >= seconds.end {
                return;
            }
            for _ in 0..kind.burst {
                let call = self.call(kind);
                self.calls.push((Duration::from_secs_f64(due), call));
            }
        }
    }

    /// About `count` requests, which use the share `load` of the CPUs or of the workers, whichever is scarcer.
    pub fn mix(seed: u64, shape: Shape, kinds: &[Kind], load: f64, count: f64) -> Workload {
        let (mut weight, mut cpu, mut places) = (0.0, 0.0, 0.0);
        for kind in kinds {
            weight += kind.weight;
            cpu += kind.weight * kind.needs().0;
            places += kind.weight * kind.needs().1;
        }
        let millis =
            (cpu / CPUS.min(shape.workers) as f64).max(places / (shape.workers * shape.capacity) as f64);
        let rate = load * 1000.0 / millis;
        let mut generator = Self::new(seed);
        for kind in kinds {
            generator.add(kind, rate * kind.weight, 0.0..count / (rate * weight));
        }
        Workload { shape, calls: generator.calls }
    }
}

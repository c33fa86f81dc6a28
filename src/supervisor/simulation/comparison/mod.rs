//! Runs each workload under `auto` and under `fifo`, and compares them route by route.

mod machine;
mod workloads;

use std::time::Duration;

use self::machine::{Machine, Results};
use self::workloads::{Call, Generator, Kind, Shape, Workload, kind};
use super::for_seeds;
use crate::config::Scheduling;

const SHAPES: [Shape; 5] = [
    Shape::single(2),
    Shape::single(8),
    Shape::single(24),
    Shape { workers: 3, capacity: 4, event_loop: false },
    Shape { workers: 2, capacity: 32, event_loop: true },
];
const REQUESTS: f64 = 1200.0;

const HEALTH: Kind = kind("health", 1.0, 0.3, 0.0);
const INVOICE: Kind = kind("invoice", 0.0, 2.0, 400.0);
const QUICK: Kind = Kind { spread: 0.0, ..kind("quick", 1.0, 1.0, 5.0) };
const REPORT: Kind = Kind { spread: 0.0, ..kind("report", 1.0, 1.0, 2000.0) };

fn p99(results: &Results, label: &str) -> Duration {
    let mut latencies = results.latencies[label].clone();
    latencies.sort_unstable();
    latencies[(latencies.len() * 99).div_ceil(100) - 1]
}

/// Under `auto`, and under `fifo`. Each gets its own routes, since those remember what is learned of them.
fn both(workload: impl Fn() -> Workload) -> [Results; 2] {
    [Scheduling::Auto, Scheduling::Fifo].map(|scheduling| Machine::run(workload(), scheduling))
}

/// With each kind of worker, at a load from 30% to 89%.
fn assert_harmless(kinds: &[Kind]) {
    for_seeds(2, |seed| {
        let mut harms = Vec::new();
        let mut compared = 0;
        let mut random = fastrand::Rng::with_seed(seed ^ kinds[0].wait as u64 ^ kinds[0].cpu as u64);
        for shape in SHAPES {
            let (seed, load) = (random.u64(..), [0.3, 0.5, 0.7, 0.8, 0.89][random.usize(..5)]);
            let [auto, fifo] = both(|| Generator::mix(seed, shape, kinds, load, REQUESTS));
            assert_eq!(fifo.held, Duration::ZERO, "fifo has held a request back");
            // Calls to itself can take every worker under any scheduler, which is then past all load.
            if fifo.lost > 0 {
                continue;
            }
            compared += 1;
            if auto.lost > 0 {
                harms.push(format!("{shape:?} at {load}: {} requests are lost", auto.lost));
            }
            for label in fifo.latencies.keys() {
                let (ours, plain) = (p99(&auto, label), p99(&fifo, label));
                if ours > plain.mul_f64(1.25) + Duration::from_millis(20) {
                    harms.push(format!("{shape:?} at {load}: {label} takes {ours:.2?}, against {plain:.2?}"));
                }
            }
        }
        assert!(compared >= 2, "fifo itself loses requests");
        assert!(harms.is_empty(), "{harms:#?}");
    });
}

#[test]
fn one_route_is_not_harmed() {
    assert_harmless(&[kind("graphql", 1.0, 3.0, 350.0)]);
    assert_harmless(&[Kind { spread: 1.0, ..kind("render", 1.0, 30.0, 5.0) }]);
}

#[test]
fn a_slow_route_beside_others_is_not_harmed() {
    assert_harmless(&[kind("export", 3.0, 2.0, 1000.0), HEALTH]);
    assert_harmless(&[kind("search", 1.0, 10.0, 600.0), kind("page", 4.0, 4.0, 100.0)]);
}

#[test]
fn short_and_long_computations_do_not_harm_each_other() {
    assert_harmless(&[kind("list", 1.0, 120.0, 10.0), kind("item", 3.0, 8.0, 2.0), HEALTH]);
    assert_harmless(&[kind("chart", 1.0, 400.0, 0.0), kind("page", 5.0, 30.0, 20.0)]);
}

#[test]
fn thousands_of_routes_are_not_harmed() {
    let many = |kind| Kind { routes: 2000, ..kind };
    assert_harmless(&[many(kind("wiki", 4.0, 15.0, 10.0)), many(kind("feed", 1.0, 60.0, 300.0)), HEALTH]);
}

#[test]
fn long_polls_are_not_harmed() {
    assert_harmless(&[kind("poll", 1.0, 1.0, 4000.0), kind("page", 5.0, 10.0, 30.0)]);
}

#[test]
fn calls_to_the_server_itself_are_not_harmed() {
    assert_harmless(&[
        Kind { calls: Some(&INVOICE), ..kind("pdf", 1.0, 5.0, 0.0) },
        kind("page", 8.0, 3.0, 200.0),
    ]);
}

#[test]
fn bursts_are_not_harmed() {
    assert_harmless(&[Kind { burst: 40, ..kind("hook", 1.0, 2.0, 500.0) }, HEALTH]);
    assert_harmless(&[Kind { burst: 12, ..kind("tile", 2.0, 20.0, 0.0) }, kind("page", 1.0, 40.0, 20.0)]);
}

#[test]
fn turns_at_the_cpus_shorten_the_wait_in_a_burst() {
    let kinds = [Kind { burst: 8, spread: 0.1, ..kind("page", 1.0, 40.0, 0.0) }];
    let [auto, fifo] = both(|| Generator::mix(1, Shape::single(8), &kinds, 0.5, 200.0));
    let [auto, fifo] = [auto, fifo].map(|results| results.latencies["page"].iter().sum::<Duration>());
    assert!(auto < fifo.mul_f64(0.75), "{auto:?} against {fifo:?}");
}

#[test]
fn workers_beyond_the_cpus_do_not_lengthen_the_tail() {
    let page = |weight, cpu| Kind { spread: 0.2, ..kind("page", weight, cpu, 0.0) };
    let kinds = [
        page(9.0, 22.0),
        Kind { label: "wiki", ..page(4.0, 15.0) },
        Kind { label: "home", ..page(1.0, 7.0) },
    ];
    let mut ratios = Vec::new();
    for load in [0.7, 0.8, 0.89] {
        let [few, many, threads] = [SHAPES[0], SHAPES[1], Shape { workers: 2, ..SHAPES[3] }].map(|shape| {
            p99(&Machine::run(Generator::mix(1, shape, &kinds, load, 10_000.0), Scheduling::Auto), "page")
        });
        ratios.extend([many, threads].map(|it| it.div_duration_f64(few)));
    }
    assert!(ratios.iter().all(|&ratio| ratio <= 1.1), "{ratios:.2?}");
}

#[test]
fn at_full_load_turns_keep_most_workers_asleep_and_cost_no_throughput() {
    let [auto, fifo] = both(|| {
        let mut generator = Generator::new(1);
        for _ in 0..16 {
            let call = Call {
                comes_back: true,
                ..generator.call(&Kind { spread: 0.0, ..kind("page", 1.0, 40.0, 0.0) })
            };
            generator.calls.push((Duration::ZERO, call));
        }
        generator.add(&HEALTH, 2.0, 0.0..10.0);
        Workload { shape: Shape::single(8), calls: generator.calls }
    });
    assert!(auto.runnable < fifo.runnable / 2, "{:?} against {:?}", auto.runnable, fifo.runnable);
    assert!(auto.latencies["page"].len() * 100 >= fifo.latencies["page"].len() * 97);
}

/// 100 quick requests a second, of which those from `from` seconds on are judged.
fn beside(seed: u64, from: f64, flood: impl Fn(&mut Generator)) -> [Duration; 2] {
    let results = both(|| {
        let mut generator = Generator::new(seed);
        generator.add(&Kind { label: "early", ..QUICK }, 10.0, 0.0..from);
        generator.add(&QUICK, 100.0, from..from + 7.0);
        flood(&mut generator);
        Workload { shape: Shape::single(8), calls: generator.calls }
    });
    results.map(|results| p99(&results, "quick"))
}

fn assert_spared([auto, fifo]: [Duration; 2]) {
    assert!(auto < Duration::from_millis(100) && fifo > Duration::from_secs(1), "{auto:?} against {fifo:?}");
}

#[test]
fn a_flood_of_a_new_route_delays_no_other() {
    for_seeds(3, |seed| assert_spared(beside(seed, 1.0, |it| it.add(&REPORT, 8.0, 1.0..8.0))));
}

#[test]
fn a_flood_of_a_known_route_soon_delays_no_other() {
    for_seeds(2, |seed| {
        assert_spared(beside(seed, 25.0, |generator| {
            generator.add(&REPORT, 1.0, 0.0..10.0);
            generator.add(&REPORT, 8.0, 10.0..32.0);
        }));
    });
}

#[test]
fn a_flood_from_clients_that_wait_for_their_answers_soon_delays_no_other() {
    for clients in [16, 64] {
        assert_spared(beside(1, 13.0, |generator| {
            generator.add(&REPORT, 2.0, 0.0..1.0);
            for _ in 0..clients {
                let call = Call { comes_back: true, ..generator.call(&REPORT) };
                generator.calls.push((Duration::from_secs(2), call));
            }
        }));
    }
}

#[test]
fn one_route_has_every_worker_even_in_a_flood() {
    let kinds = [Kind { spread: 1.0, ..kind("graphql", 1.0, 0.0, 350.0) }];
    let [auto, _] = both(|| Generator::mix(1, Shape::single(8), &kinds, 1.5, 600.0));
    assert!(auto.held < Duration::from_millis(100), "{:?}", auto.held);
}

#[test]
fn in_overload_most_of_the_work_is_still_wanted() {
    for page in [kind("page", 1.0, 20.0, 0.0), kind("page", 1.0, 1.0, 80.0)] {
        let [auto, fifo] = both(|| {
            let mut workload = Generator::mix(1, Shape::single(8), &[page], 2.0, 2400.0);
            for (_, call) in &mut workload.calls {
                call.patience = Some(Duration::from_secs(1));
            }
            workload
        });
        let [auto, fifo] = [auto, fifo].map(|results| results.latencies["page"].len());
        assert!(auto > 1000 && auto > 2 * fifo, "{auto} against {fifo}");
    }
}

use super::Standing::*;
use super::*;
use crate::config::Workers;
use crate::tools::tune::figures::{Latency, PERCENTILES};
use crate::tools::tune::plan::{self, Choices};
use crate::tools::tune::setup::{Model, Setup};

/// `figures` are requests a second, the tail in milliseconds, and memory.
fn trial(workers: usize, model: Model, schedule: &str, figures: (f64, f64, u64)) -> Trial {
    let (throughput, milliseconds, pss_bytes) = figures;
    let figures = Figures {
        throughput,
        throughput_requests: 3_000,
        requests: 10_000,
        steady_requests: 5_000,
        latencies: PERCENTILES.map(|percentile| Latency { percentile, milliseconds }).into(),
        pss_bytes,
        peak_pss_bytes: pss_bytes,
        ..Figures::default()
    };
    Trial {
        setup: Setup {
            workers: Workers::exactly(workers),
            model,
            schedule: schedule.into(),
            scheduling: None,
        },
        figures,
        samples: Vec::new(),
    }
}

fn present() -> Trial {
    trial(2, Model::Single, "auto", (100.0, 50.0, 400))
}

fn quiet() -> Yardstick {
    Yardstick::from_two_runs(&present().figures, &present().figures)
}

fn rank(yardstick: Yardstick, others: &[Trial]) -> Vec<Standing> {
    let present = present();
    yardstick.standings(&[&present].into_iter().chain(others).collect::<Vec<_>>())
}

#[test]
fn the_present_setup_wins_a_tie() {
    let slightly_better = trial(1, Model::Single, "off", (108.0, 42.0, 390));
    assert_eq!(rank(quiet(), &[slightly_better]), [Recommended, Tied]);
}

#[test]
fn speed_comes_before_the_tail_and_the_tail_before_memory() {
    let others = [
        trial(8, Model::Single, "auto", (300.0, 50.0, 900)),
        trial(2, Model::Threads(4), "auto", (300.0, 90.0, 450)),
        trial(6, Model::Single, "auto", (290.0, 55.0, 700)),
    ];
    assert_eq!(rank(quiet(), &others), [Slower, Larger, WorseTail, Recommended]);
}

#[test]
fn a_schedule_is_judged_against_others_on_the_same_workers() {
    let unshared = trial(2, Model::Single, "off", (100.0, 50.0, 700));
    let threaded = trial(2, Model::Threads(4), "auto", (300.0, 50.0, 400));
    assert_eq!(rank(quiet(), &[unshared, threaded]), [Slower, Larger, Recommended]);
}

#[test]
fn the_simpler_model_wins_among_equals() {
    let others =
        [Model::Fibers(16), Model::Threads(4)].map(|model| trial(2, model, "auto", (300.0, 50.0, 400)));
    assert_eq!(rank(quiet(), &others), [Slower, Tied, Recommended]);
}

#[test]
fn noise_widens_what_counts_as_a_tie() {
    let faster = [trial(4, Model::Single, "auto", (130.0, 50.0, 400))];
    let repeat = Figures { throughput: 120.0, ..present().figures };
    assert_eq!(rank(quiet(), &faster), [Slower, Recommended]);
    assert_eq!(rank(Yardstick::from_two_runs(&present().figures, &repeat), &faster), [Recommended, Tied]);
}

#[test]
fn no_setup_wins_by_less_than_two_runs_of_one_differ() {
    let faster = [trial(4, Model::Single, "auto", (490.0, 50.0, 400))];
    let disturbed = Figures { throughput: 20.0, ..present().figures };
    assert_eq!(rank(Yardstick::from_two_runs(&disturbed, &present().figures), &faster), [Recommended, Tied]);
}

#[test]
fn few_requests_widen_what_counts_as_a_tie() {
    let faster = [trial(4, Model::Single, "auto", (130.0, 50.0, 400))];
    let few = Figures { throughput_requests: 10, ..present().figures };
    assert_eq!(rank(Yardstick::from_two_runs(&few, &few), &faster), [Recommended, Tied]);
}

#[test]
fn a_millisecond_of_tail_decides_nothing() {
    let [one, other] = [1.5, 0.5].map(|tail| trial(2, Model::Single, "auto", (1.0, tail, 1)).figures);
    assert!(!quiet().has_worse_tail(&one, &other));
}

#[test]
fn few_requests_lower_the_percentile_that_is_compared() {
    for (steady_requests, percentile) in [(1000, 99.0), (999, 95.0), (100, 90.0), (3, 75.0)] {
        let figures = Figures { steady_requests, ..present().figures };
        assert_eq!(Yardstick::from_two_runs(&figures, &figures).tail_percentile, percentile);
    }
}

#[test]
fn one_new_failure_rules_out_the_fastest_setup() {
    let mut threaded = trial(2, Model::Threads(4), "auto", (900.0, 5.0, 100));
    threaded.figures.failures = 1;
    assert_eq!(rank(quiet(), &[threaded]), [Recommended, Failures]);
}

#[test]
fn a_url_that_always_fails_rules_out_nothing() {
    let one = Figures { requests: 5_050, failures: 51, ..Figures::default() };
    let other = Figures { requests: 899, failures: 8, ..Figures::default() };
    assert!(!fails_more(&one, &other) && !fails_more(&other, &one));
}

#[test]
fn the_plan_varies_one_thing_at_a_time_and_repeats_nothing() {
    let choices = Choices {
        schedules: vec!["auto".into(), "off".into(), "off".into()],
        workers: [2, 4].map(Workers::exactly).into(),
        scheduling: None,
        cpus: 2,
        models: vec![Model::Threads(4)],
    };
    let planned = plan::alternatives(&present().setup, &choices);
    let names: Vec<_> = planned.iter().map(|setup| format!("{} {}", setup.shape(), setup.schedule)).collect();
    assert_eq!(names, ["2 single off", "4 single auto", "2 × 4 threads auto"]);
}

#[test]
fn the_best_schedule_is_tried_with_the_best_workers() {
    let smaller = trial(2, Model::Single, "[9]", (100.0, 50.0, 300));
    let faster = trial(2, Model::Threads(4), "auto", (300.0, 50.0, 400));
    let both = Setup { schedule: "[9]".into(), ..faster.setup.clone() };
    assert_eq!(plan::combination(&[present(), smaller.clone()], &quiet()), None);
    assert_eq!(plan::combination(&[present(), smaller, faster], &quiet()), Some(both));
}

#[test]
fn workers_that_would_exhaust_memory_are_not_tried() {
    let eight = Setup { workers: Workers::exactly(8), ..present().setup };
    assert!(plan::fits(&eight, &present(), 2000));
    assert!(!plan::fits(&eight, &present(), 1900));
}

proptest::proptest! {
    #[test]
    fn exactly_one_setup_is_recommended(
        others in proptest::collection::vec((0.0..300.0, 0.0..200.0, 0..900u64, 0..20usize), 0..8)
    ) {
        let others: Vec<_> = others.into_iter().map(|(throughput, tail, memory, failures)| {
            let mut other = trial(4, Model::Single, "off", (throughput, tail, memory));
            other.figures.failures = failures;
            other
        }).collect();
        let standings = rank(quiet(), &others);
        assert_eq!(standings.iter().filter(|standing| **standing == Recommended).count(), 1);
    }
}

//! Words for the log, of what the scheduler and the app do to requests.

use std::time::{Duration, Instant};

use super::requests::Requests;
use crate::dispatch::{Notice, RequestId};
use crate::http::RequestHead;
use crate::log::{self, Level};

pub fn of_scheduler(notice: Notice, requests: &Requests) -> Option<log::Event> {
    Some(match notice {
        Notice::HeldBack(request) => {
            let route = requests.route_of(request)?;
            let message = format!("{route} is slow, and is held back so that other routes find a worker");
            log::warn("route_held_back", message).data("route", route.to_string())
        }
        Notice::Overload { patience: Some(patience) } => {
            let seconds = patience.as_secs_f64();
            let message = format!(
                "overload: clients give up after {seconds:.1} s in the queue, so the newest requests go first \
                 and the others are shed as their clients leave"
            );
            log::warn("overload", message).data("shedding", true).data("patience_seconds", seconds)
        }
        Notice::Overload { patience: None } => {
            log::info("overload", "the overload is over, and requests go in their order")
                .data("shedding", false)
        }
    })
}

pub fn of_app(level: &str, message: String) -> log::Event {
    let level = match level {
        "debug" => Level::Debug,
        "warn" => Level::Warn,
        "error" => Level::Error,
        _ => Level::Info,
    };
    log::Event::new(level, "app", message)
}

pub fn stuck(worker: &str) -> log::Event {
    let message = format!(
        "{worker} has been stuck outside any request for timeouts.request; what it has not read goes to another worker"
    );
    log::error("worker_stuck", message)
}

pub fn blocked(worker: &str) -> log::Event {
    let message = format!("a request blocks the event loop of {worker}, which gets no new ones meanwhile");
    log::warn("blocked_loop", message)
}

/// `about` adds which process and request it is.
pub fn slow(
    request: RequestId,
    worker: &str,
    running: Duration,
    requests: &Requests,
    now: Instant,
    about: impl FnOnce(log::Event) -> log::Event,
) -> Option<log::Event> {
    let record = requests.get(request)?.record();
    let (method, path) = requests.line(request).unwrap_or_default();
    let message = format!("{method} {path} has run for {:.1} s in {worker}", running.as_secs_f64());
    let event = about(log::warn("slow_request", message))
        .data("route", record.route().map(ToString::to_string))
        .data("run_seconds", seconds(running));
    Some(event.field("queue_seconds", seconds(record.waited(now))))
}

/// To the microsecond.
pub fn seconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e6
}

/// The first that the app will not get for an underscore in its name.
pub fn dropped_header(head: &RequestHead, is_asgi: bool) -> Option<&[u8]> {
    head.underscored_fields().map(|(name, _)| name).find(|name| !is_asgi || head.passes_for_another(name))
}

pub fn dropped_header_event(name: &[u8]) -> log::Event {
    let name = name[..name.len().min(100)].escape_ascii().to_string();
    let message = format!(
        "dropped the header {name}, since the app could take its underscore for a dash; \
         if the app needs it, list it in http.underscore_headers"
    );
    log::warn("underscore_header", message).data("header", name)
}

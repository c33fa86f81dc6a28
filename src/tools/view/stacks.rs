//! A worker's stacks, which `backtrace` prints and `top` draws.

use super::report::{Line, Tone, line};
use super::units::{counted, time};
use crate::status::Stacks;

const NO_STACK: &str =
    "no stack: the request has just ended, or is in native code that does not let the interpreter run";

pub fn lines(Stacks { worker, pid, generation, requests }: &Stacks) -> Vec<Line> {
    let running =
        if requests.is_empty() { "no request".into() } else { counted(requests.len() as u64, "request") };
    let mut lines = vec![line(
        Tone::Plain,
        format!("worker {worker} (pid {pid}, generation {generation}) runs {running}"),
    )];
    for request in requests {
        let (age, id) = (time(request.age_seconds), &request.request_id);
        lines.push(line(Tone::Plain, ""));
        lines.push(line(
            Tone::Heading,
            format!("{} {}, for {age}, request id {id}", request.method, request.path),
        ));
        let frames = request.backtrace.as_deref().unwrap_or(NO_STACK).lines();
        lines.extend(frames.map(|frame| line(Tone::Plain, format!("    {}", frame.replace('\t', "  ")))));
    }
    lines
}

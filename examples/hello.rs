//! A whole server: `cargo run --example hello -- serve`, then `curl http://127.0.0.1:8080/`.

use std::process::ExitCode;

use refork::{Context, Request, Response};

fn main() -> ExitCode {
    refork::run(|| {
        // Each worker has its own copy, and a promoted worker hands its copy to the next generation.
        let mut served = 0u64;

        Ok(move |request: Request| {
            served += 1;
            let generation = Context::of(&request).worker().generation();
            let text = format!("Hello from generation {generation}. My line has served {served}.\n");
            Ok(Response::builder().header("content-type", "text/plain").body(text.into())?)
        })
    })
}

//! The conformance app in Rust. See README.md.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::str::FromStr;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use refork::{App, Body, Context, Error, Request, Response, Result, Worker};
use serde_json::json;

const POLL: Duration = Duration::from_millis(10);

fn main() -> ExitCode {
    refork::run(|| {
        hook("boot", &Worker::default())?;
        Ok(Conformance { release: fs::read_to_string("RELEASE").unwrap_or_default(), ..Default::default() })
    })
}

#[derive(Default)]
struct Conformance {
    release: String,
    served: u64,
    child: Option<u32>,
    memory: Vec<Vec<u8>>,
    connections: Vec<TcpStream>,
    files: Option<(File, File)>,
    directory: Option<File>,
    datagrams: Option<UdpSocket>,
}

macro_rules! hooks {
    ($($name:ident),*) => {$(
        fn $name(&mut self, worker: &Worker) -> Result {
            hook(stringify!($name), worker)
        }
    )*};
}

impl App for Conformance {
    fn call(&mut self, mut request: Request) -> Result<Response> {
        let context = Context::of(&request);
        let (worker, tag) = (context.worker().clone(), parameter::<String>(&context, "tag"));
        if let Ok(tag) = &tag {
            note("ran", &worker, tag);
        }
        self.served += 1;
        let response = Response::builder().header("content-type", "text/plain");
        let (response, body): (_, Body) = match context.uri().path() {
            path if path.starts_with("/request") => (response, describe(&request, &context).into()),
            "/echo" => {
                let mut bytes = Vec::new();
                request.body_mut().read_to_end(&mut bytes)?;
                (response, bytes.into())
            }
            "/status" => (response.status(parameter::<u16>(&context, "code")?), "body".into()),
            "/cookies" => (response.header("set-cookie", "a=1").header("set-cookie", "b=2"), "".into()),
            "/chunked" => (response.header("transfer-encoding", "chunked"), "body".into()),
            "/bad-header" => (response.header("x-bad", "a\rx-forged: 1"), "".into()),
            "/bytes" => {
                let size = parameter(&context, "size")?;
                (response, b"0123456789".repeat(size / 10 + 1)[..size].to_vec().into())
            }
            "/file" => (response, Body::file(File::open(state("download"))?)?),
            "/ticks" => (response, ticks(Watched { worker, tag: tag? })),
            "/flood" => (response, flood(Watched { worker, tag: tag? }, parameter(&context, "chunks")?)),
            "/raise" => panic!("planted failure"),
            "/raise-midway" => (response, Body::stream([Ok("first"), Err("planted failure")])),
            path => {
                self.act(path, &context, &worker)?;
                (response, self.facts(&worker).into())
            }
        };
        Ok(response.body(body)?)
    }

    fn after_request_complete(&mut self, worker: &Worker, context: &Context) -> Result {
        let Ok(tag) = parameter::<String>(context, "tag") else { return Ok(()) };
        note("after_request_complete", worker, &tag);
        obey_fault("after_request_complete", worker)
    }

    fn wants_service_worker(&self) -> bool {
        std::env::var_os("SERVICE").is_some()
    }

    hooks!(before_fork, after_mold_fork, after_worker_fork, after_worker_ready, before_worker_exit);
    hooks!(before_service_worker_ready, before_service_worker_exit);
}

impl Conformance {
    fn act(&mut self, path: &str, context: &Context, worker: &Worker) -> Result {
        let seconds = |name| parameter(context, name).map(Duration::from_secs_f64);
        match path {
            "/wait" => {
                if let Ok(extra) = seconds("extend") {
                    context.extend_deadline(extra);
                }
                wait_for_gate(&parameter::<String>(context, "tag")?);
            }
            "/sleep" => thread::sleep(seconds("seconds")?),
            "/spin" => {
                let used = || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from);
                let end = used()? + seconds("seconds")?;
                while used()? < end {}
            }
            "/grow" => self.memory.push(vec![1; parameter::<usize>(context, "mib")? << 20]),
            "/connect" => {
                self.connections.push(TcpStream::connect(("127.0.0.1", parameter(context, "port")?))?)
            }
            "/open" => {
                self.files
                    .insert((File::open(state("letters"))?, tempfile::tempfile()?))
                    .1
                    .write_all(b"a")?;
            }
            "/step" => {
                let (letters, scratch) = self.files.as_mut().ok_or("no file is open")?;
                let mut text = [0; 99];
                letters.read_exact(&mut text[..1])?;
                scratch.write_all(&text[..1])?;
                let length = scratch.read_at(&mut text, 0)?;
                note("stepped", worker, str::from_utf8(&text[..length])?);
            }
            "/directory" => match &self.directory {
                Some(directory) => std::mem::forget(nix::fcntl::Flock::lock(
                    directory.try_clone()?,
                    nix::fcntl::FlockArg::LockExclusive,
                )),
                None => self.directory = Some(File::open(state("."))?),
            },
            "/listen" => self.datagrams = Some(UdpSocket::bind(("127.0.0.1", parameter(context, "port")?))?),
            "/report" => {
                if self.datagrams.is_none() {
                    let socket = self.datagrams.insert(UdpSocket::bind("127.0.0.1:0")?);
                    socket.connect(("127.0.0.1", parameter(context, "port")?))?;
                }
                self.datagrams.iter().try_for_each(|socket| socket.send(b".").map(drop))?;
            }
            "/thread" => {
                let (tag, worker) = (parameter::<String>(context, "tag")?, worker.clone());
                thread::spawn(move || {
                    wait_for_gate(&tag);
                    note("worked", &worker, &tag);
                });
            }
            "/mark" => refork::never_promote("planted mark"),
            "/guard" => {
                let (tag, (held, is_held)) = (parameter::<String>(context, "tag")?, mpsc::channel());
                thread::Builder::new().name("guardian".into()).spawn(move || {
                    let _guard = refork::no_fork();
                    held.send(()).unwrap();
                    wait_for_gate(&tag);
                })?;
                is_held.recv()?;
            }
            "/subprocess" => self.child = Some(Command::new("sleep").arg("600").spawn()?.id()),
            "/orphan" => {
                let shell = Command::new("sh").args(["-c", "sleep 600 >&- 2>&- & printf $!"]).output()?;
                self.child = Some(String::from_utf8(shell.stdout)?.parse()?);
            }
            _ => {}
        }
        Ok(())
    }

    fn facts(&self, worker: &Worker) -> String {
        // Forks keep their addresses, so where a local variable lies shows how deep the stack is.
        let local = 0u8;
        json!({
            "pid": std::process::id(),
            "id": worker.id(),
            "generation": worker.generation(),
            "release": self.release,
            "served": self.served,
            "depth": std::ptr::from_ref(std::hint::black_box(&local)).addr(),
            "random": fastrand::u64(..),
            "protocol": std::env::var("REFORK_PROTOCOL").ok(),
            "child": self.child,
        })
        .to_string()
    }
}

fn describe(request: &Request, context: &Context) -> String {
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let header = |name| request.headers().get(name).map(|value| hex(value.as_bytes()));
    json!({
        "method": request.method().as_str(),
        "path": hex(request.uri().path().as_bytes()),
        "query": hex(request.uri().query().unwrap_or("").as_bytes()),
        "version": format!("{:?}", request.version()),
        "x-test": header("x-test"),
        "cookie": header("cookie"),
        "content-type": header("content-type"),
        "content-length": header("content-length"),
        "transfer-encoding": header("transfer-encoding"),
        "remote_addr": context.remote_addr(),
        "scheme": if context.is_https() { "https" } else { "http" },
        "queue_seconds": context.queue_time().as_secs_f64(),
    })
    .to_string()
}

/// Notes when the stream that owns it is closed.
struct Watched {
    worker: Worker,
    tag: String,
}

impl Watched {
    fn note(&self, event: &str) {
        note(event, &self.worker, &self.tag);
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.note("closed");
    }
}

fn ticks(watched: Watched) -> Body {
    let dots = std::iter::from_fn(move || {
        let watched = &watched;
        thread::sleep(POLL);
        (!state(&format!("gate.{}", watched.tag)).exists()).then_some(".")
    });
    Body::stream(dots.chain(["end"]).map(Ok::<_, Error>))
}

fn flood(watched: Watched, chunks: usize) -> Body {
    Body::stream((0..chunks).map(move |number| {
        watched.note("chunk");
        Ok::<_, Error>(vec![number as u8; 64 * 1024])
    }))
}

fn parameter<T: FromStr>(context: &Context, name: &str) -> Result<T> {
    let mut pairs = context.uri().query().unwrap_or("").split('&');
    let value = pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    Ok(value.and_then(|value| value.parse().ok()).ok_or(format!("no valid `{name}`"))?)
}

fn state(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("STATE").unwrap_or_default()).join(name)
}

fn wait_for_gate(name: &str) {
    while !state(&format!("gate.{name}")).exists() {
        thread::sleep(POLL);
    }
}

fn note(event: &str, worker: &Worker, detail: &str) {
    let id = worker.id().map_or("-".into(), |id| id.to_string());
    let line = format!("{event} {} {id} {} {detail}\n", std::process::id(), worker.generation());
    let mut journal = OpenOptions::new().append(true).create(true).open(state("journal")).unwrap();
    journal.write_all(line.as_bytes()).unwrap();
}

fn hook(name: &str, worker: &Worker) -> Result {
    note(name, worker, "-");
    obey_fault(name, worker)
}

fn obey_fault(name: &str, worker: &Worker) -> Result {
    let path = state(&format!("fault.{name}"));
    let fault = fs::read_to_string(&path).unwrap_or_default();
    let mut words = fault.split_whitespace();
    match (words.next(), words.next()) {
        (_, Some("worker")) if worker.id().is_none() => {}
        (_, Some(only)) if only != "worker" && only != worker.generation().to_string() => {}
        (Some("raise"), _) => return Err(format!("planted failure in {name}").into()),
        (Some("exit"), _) => std::process::exit(3),
        (Some("wait"), _) => {
            while path.exists() {
                thread::sleep(POLL);
            }
        }
        _ => {}
    }
    Ok(())
}

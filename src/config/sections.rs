//! The sections of the config file, with their defaults.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::{GIB, KIB, MIB};
use ipnet::{IpNet, Ipv4Net};

use super::{Address, Http2};

/// Declares a section and its defaults in one place.
macro_rules! section {
    ($name:ident { $($(#[$doc:meta])* $field:ident: $type:ty = $default:expr),* $(,)? }) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }
    };
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

section!(Listener { backlog: i32 = 2048, socket_mode: u32 = 0o666 });

section!(Refork {
    after: After = After::Auto,
    max_surge: Surge = Surge::Percent(10),
    probation: Duration = seconds(5),
    min_interval: Duration = seconds(10),
});

section!(Asgi {
    root_path: Option<String> = None,
    lifespan: Lifespan = Lifespan::Carry,
    /// True for `auto`.
    uvloop: bool = true,
    pathsend: bool = false,
});

section!(Gc {
    /// True for `auto`.
    out_of_band: bool = true,
});

section!(Sharing {
    /// This and the rest are true for `auto`.
    fill_holes: bool = true,
    trim: bool = true,
    immortal_objects: bool = true,
    small_pages: bool = true,
    early_jit: bool = true,
    defer_major_gc: bool = true,
});

section!(Timeouts {
    request: Option<Duration> = Some(seconds(20)),
    cleanup: Duration = seconds(2),
    boot: Duration = seconds(300),
    spawn: Duration = seconds(10),
    exit: Duration = seconds(10),
    stopped: Duration = seconds(5),
    blocked: Duration = Duration::from_millis(250),
    drain_delay: Duration = Duration::ZERO,
    shutdown: Duration = seconds(30),
    stream_drain: Duration = seconds(3600),
    stream_idle: Option<Duration> = Some(seconds(3600)),
    idle: Duration = seconds(620),
    header: Duration = seconds(30),
    body: Duration = seconds(60),
    send: Duration = seconds(60),
    ping: Option<Duration> = Some(seconds(20)),
});

section!(Limits {
    worker_memory: Option<u64> = None,
    worker_requests: Option<u64> = None,
    worker_age: Option<Duration> = None,
    mold_memory: MoldMemory = MoldMemory::Auto,
    /// `None` for `auto`: see [`Pool::draining_workers`](super::Pool::draining_workers).
    draining_workers: Option<usize> = None,
    request_line: u64 = 16 * KIB,
    headers: u64 = 96 * KIB,
    header_count: usize = 256,
    body: Option<u64> = Some(4 * GIB),
    websocket_message: u64 = 16 * MIB,
    websocket_total: u64 = 128 * MIB,
    connections: usize = 16384,
    streams: u32 = 128,
    queue_length: usize = 4096,
    queue_age: Option<Duration> = Some(seconds(30)),
    response_buffer: u64 = 64 * MIB,
});

section!(Spool {
    directory: Option<PathBuf> = None,
    threshold: u64 = 64 * KIB,
    total: u64 = 16 * GIB,
});

section!(Proxy { trusted: Trusted = Trusted::default(), protocol: bool = false });

section!(Trusted {
    networks: Vec<IpNet> = vec![
        Ipv4Net::new_assert([127, 0, 0, 0].into(), 8).into(),
        IpAddr::from(std::net::Ipv6Addr::LOCALHOST).into(),
    ],
    /// Whether peers on Unix sockets are trusted.
    unix: bool = true,
    /// Whether every peer is. That says nothing of the addresses in its headers.
    all: bool = false,
});

section!(Http {
    /// In lower case.
    underscore_headers: Vec<String> = Vec::new(),
    early_hints: bool = false,
    request_id: bool = false,
    http2: Http2 = Http2::Tls,
    compress: bool = false,
    sendfile: Vec<PathBuf> = Vec::new(),
});

section!(Metrics {
    listen: Option<Address> = None,
});

section!(Log {
    format: Format = Format::Text,
    level: Level = Level::Info,
    file: Option<PathBuf> = None,
    access: Access = Access::Off,
    access_fields: Vec<AccessField> = Vec::new(),
    slow: Option<Duration> = None,
});

/// When the next generation starts.
#[derive(Clone, Debug, PartialEq)]
pub enum After {
    Auto,
    Off,
    /// Requests by one worker, per generation; never empty. With `repeat`, the last goes on.
    Fixed {
        thresholds: Vec<u64>,
        repeat: bool,
    },
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Scheduling {
    Auto,
    Fifo,
}

/// How the app is called.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Interface {
    Auto,
    Rack,
    Wsgi,
    Asgi,
}

/// What becomes of an ASGI app's lifespan at a promotion.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Lifespan {
    Carry,
    Restart,
    Off,
}

/// How many extra workers a roll may run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surge {
    Workers(usize),
    Percent(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MoldMemory {
    Auto,
    Off,
    Bytes(u64),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Where the access log goes.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    Off,
    Stdout,
    File(PathBuf),
}

/// What a line of the access log can have in text, after the combined format.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum AccessField {
    Route,
    Worker,
    Pid,
    Generation,
    QueueSeconds,
    CpuSeconds,
    RequestId,
}

impl AccessField {
    pub const NAMES: &[(&str, Self)] = &[
        ("route", Self::Route),
        ("worker", Self::Worker),
        ("pid", Self::Pid),
        ("generation", Self::Generation),
        ("queue_seconds", Self::QueueSeconds),
        ("cpu_seconds", Self::CpuSeconds),
        ("request_id", Self::RequestId),
    ];
}

impl Interface {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Rack, Self::Wsgi, Self::Asgi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Rack => "rack",
            Self::Wsgi => "wsgi",
            Self::Asgi => "asgi",
        }
    }
}

impl Lifespan {
    pub const ALL: [Self; 3] = [Self::Carry, Self::Restart, Self::Off];

    pub fn name(self) -> &'static str {
        match self {
            Self::Carry => "carry",
            Self::Restart => "restart",
            Self::Off => "off",
        }
    }
}

impl Surge {
    /// The number for a pool of this size. A share above 0% is at least one worker.
    pub fn of(self, workers: usize) -> usize {
        match self {
            Self::Workers(count) => count,
            Self::Percent(0) => 0,
            Self::Percent(percent) => (workers * percent / 100).max(1),
        }
    }
}

impl Spool {
    /// The directory for large bodies.
    pub fn path(&self) -> PathBuf {
        self.directory.clone().unwrap_or_else(std::env::temp_dir)
    }
}

impl Trusted {
    pub fn contains(&self, address: IpAddr) -> bool {
        // An IPv4 client of a listener on [::] has a mapped address.
        let address = address.to_canonical();
        self.networks.iter().any(|net| net.contains(&address))
    }
}

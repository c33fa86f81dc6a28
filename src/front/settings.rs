//! What the configuration means for each service.

use super::budget::Budget;
use super::service::Service;
use crate::config::{self, Address, Config, Http2, Timeouts};
use crate::http;

const INTERNAL_BODY: u64 = 64 * 1024;
const SHORTEST_SPOOL_FILE: u64 = 256 * 1024;

pub struct Settings {
    app: ServiceSettings,
    /// For control and metrics, which no setting meant for the app may shut out.
    internal: ServiceSettings,
    pub listening: Listening,
    pub http2: Http2,
    /// Of one connection of HTTP/2.
    pub streams: u32,
    pub compresses: bool,
}

pub struct ServiceSettings {
    pub http: http::Settings,
    pub timeouts: Timeouts,
    pub proxy_protocol: bool,
    pub buffering: Buffering,
    pub connections: usize,
    pub early_hints: bool,
    pub websocket_message: u64,
}

pub struct Buffering {
    /// Of one body.
    pub in_memory: usize,
    /// What may wait for the client before the app is held back.
    pub window: u64,
    /// For the large messages of all websockets, on their way to the app.
    pub messages: Budget,
}

pub struct Listening {
    pub backlog: i32,
    pub socket_mode: u32,
    /// Where an IPv6 listener must leave IPv4 to another one.
    pub ipv4_ports: Vec<u16>,
    pub secure_ports: Vec<u16>,
}

impl Settings {
    pub fn new(config: &Config, internal_connections: usize) -> Self {
        Self {
            app: ServiceSettings::for_app(config),
            internal: ServiceSettings::internal(internal_connections),
            listening: Listening::new(config),
            http2: config.http.http2,
            streams: config.limits.streams,
            compresses: config.http.compress,
        }
    }

    pub fn of(&self, service: Service) -> &ServiceSettings {
        match service {
            Service::App => &self.app,
            Service::Control | Service::Metrics => &self.internal,
        }
    }
}

impl ServiceSettings {
    fn for_app(config: &Config) -> Self {
        Self {
            http: http::Settings::new(config),
            timeouts: config.timeouts.clone(),
            proxy_protocol: config.proxy.protocol,
            buffering: Buffering {
                in_memory: config.spool.threshold.try_into().unwrap_or(usize::MAX),
                window: config.limits.response_buffer,
                messages: Budget::new(config.limits.websocket_total),
            },
            connections: config.limits.connections,
            early_hints: config.http.early_hints,
            websocket_message: config.limits.websocket_message,
        }
    }

    fn internal(connections: usize) -> Self {
        let mut http = http::Settings::default();
        http.limits.body = INTERNAL_BODY;
        Self {
            http,
            timeouts: Timeouts::default(),
            proxy_protocol: false,
            buffering: Buffering {
                in_memory: usize::MAX,
                window: config::Limits::default().response_buffer,
                messages: Budget::new(0),
            },
            connections,
            early_hints: false,
            websocket_message: 0,
        }
    }
}

impl Buffering {
    /// Past this, a response goes on in another spool file.
    pub fn file_length(&self) -> u64 {
        (self.window / 4).max(SHORTEST_SPOOL_FILE)
    }
}

impl Listening {
    fn new(config: &Config) -> Self {
        let ipv4_port = |address: &Address| address.ip_socket().filter(|it| it.is_ipv4()).map(|it| it.port());
        Self {
            backlog: config.listener.backlog,
            socket_mode: config.listener.socket_mode,
            ipv4_ports: config.listen.iter().filter_map(ipv4_port).collect(),
            secure_ports: (config.listen.iter())
                .filter_map(
                    |address| if let Address::Tls(address) = address { Some(address.port()) } else { None },
                )
                .collect(),
        }
    }
}

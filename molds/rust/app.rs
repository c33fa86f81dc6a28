//! What an app implements: a handler, and the hooks that it wants.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Context, Request, Response};

// The app has left that hook as it is. Both have run by the time a worker is ready.
pub(super) static LACKS_BEFORE_FORK: AtomicBool = AtomicBool::new(false);
pub(super) static LACKS_AFTER_WORKER_FORK: AtomicBool = AtomicBool::new(false);

/// Any error. One from a handler is logged, and the client gets a plain 500.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What boot functions, handlers and hooks return.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A booted app. Each process has its own copy, and calls it from the main thread only.
///
/// Any `FnMut(Request) -> Result<Response>` is one. Implement the trait to get hooks too:
///
/// ```
/// use refork::{App, Request, Response, Result, Worker};
/// use std::net::TcpStream;
///
/// struct Shop {
///     database: Option<TcpStream>,
/// }
///
/// impl App for Shop {
///     fn call(&mut self, _request: Request) -> Result<Response> {
///         Ok(Response::new("Hello".into()))
///     }
///
///     fn before_fork(&mut self, _worker: &Worker) -> Result {
///         self.database = None;
///         Ok(())
///     }
/// }
/// ```
///
/// A panic in any method counts as an error from it.
#[allow(unused_variables)]
pub trait App {
    /// Answers one request.
    fn call(&mut self, request: Request) -> Result<Response>;

    /// Runs in a mold or a worker that is about to fork. Close here what must not be shared.
    /// An error calls the fork off.
    fn before_fork(&mut self, worker: &Worker) -> Result {
        LACKS_BEFORE_FORK.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Runs in each new mold, the first included. An error discards the mold.
    fn after_mold_fork(&mut self, mold: &Worker) -> Result {
        Ok(())
    }

    /// Runs first in each new worker. Start threads and reseed generators here.
    /// An error discards the worker.
    fn after_worker_fork(&mut self, worker: &Worker) -> Result {
        LACKS_AFTER_WORKER_FORK.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Runs just before a new worker takes requests. An error discards the worker.
    fn after_worker_ready(&mut self, worker: &Worker) -> Result {
        Ok(())
    }

    /// Runs after each request, failed ones included. The client does not wait for it.
    fn after_request_complete(&mut self, worker: &Worker, context: &Context) -> Result {
        Ok(())
    }

    /// Runs in a worker that is leaving in good order. The app is never dropped, because that
    /// would close connections and remove files that other processes still use.
    fn before_worker_exit(&mut self, worker: &Worker) -> Result {
        Ok(())
    }

    /// Whether to keep one extra process for background chores. It serves no requests, and is
    /// never promoted.
    fn wants_service_worker(&self) -> bool {
        false
    }

    /// Runs in each new service worker. Start its threads here, and return.
    fn before_service_worker_ready(&mut self, service: &Worker) -> Result {
        Ok(())
    }

    /// Runs in a service worker that is leaving in good order.
    fn before_service_worker_exit(&mut self, service: &Worker) -> Result {
        Ok(())
    }
}

impl<F: FnMut(Request) -> Result<Response>> App for F {
    fn call(&mut self, request: Request) -> Result<Response> {
        self(request)
    }
}

/// The process that a hook or a request runs in: a worker, a mold or the service worker.
#[derive(Clone, Debug, Default)]
pub struct Worker {
    pub(super) id: Option<u32>,
    pub(super) generation: u32,
    pub(super) pool: String,
}

impl Worker {
    /// A worker's number, which its replacement takes over. Molds and the service worker have none.
    pub fn id(&self) -> Option<u32> {
        self.id
    }

    /// How many promotions lie between the last boot and this process.
    pub fn generation(&self) -> u32 {
        self.generation
    }

    /// The name of its pool: `main`, unless `pools` are configured.
    pub fn pool(&self) -> &str {
        &self.pool
    }
}

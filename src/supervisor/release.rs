//! What a process descends from: a release, one boot of it, and one mold of that boot.

use std::cell::OnceCell;
use std::rc::Rc;

use crate::child_id::ChildId;
use crate::config::{self, After, Config, Scheduling};
use crate::dispatch::Rules;
use crate::protocol::Ready;
use crate::urls::Request;

/// The code and settings as they stood at the start, or at one reload.
#[derive(Debug)]
pub struct Release {
    pub number: usize,
    pub config: Config,
    pub pools: Vec<config::Pool>,
}

impl Release {
    pub fn new(number: usize, config: Config) -> Rc<Self> {
        Rc::new(Self { number, pools: config.pools(), config })
    }

    /// What the dispatcher needs of a pool's settings.
    pub fn rules(&self, pool: usize) -> Rules {
        let pool = &self.pools[pool];
        Rules {
            paths: pool.paths.clone(),
            queue_length: pool.limits.queue_length,
            queue_age: pool.limits.queue_age,
            request_timeout: pool.timeouts.request,
            stream_idle: pool.timeouts.stream_idle,
            slow_after: self.config.log.slow,
            blocked_after: pool.timeouts.blocked,
            window: self.config.limits.response_buffer,
            collects: self.config.gc.out_of_band,
            schedules: pool.scheduling == Scheduling::Auto,
            is_elastic: pool.workers.is_range(),
            reforks: pool.refork.after != After::Off,
        }
    }

    /// Those of `warmup.urls` whose paths go to this pool.
    pub fn warm_up_urls(&self, pool: usize) -> Vec<Request> {
        let rules: Vec<_> = (0..self.pools.len()).map(|pool| self.rules(pool)).collect();
        let is_own = |url: &&Request| Rules::pool_of(url.path().as_bytes(), rules.iter()) == pool;
        self.config.warmup.requests().iter().filter(is_own).cloned().collect()
    }
}

/// Which of the server's job processes one is.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Post {
    Service,
    /// Of an entry in `jobs`, from 0 up to its `count`.
    Job {
        name: String,
        number: u32,
    },
}

impl Post {
    /// Of its entry.
    pub fn name(&self) -> Option<&str> {
        if let Self::Job { name, .. } = self { Some(name) } else { None }
    }
}

/// A generation-0 mold and all that descends from it.
#[derive(Debug)]
pub struct Lineage {
    pub number: u32,
    pub release: Rc<Release>,
    /// What the generation-0 mold said at the end of its boot.
    pub booted: OnceCell<Ready>,
    /// Of the generation-0 mold.
    pub resident: OnceCell<u64>,
}

impl Lineage {
    pub fn new(number: u32, release: Rc<Release>) -> Rc<Self> {
        Rc::new(Self { number, release, booted: OnceCell::new(), resident: OnceCell::new() })
    }

    /// The job processes that it should have.
    pub fn posts(&self) -> Vec<Post> {
        let mut posts = Vec::from_iter(self.booted.get().filter(|it| it.service).map(|_| Post::Service));
        for (name, job) in &self.release.config.jobs {
            posts.extend((0..job.count).map(|number| Post::Job { name: name.clone(), number }));
        }
        posts
    }

    /// The service worker has none.
    pub fn entry(&self, post: &Post) -> Option<&crate::config::Job> {
        self.release.config.jobs.get(post.name()?)
    }

    /// Whether that one is a fork of its mold.
    pub fn can_fork(&self, post: &Post) -> bool {
        post.name().is_none_or(|name| self.booted.get().is_some_and(|it| it.jobs.iter().any(|it| it == name)))
    }

    pub fn is_asgi(&self) -> bool {
        self.booted.get().is_some_and(|ready| ready.asgi)
    }
}

/// What a pool's workers should be forks of.
#[derive(Clone, Debug)]
pub struct Template {
    pub pool: usize,
    /// `None` during the first boot. It may have left since, which `Children::active` tells.
    pub mold: Option<ChildId>,
    pub lineage: Rc<Lineage>,
    pub generation: u32,
    /// Workers of any other epoch are to be replaced.
    pub epoch: u32,
}

impl Template {
    pub fn settings(&self) -> &config::Pool {
        &self.lineage.release.pools[self.pool]
    }

    /// Requests that one worker runs at once.
    pub fn capacity(&self) -> usize {
        self.settings().capacity(self.lineage.is_asgi())
    }

    pub fn reforks(&self) -> bool {
        self.settings().refork.after != After::Off
    }

    /// To begin a message with. The main pool goes without saying.
    pub fn prefix(&self) -> String {
        if self.pool == 0 { String::new() } else { format!("pool {}: ", self.settings().name) }
    }
}

//! Why processes leave and why pools move, as the log, the status and the metrics name it.

/// Why a process left.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Reason {
    Roll,
    Undo,
    Scale,
    Killed,
    Memory,
    Requests,
    Age,
    Timeout,
    Signal,
    Stopped,
    Crash,
    SpawnFailed,
    Protocol,
    Shutdown,
    Heir,
    Extra,
    Hooks,
}

impl Reason {
    pub const ALL: [Self; 17] = [
        Self::Roll,
        Self::Undo,
        Self::Scale,
        Self::Killed,
        Self::Memory,
        Self::Requests,
        Self::Age,
        Self::Timeout,
        Self::Signal,
        Self::Stopped,
        Self::Crash,
        Self::SpawnFailed,
        Self::Protocol,
        Self::Shutdown,
        Self::Heir,
        Self::Extra,
        Self::Hooks,
    ];

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Roll => ("roll", "a new generation took over"),
            Self::Undo => ("undo", "its generation was given up"),
            Self::Scale => ("scale", "the pool was scaled down"),
            Self::Killed => ("killed", "by command"),
            Self::Memory => ("memory", "it used too much memory"),
            Self::Requests => ("requests", "it reached limits.worker_requests"),
            Self::Age => ("age", "it reached limits.worker_age"),
            Self::Timeout => ("timeout", "it timed out"),
            Self::Signal => ("signal", "it was asked to by a signal"),
            Self::Stopped => ("stopped", "it was halted by a signal"),
            Self::Crash => ("crash", "it crashed"),
            Self::SpawnFailed => ("spawn_failed", "it failed to start"),
            Self::Protocol => ("protocol", "it broke the mold protocol"),
            Self::Shutdown => ("shutdown", "the server is stopping"),
            Self::Heir => ("heir", "it made room for a fresh heir"),
            Self::Extra => ("extra", "it was an extra worker, and is no longer needed"),
            Self::Hooks => ("before_fork", "it had run `before_fork` for a promotion that failed"),
        }
    }

    /// Whether its subprocesses go with it. Otherwise they may finish what the app gave them to do.
    pub fn is_abrupt(self) -> bool {
        matches!(self, Self::Timeout | Self::Crash | Self::SpawnFailed | Self::Protocol)
    }
}

/// Why a pool moves onto another mold.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Cause {
    Threshold,
    Auto,
    Command,
    Recovery,
    Reload,
    MoldMemory,
    Healing,
    WarmUp,
}

impl Cause {
    pub const ALL: [Self; 8] = [
        Self::Threshold,
        Self::Auto,
        Self::Command,
        Self::Recovery,
        Self::Reload,
        Self::MoldMemory,
        Self::Healing,
        Self::WarmUp,
    ];

    pub fn is_automatic(self) -> bool {
        matches!(self, Self::Threshold | Self::Auto)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Threshold => "threshold",
            Self::Auto => "auto",
            Self::Command => "command",
            Self::Recovery => "recovery",
            Self::Reload => "reload",
            Self::MoldMemory => "mold_memory",
            Self::Healing => "healing",
            Self::WarmUp => "warmup",
        }
    }
}

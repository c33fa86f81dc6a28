#[cfg(feature = "terminal-tools")]
mod top;

use serde_json::json;

use crate::status::Status;

const MIB: u64 = 1 << 20;

fn example() -> Status {
    let worker = |id: u32, pool, state| {
        json!({
            "id": id, "pid": 210 + id, "generation": 2, "pool": pool, "state": state, "requests": 1200 + id,
            "age_seconds": 95, "pss_bytes": 48 * MIB, "private_bytes": 25 * MIB, "shared_bytes": 190 * MIB,
        })
    };
    let mut busy = worker(1, "main", "busy");
    busy["running"] = 1.into();
    busy["request"] = json!({"method": "GET", "path": "/issues\u{1b}[2J", "age_seconds": 0.042});
    let mold = json!({"pid": 200, "generation": 2, "pss_bytes": 30 * MIB, "private_bytes": MIB});
    let status = json!({
        "state": "running", "pid": 100, "uptime_seconds": 7300, "app": "config.ru", "directory": "/srv/shop",
        "runtime": "ruby 3.3.8", "listen": ["127.0.0.1:8080"], "connections": 1, "requests": 52000,
        "memory": {"pss_bytes": 180 * MIB, "monitor_pss_bytes": 5 * MIB},
        "workers": [busy, worker(0, "main", "idle"), worker(2, "slow", "idle")],
        "molds": [mold], "service": {"pid": 300},
        "pools": [
            {"name": "main", "workers": 2, "threads": 1, "generation": 2, "mold": mold, "wait_share": 0.25,
             "promotion": {"state": "waiting", "threshold": 5000}},
            {"name": "slow", "paths": ["/api"], "workers": 1, "threads": 8, "generation": 2,
             "queue": {"depth": 3, "oldest_seconds": 1.5}, "wait_share": 0.7, "io_share": 0.5,
             "lock_wait_share": 0.2, "promotion": {"state": "blocked", "reason": "a connection is open"}},
        ],
        "reforks": [{"pool": "main", "generation": 2, "detail": "worker 0 served 100 requests", "outcome": "done",
                     "at_seconds": 7200, "roll_seconds": 0.3, "pss_before_bytes": 260 * MIB,
                     "pss_after_bytes": 150 * MIB}],
        "findings": [{"kind": "connection", "detail": "10.0.0.5:5432 is open", "fix": "close it", "blocks": true},
                     {"kind": "connection", "detail": "10.0.0.5:5432 is open (on GET /a)", "fix": "close it",
                      "blocks": true, "route": "GET /a"}],
    });
    serde_json::from_value(status).unwrap()
}

#[test]
fn status_shows_each_pool_with_its_workers() {
    assert_eq!(super::status(&example(), false), include_str!("status.txt"));
}

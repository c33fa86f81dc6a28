//! What `refork serve` would do with a config.

use super::table::{Column, align};
use super::units::{counted, pool_size};
use crate::config::{After, Config, Pool};
use crate::launch::Launch;
use crate::log::printable;

pub fn plan(config: &Config, launch: &Launch) -> String {
    let listen: Vec<_> = config.listen.iter().map(ToString::to_string).collect();
    let mut rows = vec![
        ["app".to_owned(), launch.app.clone()],
        ["directory".to_owned(), launch.directory.display().to_string()],
        ["program".to_owned(), launch.program.display().to_string()],
        ["listen".to_owned(), listen.join(", ")],
        ["control".to_owned(), config.control_path().display().to_string()],
    ];
    let urls = config.warmup.requests().len() as u64;
    rows.extend((urls > 0).then(|| ["warm-up".to_owned(), counted(urls, "URL")]));
    rows.extend(config.pools().iter().map(|pool| [format!("pool {}", pool.name), describe(pool)]));
    let table = align("  ", [Column::Left(""), Column::Left("")], &rows);
    let lines = table.iter().skip(1).map(|line| format!("{}\n", printable(line)));
    format!("The config is valid.\n{}", String::from_iter(lines))
}

fn describe(pool: &Pool) -> String {
    let schedule = match &pool.refork.after {
        After::Auto => "automatic reforks".to_owned(),
        After::Off => "no reforks".to_owned(),
        After::Fixed { thresholds, repeat } => {
            let numbers: Vec<_> = thresholds.iter().map(u64::to_string).collect();
            format!("reforks after {}{} requests", numbers.join(", "), if *repeat { ", ..." } else { "" })
        }
    };
    let timeout = match pool.timeouts.request {
        Some(limit) => format!("timeout {}", humantime::format_duration(limit)),
        None => "no timeout".to_owned(),
    };
    let paths =
        if pool.paths.is_empty() { String::new() } else { format!("; for {}", pool.paths.join(", ")) };
    let least = if pool.workers.is_range() { format!("{} to ", pool.workers.least) } else { String::new() };
    format!(
        "{least}{}; {schedule}; {timeout}{paths}",
        pool_size(pool.workers.most, pool.threads, pool.fibers, 0)
    )
}

//! Keeps `config.yml.example` true.

use super::load;
use crate::config::document::Document;
use crate::config::{After, Config, keys};

const EXAMPLE: &str = include_str!("../../../config.yml.example");

#[test]
fn the_example_shows_the_defaults() {
    assert_eq!(load(EXAMPLE), Config::default());
}

#[test]
fn the_example_shows_every_key() {
    let example = Document::parse(EXAMPLE).unwrap().root;
    for key in keys::all() {
        let value = key.name.split('.').try_fold(&example, |node, name| node.get(name));
        assert!(value.is_some(), "{} is missing", key.name);
    }
}

#[test]
fn the_pool_in_the_examples_comment_is_valid() {
    let lines = EXAMPLE.lines().filter_map(|line| line.strip_prefix("#   "));
    let config = load(lines.collect::<Vec<_>>().join("\n"));
    let pool = &config.other_pools[0];
    assert_eq!((pool.fibers, &pool.refork.after, pool.limits.queue_length), (500, &After::Off, 100));
}

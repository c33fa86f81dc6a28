mod example;
mod layers;
mod spellings;

use std::fs;

use super::{Config, Source};

/// Loads `refork.yml` with this content. An error is given as the user sees it.
fn load_with(content: impl AsRef<[u8]>, adjust: impl FnOnce(Source) -> Source) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("refork.yml"), content).unwrap();
    let loaded = adjust(Source::at(directory.path())).load();
    loaded.map(|config| Config { directory: ".".into(), ..config }).map_err(|error| error.to_string())
}

fn load(content: impl AsRef<[u8]>) -> Config {
    load_with(content, |source| source).unwrap()
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    load_with(content, |source| source).unwrap_err()
}

//! Finds the files whose names a build tool has made of their contents, and which therefore never change.
//!
//! A name alone proves nothing: an export or an upload may have a record's id in it. The tool's manifest does.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use serde_json::Value;

const LARGEST_MANIFEST: u64 = 64 << 20;

/// Returns the files that a manifest lists as its tool's output.
type Format = fn(&Value) -> Vec<&str>;

const MANIFESTS: [(&str, Format); 5] = [
    (".manifest.json", by_source_name),
    ("manifest.json", by_source_name),
    ("staticfiles.json", |manifest| by_source_name(&manifest["paths"])),
    (".vite/manifest.json", vite),
    (".vite/manifest-assets.json", vite),
];

/// By the manifests in `root` and in the directories right under it. It can block.
pub fn fingerprinted_files(root: &Path) -> FxHashSet<PathBuf> {
    let mut files = FxHashSet::default();
    let children = entries(root).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    for directory in children.map(|entry| entry.path()).chain([root.to_owned()]) {
        for (name, format) in MANIFESTS {
            add_listed(&mut files, &directory, &directory.join(name), format);
        }
    }
    // Sprockets gives its manifest a random name, and other directories may be too large to search.
    for directory in [root.to_owned(), root.join("assets")] {
        for entry in entries(&directory) {
            if entry.file_name().as_encoded_bytes().starts_with(b".sprockets-manifest-") {
                add_listed(&mut files, &directory, &entry.path(), |it| by_source_name(&it["assets"]));
            }
        }
    }
    files
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

/// A manifest that is missing or damaged is no evidence, and its files are served as any others.
fn add_listed(files: &mut FxHashSet<PathBuf>, directory: &Path, manifest: &Path, format: Format) {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(LARGEST_MANIFEST).read_to_end(&mut bytes);
    if !manifest.is_file() || File::open(manifest).and_then(read).is_err() {
        return;
    }
    let manifest = serde_json::from_slice(&bytes).unwrap_or_default();
    // webpack's lists URLs, which have the directory's own name in them.
    let mount = format!("/{}/", directory.file_name().unwrap_or_default().to_string_lossy());
    for name in format(&manifest).into_iter().filter(|name| has_hash(name)) {
        let is_url = name.starts_with('/') || name.contains("://");
        let relative = name.split_once(&mount).filter(|_| is_url).map_or(name, |(_, rest)| rest);
        files.insert(directory.join(relative.trim_start_matches('/')));
    }
}

/// Propshaft's, Sprockets', Django's and webpack's map each source to its output.
fn by_source_name(map: &Value) -> Vec<&str> {
    let file_name = |path| Path::new(path).file_name();
    let mut outputs = Vec::new();
    for (source, output) in map.as_object().into_iter().flatten() {
        let output = output.as_str().or(output["digested_path"].as_str()).or(output["src"].as_str());
        // Under its source's own name, it has only been copied.
        outputs.extend(output.filter(|&output| file_name(output) != file_name(source.as_str())));
    }
    outputs
}

fn vite(manifest: &Value) -> Vec<&str> {
    let mut outputs = Vec::new();
    for chunk in manifest.as_object().into_iter().flat_map(|chunks| chunks.values()) {
        let others = ["css", "assets"].into_iter().filter_map(|key| chunk[key].as_array()).flatten();
        outputs.extend(others.chain([&chunk["file"]]).filter_map(Value::as_str));
    }
    outputs
}

/// Each of these tools can be set to leave the hash out.
fn has_hash(path: &str) -> bool {
    let stem = Path::new(path).file_stem().unwrap_or_default().as_encoded_bytes();
    let is_hex = |part: &[u8]| part.len() >= 8 && part.iter().all(u8::is_ascii_hexdigit);
    // Vite's is eight characters of Base64, which a word must not pass for.
    let is_vites = stem
        .split_last_chunk::<8>()
        .is_some_and(|(name, hash)| name.ends_with(b"-") && hash[1..].iter().any(u8::is_ascii_uppercase));
    is_vites || stem.split(|byte| b"-.".contains(byte)).skip(1).any(is_hex)
}

//! Finds the Ruby or Python to run the app with.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::release::in_release;
use super::{Environment, Error, Language};
use crate::config::Config;

/// What pipx and uv leave in a virtualenv that holds one tool, and so none of the app's packages.
const TOOL_MARKERS: [&str; 2] = ["pipx_metadata.json", "uv-receipt.toml"];

/// The interpreter's path. Its symlinks stay, since Python finds its virtualenv by them.
pub fn find(
    language: Language,
    config: &Config,
    release: &Path,
    environment: &mut Environment,
) -> Result<PathBuf, Error> {
    let name = config.interpreter.clone().unwrap_or_else(|| match language {
        // The gem's launcher names the Ruby that runs it.
        Language::Ruby => environment.path("REFORK_RUBY").unwrap_or("ruby".into()),
        _ => {
            virtualenv(config, release, environment).map_or("python3".into(), |root| root.join("bin/python"))
        }
    });
    let program = locate(&name, release, environment).map_err(|cause| Error::Interpreter(language, cause))?;
    if let Some(root) = virtualenv_of(&program).filter(|_| language == Language::Python) {
        environment.activate(&root);
    }
    Ok(program)
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, AccessFlags::X_OK).is_ok()
}

fn locate(name: &Path, release: &Path, environment: &Environment) -> Result<PathBuf, String> {
    if name.components().count() == 1 {
        let directories = environment.search_path();
        let mut candidates = directories.iter().map(|directory| release.join(directory).join(name));
        let found = candidates.find(|candidate| is_executable(candidate));
        return found.ok_or_else(|| format!("there is no `{}` in PATH", name.display()));
    }
    match release.join(name) {
        path if is_executable(&path) => Ok(path),
        path if path.exists() => Err(format!("{} is not an executable file", path.display())),
        path => Err(format!("{} does not exist", path.display())),
    }
}

fn is_virtualenv(root: &Path) -> bool {
    root.join("pyvenv.cfg").is_file()
}

fn virtualenv_of(program: &Path) -> Option<PathBuf> {
    let root = program.parent()?.parent()?;
    is_virtualenv(root).then(|| root.to_owned())
}

/// The one that refork was installed in, the active one, or the app's own, in that order.
fn virtualenv(config: &Config, release: &Path, environment: &Environment) -> Option<PathBuf> {
    let own = std::env::current_exe().ok().and_then(|program| virtualenv_of(&program));
    let own = own.filter(|root| !TOOL_MARKERS.iter().any(|marker| root.join(marker).exists()));
    let configured = config.env.get("VIRTUAL_ENV").map(|root| release.join(root));
    let inherited = own.or(environment.path("VIRTUAL_ENV"));
    let moved = inherited.as_ref().and_then(|root| in_release(root, &config.directory, release));
    let local = [".venv", "venv"].map(|name| Some(release.join(name)));
    let mut candidates = [configured, moved, inherited].into_iter().chain(local).flatten();
    candidates.find(|root| is_virtualenv(root))
}

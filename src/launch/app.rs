//! Finds the app in a directory, and tells its language from its name.

use std::fs;
use std::path::Path;

use super::interpreter::is_executable;
use super::{Error, Language};

const PYTHON_FILES: [&str; 5] = ["wsgi.py", "app.py", "application.py", "main.py", "app/__init__.py"];
/// Where ASGI apps live. They come last, so that a project which has both is served as WSGI.
const ASGI_FILES: [&str; 5] = ["asgi.py", "api.py", "app/main.py", "app/app.py", "app/api.py"];

pub fn detect(directory: &Path) -> Result<(Language, String), Error> {
    if directory.join("config.ru").is_file() {
        return Ok((Language::Ruby, "config.ru".to_owned()));
    }
    let app_in = |file: &str| Some(format!("{}:{}", module_name(file), callable(&directory.join(file))?));
    let django = django_package(directory).and_then(|package| app_in(&format!("{package}/wsgi.py")));
    if let Some(app) = django.or_else(|| PYTHON_FILES.into_iter().find_map(app_in)) {
        return Ok((Language::Python, app));
    }
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let in_packages = |file| names.iter().filter_map(|name| app_in(&format!("{name}/{file}"))).collect();
    let mut apps: Vec<_> = in_packages("wsgi.py");
    if apps.is_empty() {
        apps =
            ASGI_FILES.into_iter().find_map(app_in).map_or_else(|| in_packages("asgi.py"), |app| vec![app]);
    }
    apps.sort();
    match apps.len() {
        0 => Err(Error::NoApp(directory.to_owned())),
        1 => Ok((Language::Python, apps.remove(0))),
        _ => Err(Error::SeveralApps(apps)),
    }
}

/// The language of an app that the user has named, and its name as the mold wants it.
pub fn identify(name: &str, directory: &Path) -> Result<(Language, String), Error> {
    let path = directory.join(name);
    let not_an_app = |why| Err(Error::NotAnApp(name.to_owned(), why));
    let (module, named_callable) = match name.split_once(':') {
        Some((module, callable)) if !path.exists() => (module, Some(callable)),
        _ => (name, None),
    };
    let is_python = module.ends_with(".py");
    if named_callable.is_none() && !is_python {
        if name.ends_with(".ru") {
            return match path.is_file() {
                true => Ok((Language::Ruby, name.to_owned())),
                false => Err(Error::Missing("rackup file", path)),
            };
        } else if is_executable(&path) {
            return Ok((Language::Executable, name.to_owned()));
        } else if name.ends_with(".rb") {
            return not_an_app("a Ruby app needs a config.ru, which requires this file and calls `run`");
        } else if path.is_file() {
            return not_an_app("it is not a rackup file (.ru), a Python file (.py) or an executable");
        }
    }
    if is_python && !directory.join(module).is_file() {
        return Err(Error::Missing("Python file", directory.join(module)));
    }

    let relative = Path::new(module).strip_prefix(directory).ok().and_then(Path::to_str);
    let module = module_name(relative.unwrap_or(module));
    let stem = directory.join(module.replace('.', "/"));
    let files = [stem.with_extension("py"), stem.join("__init__.py")];
    let file = files.iter().find(|file| file.is_file());
    if named_callable.is_none() && file.is_none() && !is_python && (name.contains('/') || !name.contains('.'))
    {
        return match path.is_dir() {
            true => not_an_app("it is a directory; pass it with --directory"),
            false => Err(Error::Missing("app", path)),
        };
    }
    if module.split('.').any(str::is_empty) {
        return not_an_app("a Python app is `module:callable`, or a file under the app's directory");
    }
    match named_callable.or_else(|| callable(file?)) {
        Some("") => not_an_app("the callable after the colon is missing"),
        callable => Ok((Language::Python, format!("{module}:{}", callable.unwrap_or("application")))),
    }
}

fn module_name(file: &str) -> String {
    let stem = file.trim_start_matches("./");
    let stem = stem.strip_suffix(".py").unwrap_or(stem);
    stem.trim_end_matches("/__init__").replace('/', ".")
}

/// The package of the settings that `manage.py` names, as a path.
fn django_package(directory: &Path) -> Option<String> {
    let manage = fs::read_to_string(directory.join("manage.py")).ok()?;
    let (_, rest) = manage.split_once("DJANGO_SETTINGS_MODULE")?;
    let (package, _) = rest.split(['"', '\'']).nth(2)?.split_once(".settings")?;
    Some(package.replace('.', "/"))
}

/// The conventional name that a Python file defines or imports at its top level.
fn callable(file: &Path) -> Option<&'static str> {
    let source = String::from_utf8_lossy(&fs::read(file).ok()?).into_owned();
    let defines = |name: &str| {
        source.trim_start_matches('\u{feff}').lines().any(|line| {
            let code = line.split('#').next().unwrap_or(line);
            let is_import = code.starts_with("from ");
            let names = match code.split_once(" import ") {
                Some((_, imported)) if is_import => imported,
                _ => code.trim_start_matches("async ").strip_prefix("def ").unwrap_or(code),
            };
            if is_import {
                names.split(',').any(|item| item.split_whitespace().last() == Some(name))
            } else {
                names.strip_prefix(name).is_some_and(|rest| rest.trim_start().starts_with(['=', ':', '(']))
            }
        })
    };
    let names = ["application", "app", "create_app()", "make_app()"];
    names.into_iter().find(|name| defines(name.trim_end_matches("()")))
}

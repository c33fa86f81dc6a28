//! Finds the app in a directory, and tells its language from its name.

use std::fs;
use std::path::{Path, PathBuf};

use super::interpreter::is_executable;
use super::{Error, Language};
use crate::config::Interface;

const PYTHON_FILES: [&str; 5] = ["wsgi.py", "app.py", "application.py", "main.py", "app/__init__.py"];
/// Where ASGI apps live. Unless `interface` says ASGI they come last, so a project that has both is served as WSGI.
const ASGI_FILES: [&str; 5] = ["asgi.py", "api.py", "app/main.py", "app/app.py", "app/api.py"];
/// mod_wsgi's name for a script, which Python cannot import.
const SCRIPT_SUFFIX: &str = ".wsgi";

pub fn detect(interface: Interface, directory: &Path) -> Result<(Language, String), Error> {
    if interface == Interface::Rack || interface == Interface::Auto && directory.join("config.ru").is_file() {
        return identify("config.ru", interface, directory);
    }
    let mut apps = python_apps(interface, directory);
    apps.sort();
    match apps.len() {
        0 => Err(Error::NoApp(directory.to_owned())),
        1 => Ok((Language::Python, apps.remove(0))),
        _ => Err(Error::SeveralApps(apps)),
    }
}

/// Those in the likeliest place that has any.
fn python_apps(interface: Interface, directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    let django = django_package(directory);
    let in_django = |file| django.iter().map(|package| format!("{package}/{file}")).collect();
    let in_packages = |file| names.iter().map(|name| format!("{name}/{file}")).collect();
    let alone = |file: &str| vec![file.to_owned()];

    let mut places: Vec<Vec<String>> = Vec::new();
    if interface == Interface::Asgi {
        places.extend([in_django("asgi.py"), alone("asgi.py"), in_packages("asgi.py")]);
        places
            .extend(PYTHON_FILES.into_iter().chain(ASGI_FILES).filter(|&file| file != "wsgi.py").map(alone));
    } else {
        places.push(in_django("wsgi.py"));
        places.extend(PYTHON_FILES.map(alone));
        places.push(in_packages("wsgi.py"));
        places.extend(ASGI_FILES.map(alone));
        places.push(in_packages("asgi.py"));
        places.push(names.iter().filter(|name| name.ends_with(SCRIPT_SUFFIX)).cloned().collect());
    }
    let app_in = |file: &String| Some(format!("{}:{}", module_name(file), callable(&directory.join(file))?));
    let mut found = places.iter().map(|files| files.iter().filter_map(app_in).collect::<Vec<_>>());
    found.find(|apps| !apps.is_empty()).unwrap_or_default()
}

/// The language of an app that the user has named, and its name as the mold wants it.
pub fn identify(name: &str, interface: Interface, directory: &Path) -> Result<(Language, String), Error> {
    let path = directory.join(name);
    let not_an_app = |why| Err(Error::NotAnApp(name.to_owned(), why));
    let (module, named_callable) = match name.split_once(':') {
        Some((module, callable)) if !path.exists() => (module, Some(callable)),
        _ => (name, None),
    };
    let is_python = module.ends_with(".py");
    let with_callable =
        |module: &str, file: Option<&PathBuf>| match named_callable.or_else(|| callable(file?)) {
            Some("") => not_an_app("the callable after the colon is missing"),
            callable => Ok((Language::Python, format!("{module}:{}", callable.unwrap_or("application")))),
        };
    // Where there is no such file, `shop.wsgi` is a module.
    if module.ends_with(SCRIPT_SUFFIX) && directory.join(module).is_file() {
        return with_callable(module, Some(&directory.join(module)));
    }
    if named_callable.is_none() && !is_python {
        if name.ends_with(".ru") || interface == Interface::Rack {
            return match path.is_file() {
                true => Ok((Language::Ruby, name.to_owned())),
                false => Err(Error::Missing("rackup file", path)),
            };
        } else if is_executable(&path) {
            return Ok((Language::Executable, name.to_owned()));
        } else if name.ends_with(".rb") {
            return not_an_app("a Ruby app needs a config.ru, which requires this file and calls `run`");
        } else if path.is_file() {
            return not_an_app(
                "it is not a rackup file (.ru), a Python file (.py or .wsgi) or an executable",
            );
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
    with_callable(&module, file)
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

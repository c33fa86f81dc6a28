use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tempfile::TempDir;

use super::*;

const DJANGO: &str = "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'shop.settings.dev')";

/// Files with no content are executable.
fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        let mode = if content.is_empty() { 0o755 } else { 0o644 };
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    root
}

fn config(directory: &Path, app: Option<&str>) -> Config {
    let (app, interpreter) = (app.map(str::to_owned), Some("/bin/sh".into()));
    Config { directory: directory.to_owned(), app, interpreter, ..Config::default() }
}

fn app(files: &[(&str, &str)], name: Option<&str>) -> String {
    match Launch::resolve(&config(tree(files).path(), name)) {
        Ok(launch) => format!("{} {}", launch.language, launch.app),
        Err(error) => error.to_string(),
    }
}

fn environment(variables: &[(&str, &str)]) -> Environment {
    Environment::clean(variables.iter().map(|(name, value)| (name.into(), value.into())))
}

#[test]
fn the_app_is_detected() {
    let wsgi = "application = get_wsgi_application()";
    let projects: [(&[_], _); 12] = [
        (&[("shop.wsgi", wsgi)], "Python shop.wsgi:application"),
        (&[("app/main.py", "app = FastAPI()")], "Python app.main:app"),
        (&[("site/asgi.py", "async def application(scope, receive, send):")], "Python site.asgi:application"),
        (&[("asgi.py", wsgi), ("site/wsgi.py", wsgi)], "Python site.wsgi:application"),
        (&[("config.ru", "run App"), ("app.py", "app = 1")], "Ruby config.ru"),
        (
            &[("manage.py", DJANGO), ("shop/wsgi.py", wsgi), ("a/wsgi.py", wsgi)],
            "Python shop.wsgi:application",
        ),
        (&[("site/wsgi.py", wsgi)], "Python site.wsgi:application"),
        (&[("app.py", "apple = 1\r\napp: Flask = Flask(__name__)\r\n")], "Python app:app"),
        (
            &[("wsgi.py", "from shop import app as application"), ("app.py", "app = 1")],
            "Python wsgi:application",
        ),
        (&[("app/__init__.py", "def create_app():\n    app = Flask()")], "Python app:create_app()"),
        (&[("main.py", "print()")], "found no app in"),
        (
            &[("a/wsgi.py", wsgi), ("b/wsgi.py", wsgi)],
            "found several apps (a.wsgi:application, b.wsgi:application)",
        ),
    ];
    for (files, expected) in projects {
        let found = app(files, None);
        assert!(found.starts_with(expected), "{files:?} gave {found}");
    }
}

#[test]
fn a_named_app_gets_its_language_from_its_name() {
    let files = [("web/a.ru", "run App"), ("web/b.py", "app = 1"), ("shop", ""), ("notes.txt", "x")];
    let names = [
        ("web/a.ru", "Ruby web/a.ru"),
        ("web/b.py", "Python web.b:app"),
        ("./web/b.py:other", "Python web.b:other"),
        ("web.b", "Python web.b:app"),
        ("installed.wsgi", "Python installed.wsgi:application"),
        ("installed:make('a:b')", "Python installed:make('a:b')"),
        ("shop", "compiled shop"),
        ("config.ru", "config.ru does not exist"),
        ("gone.py:app", "gone.py does not exist"),
        ("bin/gone", "bin/gone does not exist"),
        ("app.rb", "needs a config.ru"),
        ("notes.txt", "it is not a rackup file"),
        ("web", "it is a directory"),
        ("web.b:", "the callable after the colon is missing"),
    ];
    for (name, expected) in names {
        let found = app(&files, Some(name));
        assert!(found.contains(expected), "{name} gave {found}");
    }
}

#[test]
fn the_interface_decides_between_a_projects_apps() {
    let python = "application = 1";
    let root = tree(&[
        ("config.ru", "run App"),
        ("rackup.rb", "run App"),
        ("manage.py", DJANGO),
        ("shop/wsgi.py", python),
        ("shop/asgi.py", python),
    ]);
    for (interface, name, expected) in [
        (Interface::Rack, None, "config.ru"),
        (Interface::Rack, Some("rackup.rb"), "rackup.rb"),
        (Interface::Wsgi, None, "shop.wsgi:application"),
        (Interface::Asgi, None, "shop.asgi:application"),
        (Interface::Asgi, Some("config.ru"), "Ruby apps cannot use `interface: asgi`"),
        (Interface::Rack, Some("shop/wsgi.py"), "Python apps cannot use `interface: rack`"),
    ] {
        let launch = Launch::resolve(&Config { interface, ..config(root.path(), name) });
        assert_eq!(launch.map_or_else(|error| error.to_string(), |launch| launch.app), expected);
    }
}

#[test]
fn concurrency_that_the_language_lacks_is_refused() {
    let root = tree(&[("shop", "")]);
    let refusal = |app, threads, fibers| {
        let config = Config { threads, fibers, ..config(root.path(), Some(app)) };
        Launch::resolve(&config).err().map(|error| error.to_string())
    };
    assert_eq!(refusal("a:b", 4, 0), None);
    assert!(refusal("a:b", 1, 9).unwrap().starts_with("Python apps cannot use `fibers`"));
    assert!(refusal("shop", 4, 0).unwrap().starts_with("compiled apps cannot use `threads`"));
}

#[test]
fn a_mold_gets_its_sources_and_room_for_titles() {
    let root = tree(&[]);
    let (command, sources) = Launch::resolve(&config(root.path(), Some("a:b"))).unwrap().command().unwrap();
    assert_eq!(command.get_args().last().unwrap().len(), TITLE_PADDING);
    assert!(command.get_envs().any(|variable| variable == ("REFORK_PROTOCOL".as_ref(), Some("1".as_ref()))));
    let mut bundle = String::new();
    File::from(sources.unwrap()).read_to_string(&mut bundle).unwrap();
    let names: Vec<_> = bundle.split_terminator('\0').step_by(2).collect();
    assert!(names.contains(&"refork/__init__.py") && !names.contains(&"bootstrap.py"), "{names:?}");
}

#[test]
fn bundler_and_systemd_leave_nothing_in_the_environment() {
    let cleaned = environment(&[
        ("BUNDLE_GEMFILE", "/releases/1/Gemfile"),
        ("BUNDLER_ORIG_BUNDLE_GEMFILE", "BUNDLER_ENVIRONMENT_PRESERVER_INTENTIONALLY_NIL"),
        ("RUBYOPT", "-rbundler/setup --yjit"),
        ("BUNDLER_ORIG_RUBYOPT", "--yjit"),
        ("BUNDLE_WITHOUT", "test"),
        ("LISTEN_FDS", "1"),
        ("LISTEN_GEM_DEBUGGING", "1"),
        ("NOTIFY_SOCKET", "@x"),
    ]);
    let kept = [("RUBYOPT", "--yjit"), ("BUNDLE_WITHOUT", "test"), ("LISTEN_GEM_DEBUGGING", "1")];
    assert_eq!(
        cleaned.variables(),
        &kept.map(|(name, value)| (OsStr::new(name).into(), value.into())).into()
    );
}

#[test]
fn python_comes_from_the_active_virtualenv_or_else_the_releases_own() {
    let environments = ["releases/1/env", "releases/2/env", "releases/2/.venv", "shared/env"];
    let files = environments.map(|root| [format!("{root}/pyvenv.cfg"), format!("{root}/bin/python")]);
    let root = tree(&files.as_flattened().iter().map(|name| (name.as_str(), "")).collect::<Vec<_>>());
    let root = root.path();
    symlink("releases/2", root.join("current")).unwrap();
    let config = Config { directory: root.join("current"), ..Config::default() };

    let choices = [
        (None, "releases/2/.venv"),
        (Some("shared/env"), "shared/env"),
        (Some("current/env"), "releases/2/env"),
        (Some("releases/1/env"), "releases/2/env"),
    ];
    for (active, expected) in choices {
        let mut environment = environment(&[]);
        active.inspect(|active| environment.set("VIRTUAL_ENV", root.join(active)));
        let found = interpreter::find(Language::Python, &config, &root.join("releases/2"), &mut environment);
        assert_eq!(found.unwrap(), root.join(expected).join("bin/python"));
        assert_eq!(environment.search_path()[0], root.join(expected).join("bin"));
    }
}

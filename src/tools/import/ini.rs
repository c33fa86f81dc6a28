//! Reads uWSGI's ini files, with their includes, conditions and placeholders. Nothing is run or fetched.

use std::path::Path;

use super::draft::Draft;
use super::environment::Environment;
use super::flags::APP;
use super::given::{Call, Layer};
use super::servers::UWSGI;
use super::{advice, procfile};

const MOST_FILES: usize = 64;
const MOST_OPTIONS: usize = 10_000;
const LONGEST_VALUE: usize = 16 * 1024;
/// uWSGI opens these before it goes to `chdir`.
const EARLY_PATHS: [&str; 3] = ["pidfile", "logto", "daemonize"];

/// In these, quotes and `#` may be meant.
const FREE_TEXT: [&str; 2] = ["env", "attach-daemon"];

#[derive(Clone)]
struct Line {
    name: String,
    value: Option<String>,
    origin: String,
}

struct Reader<'a> {
    environment: &'a Environment,
    directory: &'a Path,
    draft: &'a mut Draft,
    lines: Vec<Line>,
    files: usize,
}

/// Puts each file's options in the place of the call that names it, and fills in every value.
pub fn expand(
    calls: Vec<Call>,
    environment: &Environment,
    directory: &Path,
    draft: &mut Draft,
) -> Result<Vec<Call>, String> {
    let mut reader = Reader { environment, directory, draft, lines: Vec::new(), files: 0 };
    for mut call in calls {
        reader.add(Line { value: call.shift().map(|it| it.text), name: call.name, origin: call.origin })?;
    }
    let (mut calls, mut placeholders) = (Vec::new(), Vec::new());
    for at in 0..reader.lines.len() {
        let Line { name, value, origin } = reader.lines[at].clone();
        match value.map(|value| reader.fill(&value, &mut placeholders)).transpose() {
            Ok(mut value) => {
                reader.lines[at].value.clone_from(&value);
                if let Some(path) = value.as_mut().filter(|_| EARLY_PATHS.contains(&&*name)) {
                    *path = directory.join(&path).components().as_path().to_string_lossy().into_owned();
                }
                calls.push(Call::new(&name, Vec::from_iter(value.map(Some)), Layer::Config, origin));
            }
            Err(cause) => reader.draft.note(&origin, &format!("left out, since it {cause}")),
        }
    }
    calls.retain(|call| advice::fate(&call.name).is_some() || !placeholders.contains(&call.name));
    Ok(calls)
}

/// uWSGI knows neither quotes nor a comment after a value, but people write both.
fn plain(value: &str) -> &str {
    let end = [" #", " ;", "\t#", "\t;"].iter().filter_map(|start| value.find(start)).min();
    value[..end.unwrap_or(value.len())].trim_end().trim_matches(['"', '\''])
}

fn name_of(key: &str) -> String {
    UWSGI.flags.name_of(&format!("--{key}"))
}

impl Reader<'_> {
    fn add(&mut self, line: Line) -> Result<(), String> {
        match &line.value {
            _ if self.lines.len() >= MOST_OPTIONS => Err(format!("there are over {MOST_OPTIONS} options")),
            Some(name) if line.name == "ini" || [APP, ""].contains(&&*line.name) && name.contains(".ini") => {
                let name =
                    self.fill(name, &mut Vec::new()).map_err(|it| format!("{}: it {it}", line.origin))?;
                self.read(&name, &line.origin).map_err(|cause| format!("cannot import {name}: {cause}"))
            }
            _ => {
                self.lines.push(line);
                Ok(())
            }
        }
    }

    /// `name` is `FILE`, `FILE:SECTION`, or `:SECTION` of the file that `origin` is in.
    fn read(&mut self, name: &str, origin: &str) -> Result<(), String> {
        self.files += 1;
        if self.files > MOST_FILES {
            return Err(format!("over {MOST_FILES} files are included, or one includes itself"));
        }
        let (name, wanted) = name.split_once(':').unwrap_or((name, "uwsgi"));
        let name = if name.is_empty() { origin.split(':').next().unwrap_or_default() } else { name };
        let path = self.directory.join(name);
        let text = procfile::read_text(&path)?;
        // In a block, each line counts once for each of these, which `%(_)` stands for.
        let (mut section, mut has_section, mut block) = ("", false, None::<Vec<String>>);
        for (number, line) in text.lines().map(str::trim).enumerate() {
            if let Some(header) = line.strip_prefix('[') {
                section = header.split(']').next().unwrap_or_default();
                has_section |= section == wanted;
                continue;
            } else if section != wanted || line.is_empty() || line.starts_with([';', '#']) {
                continue;
            }
            let (key, value) = line.split_once('=').map_or((line, ""), |(key, it)| (key.trim(), it.trim()));
            let value = if FREE_TEXT.contains(&key) { value } else { plain(value) };
            let (value, origin) = (self.with_magic(value, &path), format!("{name}:{}: {key}", number + 1));
            if ["endif", "endfor", "end-if", "end-for"].contains(&key) {
                block = None;
            } else if key == "for" || key.starts_with("if-") || key.starts_with("for-") {
                block = Some(self.rounds(key, &value, &origin));
            } else {
                for round in block.clone().unwrap_or(vec!["%(_)".into()]) {
                    let value = Some(value.replace("%(_)", &round)).filter(|it| !it.is_empty());
                    self.add(Line { name: name_of(key), value, origin: origin.clone() })?;
                }
            }
        }
        if has_section { Ok(()) } else { Err(format!("it has no [{wanted}] section")) }
    }

    fn rounds(&mut self, key: &str, value: &str, origin: &str) -> Vec<String> {
        let path = self.directory.join(value);
        let found = match key.replace("if-not-", "if-").as_str() {
            "for" => return value.split_whitespace().map(String::from).collect(),
            "if-env" if !value.contains('=') => {
                self.environment.note_read(value);
                self.environment.peek(value)
            }
            "if-exists" => path.exists().then(|| value.into()),
            "if-file" => path.is_file().then(|| value.into()),
            "if-dir" => path.is_dir().then(|| value.into()),
            _ => {
                self.draft.note(origin, "this block is not read; write what it comes to in its place");
                return Vec::new();
            }
        };
        Vec::from_iter(if key.starts_with("if-not-") { found.xor(Some(value.into())) } else { found })
    }

    fn with_magic(&self, value: &str, file: &Path) -> String {
        let text = |part: Option<&std::ffi::OsStr>| part.unwrap_or_default().to_string_lossy().into_owned();
        let folder = file.parent().unwrap_or(file);
        let magic = [
            ("%d", format!("{}/", folder.display())),
            ("%c", text(folder.file_name())),
            ("%p", text(Some(file.as_os_str()))),
            ("%s", text(file.file_name())),
            ("%n", text(file.file_stem())),
            ("%v", text(Some(self.directory.as_os_str()))),
            ("%k", crate::sys::cpus().to_string()),
        ];
        let filled =
            |part: &str| magic.iter().fold(part.to_owned(), |part, (it, with)| part.replace(it, with));
        value.split("%%").map(filled).collect::<Vec<_>>().join("%")
    }

    /// Fills in `$(VARIABLE)` and `%(option)`, and adds the latter to `used`.
    fn fill(&self, value: &str, used: &mut Vec<String>) -> Result<String, String> {
        let mut value = value.to_owned();
        for _ in 0..MOST_FILES {
            let Some(start) = ["$(", "%(", "@("].iter().filter_map(|it| value.rfind(it)).max() else {
                return Ok(value);
            };
            let Some(end) = value[start..].find(')').map(|length| start + length) else { return Ok(value) };
            let (whole, inner) = (&value[start..=end], &value[start + 2..end]);
            let found = match &whole[..1] {
                "$" => procfile::variable(inner, self.environment),
                "%" => {
                    used.push(name_of(inner));
                    self.lines.iter().find(|it| it.name == name_of(inner)).and_then(|it| it.value.clone())
                }
                _ => return Err(format!("takes its value from {whole}, which is not read")),
            };
            let found = found.ok_or_else(|| format!("needs {whole}, which is not set"))?;
            value.replace_range(start..=end, &found);
            if value.len() > LONGEST_VALUE {
                break;
            }
        }
        Err("has placeholders without end".into())
    }
}

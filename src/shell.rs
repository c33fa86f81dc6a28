//! Takes a shell's command line apart. Nothing in it is run.

use std::mem;

#[derive(Debug, Default, PartialEq)]
pub struct Command {
    /// With no redirections. A `$` that the shell would leave alone is doubled.
    text: String,
    /// As they were written.
    pub redirections: Vec<String>,
    has_substitution: bool,
    /// The length of the line from its start on.
    from_end: usize,
    /// It writes into a pipe, or it runs in the background.
    runs_beside: bool,
}

impl Command {
    pub fn as_written(&self) -> String {
        self.text.trim().replace("$$", "$")
    }

    /// With its variables as they were written.
    pub fn plain_words(&self) -> Vec<String> {
        shlex::split(&self.text).unwrap_or_default()
    }

    pub fn words(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Vec<String>, String> {
        if self.has_substitution {
            return Err(
                "takes a value from another command, which is not run; write the value in its place".into()
            );
        }
        let expanded = shellexpand::env_with_context(&self.text, |name| variable(name).map(Some).ok_or(()));
        let expanded = expanded.map_err(|unset| {
            format!(
                "needs ${}, which is not set; import with the variables that production has",
                unset.var_name
            )
        })?;
        shlex::split(&expanded).ok_or_else(|| "has an open quote".into())
    }
}

/// Splits it at `;`, `&`, `&&`, `|` and `||`. None if it has an open quote.
pub fn commands(line: &str) -> Option<Vec<Command>> {
    let (mut commands, mut command, mut rest) = (Vec::new(), Command::default(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        command.from_end = command.from_end.max(rest.len());
        if let Some(operator) = redirection_length(rest) {
            let target = rest[operator..].trim_start();
            let after = take_word(target, &mut Command::default())?;
            command.redirections.push(rest[..rest.len() - after.len()].into());
            rest = after;
        } else if let Some(after) = ["&&", "||", ";", "&", "|"].iter().find_map(|it| rest.strip_prefix(it)) {
            command.runs_beside = rest.len() - after.len() == 1 && !rest.starts_with(';');
            commands.push(mem::take(&mut command));
            rest = after;
        } else {
            rest = take_word(rest, &mut command)?;
            command.text.push(' ');
        }
        rest = rest.trim_start();
    }
    commands.push(command);
    commands.retain(|command| !command.text.is_empty());
    Some(commands)
}

/// The line, changed so that its last command takes the shell's place, and so gets the shell's signals.
pub fn ending_in_exec(line: &str) -> Result<String, &'static str> {
    let commands = commands(line).ok_or("the command has an open quote")?;
    let last = commands.last().ok_or("the command is missing")?;
    let words = last.plain_words();
    let first = words.first().map_or("", String::as_str);
    if commands.iter().any(|it| it.runs_beside) || ["done", "fi", "esac", "}", ")"].contains(&first) {
        return Err("no signal would reach a command in a pipe, in a block or in the background; \
                    put that in a script which ends with `exec`");
    }
    let (before, own) = line.split_at(line.len() - last.from_end);
    let plain = words.iter().find(|word| assignment(word).is_none());
    Ok(if plain.is_some_and(|word| word == "exec") {
        line.to_owned()
    } else {
        format!("{before}exec env {own}")
    })
}

/// The words of a line that needs nothing of a shell but its quotes and its variables.
pub fn plain_command(line: &str, variable: impl Fn(&str) -> Option<String>) -> Option<Vec<String>> {
    let [command] = &commands(line)?[..] else { return None };
    let words = command.words(variable).ok()?;
    let first = words.first()?;
    let is_plain = command.redirections.is_empty() && !line.contains(['*', '?', '~']);
    (is_plain && assignment(first).is_none() && !["exec", "env"].contains(&first.as_str())).then_some(words)
}

pub fn assignment(word: &str) -> Option<(&str, &str)> {
    word.split_once('=').filter(|(name, _)| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_'))
}

/// Of the operator that `text` starts with, such as `>>`, `2>&` or `&>`.
fn redirection_length(text: &str) -> Option<usize> {
    let arrows = text.strip_prefix('&').unwrap_or(text.trim_start_matches(|it: char| it.is_ascii_digit()));
    let rest = arrows.strip_prefix(['<', '>'])?.trim_start_matches(['<', '>']);
    Some(text.len() - rest.strip_prefix(['&', '|']).unwrap_or(rest).len())
}

/// Adds it to `command`, and returns what follows it.
fn take_word<'a>(text: &'a str, command: &mut Command) -> Option<&'a str> {
    let (mut quote, mut depth, mut is_escaped) = (None, 0_usize, false);
    for (at, letter) in text.char_indices() {
        let is_literal = mem::take(&mut is_escaped) || quote == Some('\'') && letter != '\'';
        match letter {
            '$' if is_literal => command.text.push('$'),
            _ if is_literal => {}
            '\\' => is_escaped = true,
            '\'' | '"' | '`' if quote == Some(letter) => quote = None,
            '\'' | '"' | '`' if quote.is_none() => quote = Some(letter),
            '(' if text[..at].ends_with('$') || depth > 0 => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ if quote.is_some() || depth > 0 => {}
            _ if letter.is_whitespace() || ";&|<>".contains(letter) => return Some(&text[at..]),
            _ => {}
        }
        command.has_substitution |= depth > 0 || letter == '`' && !is_literal;
        command.text.push(letter);
    }
    quote.is_none().then_some("")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(line: &str) -> Vec<(Vec<String>, Vec<String>)> {
        let words = |command: &Command| command.words(|name| (name == "A").then(|| "1".into())).unwrap();
        commands(line).unwrap().iter().map(|it| (words(it), it.redirections.clone())).collect()
    }

    #[test]
    fn operators_need_no_spaces() {
        let parts = parts("a 2 x>log 2>&1|b&&c &>> 'my log' <in;d # e; f");
        let words: Vec<_> = parts.iter().map(|(words, _)| words.join(" ")).collect();
        assert_eq!(words, ["a 2 x", "b", "c", "d"]);
        assert_eq!(parts[0].1, [">log", "2>&1"]);
        assert_eq!(parts[2].1, ["&>> 'my log'", "<in"]);
    }

    #[test]
    fn quotes_hide_operators_and_single_ones_hide_variables() {
        let parts = parts(r#"a '$A > b' "$A|${B:-2}" \$A\;"#);
        assert_eq!(parts, [(["a", "$A > b", "1|2", "$A;"].map(String::from).to_vec(), Vec::new())]);
    }

    #[test]
    fn the_last_command_takes_the_shells_place_if_it_can() {
        let lines = ["cd x && A=1 b 2>&1 # c", "a; exec b", "a | b", "a &", "while :; do a; done"];
        let changed = lines.map(|line| ending_in_exec(line).unwrap_or_default());
        assert_eq!(changed, ["cd x && exec env A=1 b 2>&1 # c", "a; exec b", "", "", ""]);
    }

    #[test]
    fn what_cannot_be_known_is_an_error() {
        for (line, cause) in
            [("a $(b | c)", "another command"), ("a \"`b`\"", "another command"), ("a $B", "$B")]
        {
            assert!(commands(line).unwrap()[0].words(|_| None).unwrap_err().contains(cause), "{line}");
        }
        assert_eq!(commands("a 'b"), None);
    }
}

//! Finds the command that a shell is started to run. Any other word may be a secret.

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];
/// These come before a command, as do options, numbers and assignments.
const PREFIXES: [&str; 12] = [
    "!", "{", "command", "do", "else", "env", "exec", "if", "nice", "then", "timeout", "until",
];
/// A statement that starts with one of these only prepares the check, or looks at its result.
const ASIDES: [&str; 19] = [
    "[", "[[", "}", ".", "awk", "cat", "cd", "done", "echo", "exit", "export", "fi", "for", "grep",
    "printf", "set", "source", "test", "unset",
];

fn name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `None` if `file` is no shell, or if its command is not plain to see.
pub fn command(file: &[u8], arguments: &[u8]) -> Option<String> {
    let arguments = String::from_utf8_lossy(arguments);
    let mut words = arguments.split('\0').skip(1);
    let script = words.find(|word| !word.is_empty() && !word.starts_with('-'));
    let is_a_shell = SHELLS.contains(&name(&String::from_utf8_lossy(file)));
    let script = unquoted(script.filter(|_| is_a_shell)?);
    // What follows a here-document's mark is text, and no code.
    let lines = script.split("<<").next()?.lines();
    let code = lines.filter_map(|line| line.split('#').next());
    let statements = code.flat_map(|line| line.split([';', '|', '&', '(', ')', '`']));
    let mut commands = statements.filter_map(|statement| {
        statement.split_whitespace().find(|word| {
            let is_a_setting =
                word.contains('=') || word.starts_with(|it: char| it == '-' || it.is_ascii_digit());
            !is_a_setting
                && !PREFIXES.contains(word)
                && !word.chars().all(|it| it.is_ascii_uppercase())
        })
    });
    let is_plain = |word: &str| {
        word.chars()
            .all(|it| it.is_ascii_alphanumeric() || "_-+./".contains(it))
    };
    let found = commands.find(|word| is_plain(word) && !ASIDES.contains(word))?;
    Some(name(found).into())
}

/// With a mark that no command has in place of all that is quoted or escaped.
fn unquoted(script: &str) -> String {
    let (mut code, mut quote, mut is_escaped) = (String::new(), None, false);
    for letter in script.chars() {
        match letter {
            _ if std::mem::take(&mut is_escaped) => code.extend((letter != '\n').then_some('"')),
            '\\' if quote != Some('\'') => is_escaped = true,
            _ if quote.is_some() => quote = quote.filter(|it| *it != letter),
            '\'' | '"' => {
                quote = Some(letter);
                code.push('"');
            }
            _ => code.push(letter),
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use super::command;

    #[test]
    fn the_command_is_found_and_no_other_word_is_taken_for_it() {
        for (arguments, expected) in [
            (
                "-c\0exec pg_isready -U \"postgres\" -h 127.0.0.1",
                Some("pg_isready"),
            ),
            (
                "-c\0/health/ping_liveness_local.sh 5",
                Some("ping_liveness_local.sh"),
            ),
            ("/scripts/ready.sh\0hunter2", Some("ready.sh")),
            (
                "-ec\0. /opt/env.sh\n# one; two\nif [[ -f \"$F\" ]]; then\n p=$(cat \"$F\")\nfi\nmysqladmin status",
                Some("mysqladmin"),
            ),
            (
                "-c\0r=$(timeout -s KILL 5 redis-cli ping 2>&1)",
                Some("redis-cli"),
            ),
            ("-c\0PASS='a; hunter2 b' psql -c 'select 1'", Some("psql")),
            ("-c\0PASS=a\\;hunter2 psql", Some("psql")),
            ("-c\0echo hunter2 | nc localhost 2181", Some("nc")),
            ("-c\0cat <<END | sh\nhunter2\nEND", None),
            ("-c\0PASS=\"cut short; hunter2", None),
        ] {
            let found = command(b"/bin/bash", format!("bash\0{arguments}\0").as_bytes());
            assert_eq!(found.as_deref(), expected, "{arguments}");
        }
        assert_eq!(
            command(b"/bin/redis-cli", b"redis-cli\0-a\0hunter2\0"),
            None
        );
    }
}

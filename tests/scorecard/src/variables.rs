//! The environment of a recipe's commands.

use std::path::Path;
use std::process::Command;

use crate::scenario::Settings;

/// Of two variables with one name, the later wins.
pub type Env = Vec<(&'static str, String)>;

/// Replaces each `${NAME}` that `env` has.
pub fn fill(template: &str, env: &Env) -> String {
    (env.iter().rev()).fold(template.into(), |text, (name, value)| {
        text.replace(&format!("${{{name}}}"), value)
    })
}

pub fn extend(env: &mut Env, settings: Settings) {
    for (name, template) in settings {
        let value = fill(template, env);
        env.push((name, value));
    }
}

/// Keeps whatever a program writes in `dir`.
pub fn homes(dir: &Path) -> Env {
    let names = ["HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];
    names.map(|name| (name, dir.display().to_string())).into()
}

pub fn shell(line: &str, dir: &Path, env: &Env) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", line]).current_dir(dir);
    command.envs(env.iter().cloned());
    command
}

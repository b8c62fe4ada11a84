//! Checks GitHub's workflows with actionlint, and their scripts with ShellCheck.

use std::process::Command;

use crate::command::{self, CommandExt};
use crate::conda;
use crate::test::Tally;
use crate::workspace::Workspace;

const ACTIONLINT: &str = "1.7.12";
const SHELLCHECK: &str = "0.11.0";
const WORKFLOW: &str = ".github/workflows/ci.yaml";

pub fn lint(workspace: &Workspace, tally: &mut Tally) {
    let title = "actionlint";
    if command::find("micromamba").is_none() {
        let reason = "it comes from conda-forge; install micromamba and put it on PATH";
        return tally.lack(title, reason);
    }
    tally.step(title, || {
        Command::new(conda::package("actionlint", ACTIONLINT)?.join("bin/actionlint"))
            .current_dir(&workspace.root)
            .arg("-shellcheck")
            .arg(conda::environment("shellcheck", SHELLCHECK)?.join("bin/shellcheck"))
            .arg(WORKFLOW)
            .run()
    });
}

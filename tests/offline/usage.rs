//! The command line.

use anyhow::{Result, ensure};
use throttletrace_tests::product;

#[test]
fn usage_errors_exit_2() -> Result<()> {
    // No such target exists, so nothing is traced even if one of these is accepted.
    for (arguments, hint) in [
        ("", "--cgroup"),
        ("--json", "--cgroup"),
        ("--cgroup", "--cgroup"),
        ("--no-such-flag", "--no-such-flag"),
        ("no-such-command", "no-such-command"),
        ("--cgroup no-such-pod --duration soon", "--duration"),
        ("--cgroup no-such-pod --hooks all", "tracepoints"),
        ("--cgroup no-such-pod --fail-on never", "throttling"),
        ("report", "FILE"),
        ("report capture.jsonl --cgroup no-such-pod", "--cgroup"),
    ] {
        let finished = product::run(product::command()?.args(arguments.split_whitespace()))?;
        finished.exits(2)?.says(&[hint])?;
        ensure!(finished.stdout.is_empty(), "{arguments}: {finished}");
    }
    Ok(())
}

#[test]
fn help_names_the_commands_and_flags() -> Result<()> {
    let finished = product::run(product::command()?.arg("--help"))?;
    finished.exits(0)?;
    let words = "report check demo --cgroup --duration --json --capture --hooks --fail-on";
    words
        .split(' ')
        .try_for_each(|word| finished.prints(&[word]).map(drop))
}

#[test]
fn version_is_the_workspace_version() -> Result<()> {
    let finished = product::run(product::command()?.arg("--version"))?;
    finished
        .exits(0)?
        .prints(&[concat!("throttletrace ", env!("CARGO_PKG_VERSION"))])?;
    Ok(())
}

#[test]
fn the_manual_and_the_completions_cover_every_command() -> Result<()> {
    for arguments in [
        &["man"][..],
        &["completions", "bash"],
        &["completions", "zsh"],
        &["completions", "fish"],
    ] {
        let finished = product::run(product::command()?.args(arguments))?;
        let text = finished.exits(0)?.stdout.replace("\\-", "-");
        for word in ["record", "compare", "max-size", "what-if", "cgroup"] {
            ensure!(text.contains(word), "{arguments:?} lacks {word}");
        }
    }
    Ok(())
}

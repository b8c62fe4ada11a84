//! The manual shows what the product prints, and commands that the cluster test runs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use throttletrace_tests::product;

const PROMPT: &str = "```console\n$ throttletrace ";
const WALKTHROUGH: &str = "docs/walkthrough.md";

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(root().join(path)).with_context(|| format!("cannot read {path}"))
}

/// The page, with what the command of each console block prints today.
fn renewed(page: &str) -> Result<String> {
    let mut parts = page.split(PROMPT);
    let mut out = String::from_iter(parts.next());
    for part in parts {
        let (arguments, rest) = part.split_once('\n').context("a block has no end")?;
        let (_, after) = rest.split_once("```\n").context("a block has no end")?;
        let mut command = product::command()?;
        let run = product::run(command.args(arguments.split(' ')).current_dir(root()))?;
        out += &format!("{PROMPT}{arguments}\n{}```\n{after}", run.exits(0)?.stdout);
    }
    Ok(out)
}

#[test]
fn its_reports_are_todays() -> Result<()> {
    for name in ["README.md", WALKTHROUGH] {
        let page = read(name)?;
        ensure!(page.contains(PROMPT), "{name} shows no report");
        let today = renewed(&page)?;
        if env::var_os("THROTTLETRACE_WRITE_DOCS").is_some() {
            fs::write(root().join(name), &today)?;
        }
        ensure!(
            read(name)? == today,
            "the report in {name} is out of date: run this test with THROTTLETRACE_WRITE_DOCS=1"
        );
    }
    Ok(())
}

/// Each on one line, with single spaces.
fn commands(script: &str) -> Vec<String> {
    let script = script.replace("\\\n", " ").replace("|\n", "| ");
    let one = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    Vec::from_iter(script.lines().map(one))
}

/// A stage's command without the test's own folders and wrappers, as a reader would type it.
fn as_typed(command: &str) -> String {
    let command = match command.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["start_tracer", folder, rest] => format!("{rest} --capture {folder}/capture.jsonl"),
        ["record", _, rest] => rest.into(),
        _ => command.into(),
    };
    let differences = [
        (r#""${PLUGIN[@]}""#, "kubectl throttletrace"),
        ("/job/", ""),
        ("/capture.jsonl", ""),
        (" --json", ""),
    ];
    (differences.iter()).fold(command, |command, (from, to)| command.replace(from, to))
}

#[test]
fn the_cluster_test_runs_the_walkthrough_in_order() -> Result<()> {
    let script = read("tests/cluster/guest/cluster/job/stages/workload.sh")?;
    let run = Vec::from_iter(commands(&script).iter().map(|it| as_typed(it)));
    let page = read(WALKTHROUGH)?;
    let blocks = page.split("```sh\n").skip(1);
    let blocks = blocks.filter_map(|block| block.split("```").next());
    let shown = Vec::from_iter(blocks.flat_map(commands));
    let last = shown.last().context("it shows no command")?;
    ensure!(last.contains(" compare "), "it ends with {last}");
    let mut later = run.iter();
    for command in &shown {
        ensure!(
            later.any(|it| it == command),
            "no stage goes on to run: {command}"
        );
    }
    Ok(())
}

/// The Rust code below `folder`, with the lines of each string joined.
fn source(folder: &Path) -> Result<String> {
    let mut code = String::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            code += &source(&path)?;
        } else if path.extension() == Some("rs".as_ref()) && !path.ends_with("tests.rs") {
            code.extend(fs::read_to_string(path)?.split("\\\n").map(str::trim_start));
        }
    }
    Ok(code)
}

#[test]
fn each_message_that_is_explained_is_one_that_is_printed() -> Result<()> {
    let (code, page) = (
        source(&root().join("agent"))?,
        read("docs/troubleshooting.md")?,
    );
    let cells = page.lines().filter_map(|row| row.split('|').nth(1));
    // Those of other programs say where they are from.
    let ours = cells.filter(|cell| !cell.contains("`, from "));
    let messages = Vec::from_iter(ours.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    let stale = Vec::from_iter(messages.iter().filter(|it| !code.contains(**it)));
    ensure!(!messages.is_empty() && stale.is_empty(), "{stale:#?}");
    Ok(())
}

//! Every kernel, cgroup mode and hook set: the table of docs/results/platforms.md.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::Result;

use super::{Cgroup, Run, Setting, name};
use crate::command::Transcript;
use crate::guest::{Arch, Kernel};
use crate::test::{Hooks, KNOWN_MISS, Live, Tally};
use crate::workspace::Workspace;
use crate::{cache, files};

/// Each needs a trace of its own, which is slow to start under emulation.
const SKIPPED: [&str; 2] = ["windows_longer_than_a_period", "among_many_cgroups"];
const HEADING: &str = "\
| Kernel | Architecture | cgroup | Hooks | Setting | Largest error | Beside `auto` | Cause tests |
|---|---|---|---|---|---|---|---|
";

fn rows() -> Vec<Run> {
    use Hooks::{Auto, Functions, Kprobes, Tracepoints};
    let row = |kernel, cgroup, hooks, setting| {
        let plain = setting == Setting::Plain;
        let filters = [
            ("windows::", true),
            ("causes::", true),
            (
                "skipped_hooks::no_window",
                plain && matches!(hooks, Kprobes | Auto),
            ),
            (
                "skipped_hooks::accept",
                plain && !matches!(hooks, Tracepoints),
            ),
            ("idle::every_kind", plain && matches!(cgroup, Cgroup::V2)),
            (
                "idle_stalls::throttled",
                plain && matches!(cgroup, Cgroup::V2),
            ),
            // This guest preempts tasks in hooks.
            ("skipped_hooks::no_probe", matches!(kernel, Kernel::V7)),
        ];
        let filters = filters.into_iter().filter(|(_, applies)| *applies);
        Run {
            kernel,
            cgroup,
            hooks,
            setting,
            skip: SKIPPED.map(String::from).into(),
            filters: filters.map(|(filter, _)| filter.into()).collect(),
        }
    };
    let mut rows = Vec::new();
    for (kernel, offered) in [
        (Kernel::V5_10, &[Functions, Kprobes][..]),
        (Kernel::V6_1, &[Functions, Kprobes]),
        (Kernel::V6_12, &[Functions, Kprobes, Tracepoints]),
        (Kernel::V6_18, &[Functions, Kprobes, Tracepoints]),
        (Kernel::V7, &[Functions, Kprobes, Tracepoints]),
        // `auto` must find out for itself that only kprobes work.
        (Kernel::V6_1Arm64, &[Auto]),
    ] {
        for cgroup in [Cgroup::V1, Cgroup::V2] {
            rows.extend(
                offered
                    .iter()
                    .map(|hooks| row(kernel, cgroup, *hooks, Setting::Plain)),
            );
        }
    }
    let unusual = <Setting as clap::ValueEnum>::value_variants()
        .iter()
        .skip(1);
    rows.extend(unusual.map(|setting| row(Kernel::V6_12, Cgroup::V2, Auto, *setting)));
    rows
}

pub fn run(workspace: &Workspace, resume: bool, write_docs: bool, tally: &mut Tally) -> Result<()> {
    let mut table = String::from(HEADING);
    let builds = [
        Live::build(workspace, Arch::Amd64)?,
        Live::build(workspace, Arch::Arm64)?,
    ];
    for row in rows() {
        let live = &builds[usize::from(row.kernel.arch() == Arch::Arm64)];
        let passed = cache::name_for(&row.name(), files::read(&live.product)?);
        let passed = workspace.target.join("guest/passed").join(passed);
        let mut output = String::new();
        tally.suite(&row.to_string(), || {
            let transcript = match files::read_text(&passed) {
                Ok(stdout) if resume => Transcript {
                    stdout,
                    status: ExitStatus::from_raw(0),
                },
                _ => row.boot(workspace, live)?,
            };
            if transcript.status.success() {
                files::write(&passed, &transcript.stdout)?;
            }
            output.clone_from(&transcript.stdout);
            Ok(transcript)
        });
        table += &line(&row, &output);
    }
    print!("\n{table}");
    if write_docs {
        files::fill_in(
            &workspace.root.join("docs/results/platforms.md"),
            "vm",
            &table,
        )?;
    }
    Ok(())
}

/// The largest of the errors that the tests in `lines` printed, as `(+12 ns in 3400 ms)`.
fn largest_error<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let errors = lines.flat_map(|line| line.split('(')).filter_map(|part| {
        let (error_ns, rest) = part.split_once(" ns in ")?;
        let total_ms: f64 = rest.split_once(" ms)")?.0.parse().ok()?;
        Some(error_ns.parse::<f64>().ok()?.abs() / (total_ms * 1e4))
    });
    match errors.max_by(f64::total_cmp) {
        None => "not measured".into(),
        Some(0.0) => "0".into(),
        Some(..0.0001) => "under 0.0001%".into(),
        Some(percent) => format!("{percent:.4}%"),
    }
}

fn line(row: &Run, output: &str) -> String {
    let tests = |prefix: &'static str| output.lines().filter(move |line| line.starts_with(prefix));
    let passed = |prefix| tests(prefix).filter(|line| line.ends_with(" ok")).count();
    let release = output
        .split_once("Linux ")
        .and_then(|(_, rest)| rest.split_once("-cloud"));
    let release = release.map_or(row.kernel.to_string(), |(release, _)| release.into());
    let (arch, hooks) = match row.kernel.arch() {
        Arch::Amd64 => ("x86-64", row.hooks.to_string()),
        Arch::Arm64 if output.contains("kprobes on") => ("arm64", "auto, as kprobes".into()),
        Arch::Arm64 => ("arm64", row.hooks.to_string()),
    };
    const TWO_COPIES: &str = "test windows::two_copies";
    let results = if passed("test preflight::it_refuses") > 0 {
        "refuses, with the remedy | - | -".into()
    } else {
        let exact = tests("test windows::")
            .filter(|line| !line.contains("two_copies") && !line.contains("mid_throttle"));
        let failed = if output.contains("test result: ok") {
            ""
        } else {
            "; **the row failed**"
        };
        let causes = format!(
            "{} of {}",
            passed("test causes::"),
            tests("test causes::")
                .filter(|line| !line.contains(KNOWN_MISS))
                .count()
        );
        format!(
            "{} | {} | {causes}{failed}",
            largest_error(exact),
            largest_error(tests(TWO_COPIES))
        )
    };
    let setting = if row.setting == Setting::Plain {
        String::new()
    } else {
        name(row.setting)
    };
    format!(
        "| {release} | {arch} | {} | {hooks} | {setting} | {results} |\n",
        name(row.cgroup)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_the_worst_error_and_shows_a_failure() {
        let output = "Linux 5.10.0-32-cloud-amd64, cgroup v1\n\
                      test windows::a ... (+0 ns in 5000 ms) (-1000000 ns in 2000 ms) ok\n\
                      test windows::two_copies_agree ... (+0 ns in 5000 ms) ok\n\
                      test causes::a ... ok\ntest causes::b ... FAILED\ntest result: FAILED.";
        assert_eq!(
            line(&rows()[0], output),
            "| 5.10.0-32 | x86-64 | v1 | functions |  | 0.0500% | 0 | 1 of 2; **the row failed** |\n"
        );
    }
}

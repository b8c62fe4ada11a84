//! The short text, `--details` and the page say the same of each container, on every saved capture.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::ensure_eq;

use crate::{for_each_saved_capture, items, report_on};

/// What one form of the report says of a container.
#[derive(Debug, Default, PartialEq)]
struct Said {
    verdict: String,
    /// Each with its command, if it has one.
    fixes: Vec<String>,
    causes: Vec<String>,
}

/// Lines break anywhere, even within a name or a quoted command.
fn squeezed(text: &str) -> String {
    let text = text.replace("'\\\n'", "").replace("\\\n", "");
    text.split_whitespace().collect()
}

/// What lies between each `open` and the next `close`.
fn between<'a>(text: &'a str, open: &str, close: &str) -> Vec<&'a str> {
    let parts = text.split(open).skip(1);
    parts.filter_map(|it| it.split(close).next()).collect()
}

/// The text of markup that starts within a tag.
fn unmarked(markup: &str) -> String {
    let text = String::from_iter(
        markup
            .split('<')
            .filter_map(|it| Some(it.split_once('>')?.1)),
    );
    let entities = [
        ("&quot;", "\""),
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&amp;", "&"),
    ];
    squeezed(
        &entities
            .iter()
            .fold(text, |text, (from, to)| text.replace(from, to)),
    )
}

/// `kind` is `container` or `workload`.
fn on_the_page(page: &str, kind: &str) -> BTreeMap<String, Said> {
    let all = |markup, open, close| {
        Vec::from_iter(between(markup, open, close).into_iter().map(unmarked))
    };
    let section = |markup| {
        let verdict = [
            all(markup, r#"<p class="verdict""#, "</p>"),
            all(page, "<h1", "</h1>"),
        ];
        let fixes = between(markup, r#"<div class="advice">"#, "</ol>");
        let findings = between(markup, r#"<ul class="findings">"#, "</ul>");
        let said = Said {
            verdict: verdict.concat().swap_remove(0),
            fixes: fixes
                .iter()
                .flat_map(|it| all(it, "<li", "</li>"))
                .collect(),
            causes: (findings
                .iter()
                .flat_map(|it| all(it, r#"<span class="badge"#, "</span>")))
            .collect(),
        };
        (all(markup, "<h2", "</h2>").concat(), said)
    };
    let sections = between(page, &format!(r#"<section class="{kind}""#), "</section>");
    sections.into_iter().map(section).collect()
}

/// Splits `text` before each line that `starts` something.
fn blocks(text: &str, starts: impl Fn(&str) -> bool) -> Vec<String> {
    let mut blocks: Vec<String> = Vec::new();
    for line in text.split_inclusive('\n') {
        match blocks.last_mut().filter(|_| !starts(line)) {
            Some(block) => *block += line,
            None => blocks.push(line.into()),
        }
    }
    blocks
}

fn in_details(text: &str, label: &str, is_alone: bool) -> Result<Said> {
    let paragraphs = Vec::from_iter(text.split("\n\n"));
    let lead = format!("{label}:");
    // The first is the answer, which may start with the same name.
    let verdict = match is_alone {
        true => paragraphs.first().map(|it| squeezed(it)),
        false => (paragraphs.iter().skip(1))
            .find_map(|it| Some(squeezed(it).strip_prefix(&lead)?.to_owned())),
    };
    let titles = [
        format!("Whattochangein{label}1."),
        format!("Next,for{label}1."),
    ];
    let is_own = |it: &&&str| titles.iter().any(|title| squeezed(it).starts_with(title));
    let is_item = |line: &str| {
        line.get(..3)
            .is_some_and(|it| it.trim().parse::<u8>().is_ok())
    };
    let fixes = blocks(paragraphs.iter().find(is_own).unwrap_or(&""), is_item);
    let fixes = fixes.iter().skip(1).filter_map(|it| it.split_once('.'));
    let own = match is_alone {
        true => text,
        false => text
            .rsplit(&format!("\n\n{label}: "))
            .next()
            .unwrap_or_default(),
    };
    let own = own
        .split(&format!("\n  {label} "))
        .next()
        .unwrap_or_default();
    let cause = |item: &String| {
        let item = squeezed(item);
        let (_, rest) = item
            .split_once("failure:")
            .or(item.split_once("failures:"))?;
        // An address has dots too, but each is followed by a digit.
        let mut ends = rest.match_indices('.').map(|(at, _)| at);
        let end = ends.find(|at| !rest[at + 1..].starts_with(|c: char| c.is_ascii_digit()))?;
        Some(rest[..end].to_owned())
    };
    let items = blocks(own, |line| line.starts_with("  - "));
    Ok(Said {
        verdict: verdict.context("--details has no verdict")?,
        fixes: fixes.map(|(_, text)| squeezed(text)).collect(),
        causes: items.iter().skip(1).filter_map(cause).collect(),
    })
}

/// The short text gives the gist of each fix, in the same order.
fn has_the_gists(block: &str, fixes: &[String]) -> Result<()> {
    let mut fixes = fixes.iter();
    for part in blocks(block, |line| !line.starts_with([' ', '\''])) {
        let (label, text) = part.split_at_checked(9).unwrap_or_default();
        let mut next = || fixes.next().with_context(|| format!("only it has {text}"));
        match label.trim() {
            "Do this" | "And" | "Or" => {
                let (fix, text) = (next()?, squeezed(text));
                let action = part
                    .split(". ")
                    .next()
                    .unwrap_or_default()
                    .split(".\n")
                    .next();
                let action = squeezed(&action.unwrap_or_default()[9..]);
                ensure!(fix.starts_with(&action), "{action} is not {fix}");
                let pasted = fix.find("kubectl-n").map_or("", |at| &fix[at..]);
                ensure!(
                    text.contains(pasted) && text.contains("kubectl-n") != pasted.is_empty(),
                    "{text} is not {fix}"
                );
            }
            "Also" => {
                for name in text.replace("(see", "").split(';') {
                    let (fix, mut words) =
                        (next()?.to_lowercase(), name.split_whitespace().skip(1));
                    let is_named = words.any(|it| it.len() > 3 && fix.contains(&it.to_lowercase()));
                    ensure!(is_named, "{name} is not {fix}");
                }
            }
            "Stopgap" => {
                let words = Vec::from_iter(text.split_whitespace()).join(" ");
                for timeout in between(&words, "A timeout of ", " may end")
                    .concat()
                    .split(" and ")
                {
                    let (seconds, probe) = timeout.split_once(" s for ").context("no timeout")?;
                    let expected = squeezed(&format!("of {probe} to {seconds}."));
                    ensure!(next()?.contains(&expected), "no stopgap is {expected}");
                }
            }
            _ => {}
        }
    }
    ensure_eq!(fixes.next(), None::<&String>, "what it leaves out");
    Ok(())
}

fn agrees_in_short(text: &str, page: &str, label: &str, said: &Said) -> Result<()> {
    // A container that it does not explain has the line of the page's overview.
    let rows = between(page, "<li data-pod=", "</li>")
        .into_iter()
        .map(unmarked);
    let mut summaries =
        rows.filter_map(|row| Some(format!("{label}:{}.", row.strip_prefix(label)?)));
    if summaries.any(|line| squeezed(text).contains(&line)) {
        return Ok(());
    }
    let verdict = format!("{label}:{}", said.verdict);
    let starts = (text.match_indices(label).map(|(at, _)| &text[at..]))
        .filter(|it| squeezed(it).starts_with(&verdict));
    let own = starts.last().context("it has another verdict")?;
    let (fixes, evidence) = own.split_once("\nBecause").context("it has no evidence")?;
    has_the_gists(fixes, &said.fixes)?;
    let evidence = squeezed(evidence.split("\n\n").next().unwrap_or_default());
    for cause in said.causes.iter().take(6) {
        ensure!(evidence.contains(cause), "it has no row for {cause}");
    }
    Ok(())
}

fn agree(capture: &Path) -> Result<()> {
    let dir = TempDir::new()?;
    let file = dir.path().join("page.html");
    let short = report_on(capture, &["--html", &file.to_string_lossy()])?.stdout;
    let details = report_on(capture, &["--details"])?.stdout;
    let json = report_on(capture, &["--json"])?.report()?.json;
    let page = fs::read_to_string(file)?;
    let [containers, workloads] = ["container", "workload"].map(|it| on_the_page(&page, it));
    let several = || items(&json["workloads"]).filter(|it| items(&it["pods"]).count() > 1);
    let is_a_replica = |pod: &Value| several().any(|it| items(&it["pods"]).any(|own| own == pod));
    for (label, said) in &workloads {
        let (fixes, _) = short
            .split_once("\nBecause")
            .context("it has no evidence")?;
        has_the_gists(fixes, &said.fixes)?;
        let listed = String::from_iter((1..).zip(&said.fixes).map(|(n, it)| format!("{n}.{it}")));
        ensure!(
            squeezed(&details).contains(&format!("{label}{listed}")),
            "{details}"
        );
        ensure!(
            [&short, &details]
                .iter()
                .all(|it| squeezed(it).starts_with(&said.verdict))
        );
    }
    ensure!(!containers.is_empty(), "the page has no container");
    for (label, said) in &containers {
        ensure_eq!(
            &in_details(&details, label, containers.len() == 1)?,
            said,
            "{label}"
        );
        // Its workload has the fixes, and it has a row.
        if label
            .split('/')
            .nth(1)
            .is_some_and(|it| is_a_replica(&it.into()))
        {
            ensure!(said.fixes.is_empty(), "{label} has fixes of its own");
            continue;
        }
        agrees_in_short(&short, &page, label, said)
            .with_context(|| format!("{label} in:\n{short}"))?;
        ensure!(
            said.causes.is_empty() || !said.fixes.is_empty(),
            "{label} has no next step"
        );
    }

    // Such as a doubt that only the page raises.
    for finding in between(&page, r#"<ul class="findings">"#, "</ul>") {
        for markup in between(finding, ": </span", "</li>") {
            let (text, all) = (unmarked(markup), squeezed(&details));
            ensure!(all.contains(&text), "only the page says {text}");
        }
    }

    // The three could agree and still all leave something out, or make it up.
    let fixes = Vec::from_iter(
        containers
            .values()
            .chain(workloads.values())
            .flat_map(|it| &it.fixes),
    );
    let of_one_pod = items(&json["advice"]).filter(|it| !is_a_replica(&it["pod"]));
    for advice in of_one_pod.chain(several().flat_map(|it| items(&it["advice"]))) {
        let text = squeezed(advice["text"].as_str().context("no text")?);
        ensure!(
            fixes.iter().any(|it| it.starts_with(&text)),
            "none says {text}"
        );
    }
    for label in containers.keys() {
        let is_own = |it: &&Value| {
            label.ends_with(&format!("{}/{}", it["pod"], it["container"]).replace('"', ""))
        };
        let own = Vec::from_iter(items(&json["cgroups"]).filter(is_own));
        if !own.is_empty() && own.iter().all(|it| it["stalled_ns"] == 0) {
            let lines = short
                .lines()
                .filter(|it| it.contains(&format!(" {label}: ")));
            let all = squeezed(&String::from_iter(lines)) + &containers[label].verdict;
            ensure!(!all.contains("ofperiods"), "{label} had no stall: {all}");
        }
    }
    Ok(())
}

#[test]
fn each_container_has_one_verdict_and_one_list_of_fixes() -> Result<()> {
    for_each_saved_capture(agree)
}

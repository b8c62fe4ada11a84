//! The report as one page that needs nothing else. Only the timelines need its script.

mod advice;
mod container;
mod data;
mod histogram;
mod parts;
mod summary;
mod workload;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, PreEscaped, html};
use sha2::{Digest, Sha256};

use crate::{
    escape::printable,
    render::view::View,
    report::{Container, Report},
};

const MAX_SHOWN: usize = 30;

const STYLE: &str = include_str!("assets/page.css");
/// The files share one scope, and the last starts the page.
const SCRIPT: &str = concat!(
    "'use strict';\n",
    include_str!("assets/dom.js"),
    include_str!("assets/words.js"),
    include_str!("assets/series.js"),
    include_str!("assets/view.js"),
    include_str!("assets/marks.js"),
    include_str!("assets/probes.js"),
    include_str!("assets/windows.js"),
    include_str!("assets/usage.js"),
    include_str!("assets/chart.js"),
    include_str!("assets/legend.js"),
    include_str!("assets/detail.js"),
    include_str!("assets/input.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/copy.js"),
    include_str!("assets/address.js"),
    include_str!("assets/main.js"),
);

pub fn html(report: &Report) -> Result<String> {
    let timeline = (report.timeline.as_ref()).context("no timeline was gathered for the page")?;
    let mut view = View::of(report);
    let left_out = view.sections.len().saturating_sub(MAX_SHOWN);
    view.sections.truncate(MAX_SHOWN);
    // Browsers hash a script after turning CRLF, which a Windows checkout may have, into LF.
    let [style, script] = [STYLE, SCRIPT].map(|asset| asset.replace('\r', ""));
    let policy = format!(
        "default-src 'none'; script-src {}; style-src {}; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(&script),
        hash(&style),
    );
    let notes = summary::other_notes(&view, report, timeline, left_out);
    let data = data::json(report, timeline, &view.sections)?;
    let containers = Container::all(report);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "throttletrace: " (printable(&view.subject)) }
                style { (PreEscaped(style)) }
            }
            body {
                (summary::answer(&view, report, notes.len()))
                main {
                    @if let Some(experiment) = &report.experiment { (advice::phases(experiment)) }
                    @for pods in view.workloads.iter().take(MAX_SHOWN) { (workload::section(&view, pods, timeline, &containers)) }
                    @if view.sections.len() > 1 { (container::overview(&view.sections)) }
                    @for (index, section) in view.sections.iter().enumerate() {
                        (container::section(&view, report, section, index))
                    }
                    (summary::notes(&notes))
                }
                (summary::footer(&view))
                script #data type="application/json" { (PreEscaped(data)) }
                script { (PreEscaped(script)) }
            }
        }
    };
    Ok(page.into_string())
}

/// How a Content-Security-Policy names the one script or style that it allows.
fn hash(asset: &str) -> String {
    format!("'sha256-{}'", BASE64_STANDARD.encode(Sha256::digest(asset)))
}

//! What the page says and draws.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use throttletrace_tests::ensure_eq;

use crate::Page;
use crate::browser::Browser;
use crate::story::Story;

const KUBELET: &str = "captures/kubelet-6.12.jsonl.gz";

/// The box around the first chart's pixels that are `near` to one of the style sheet's colours.
/// Left and right are in seconds of a trace of 120.
fn extent(browser: &mut Browser, colour: &str, near: u32) -> Result<[f64; 4]> {
    let found = browser.eval(&format!(
        "(() => {{
            const canvas = document.querySelector('.chart'), {{ width, height }} = canvas;
            const hex = getComputedStyle(document.body).getPropertyValue('--{colour}');
            const wanted = [1, 3, 5].map(at => parseInt(hex.slice(at, at + 2), 16));
            const pixels = canvas.getContext('2d').getImageData(0, 0, width, height).data;
            const is = at => pixels[4 * at + 3] > 250
                && wanted.every((value, channel) => Math.abs(pixels[4 * at + channel] - value) <= {near});
            const xs = [], ys = [];
            for (let at = 0; at < width * height; at++) if (is(at)) xs.push(at % width), ys.push(Math.floor(at / width));
            const {{ left, right }} = timelines[0].chart.view, seconds = x => 120 * (x - left) / (right - left);
            return [seconds(Math.min(...xs)), seconds(Math.max(...xs)), Math.min(...ys), Math.max(...ys)];
        }})()"
    ))?;
    serde_json::from_value(found).with_context(|| format!("nothing has the colour {colour}"))
}

#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn a_burst_is_drawn_where_it_was_in_light_and_dark() -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    let mut browser = page.open()?;
    let mut papers = Vec::new();
    for scheme in ["light", "dark"] {
        browser.prefer(scheme)?;
        papers.push(browser.eval("getComputedStyle(document.body).backgroundColor")?);
        for (colour, near) in [("throttled", 20), ("use", 0)] {
            let [from, to, ..] = extent(&mut browser, colour, near)?;
            let is_right = (from - 60.0).abs() < 0.5 && (to - 70.0).abs() < 0.5;
            ensure!(is_right, "{scheme}: {colour} from {from} s to {to} s");
        }
        // Ten busy seconds are a sixth of a minute.
        let [.., peak, zero] = extent(&mut browser, "use", 0)?;
        let [.., average, _] = extent(&mut browser, "average", 0)?;
        let share = (zero - average) / (zero - peak);
        ensure!((share - 1.0 / 6.0).abs() < 0.04, "{scheme}: {share}");
        browser.screenshot(&format!("burst-{scheme}"))?;
    }
    ensure!(papers[0] != papers[1], "{papers:?}");
    // It opens on the worst probe, the later of two alike.
    browser.shows(".headline", "10:01:06.000: timeout after 1 s")?;
    browser.shows(".path", "throttled\t1.35 s")?;
    let stretches = browser.eval("document.querySelectorAll('.stretch.throttled').length")?;
    ensure_eq!(stretches, 15);
    browser.shows(".histogram.stall", "50 ms to 100 ms\t200")?;
    browser.is_quiet()
}

#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn a_real_incident_is_told_as_the_report_tells_it() -> Result<()> {
    let page = Page::of_saved(KUBELET)?;
    let mut browser = page.open()?;
    ensure_eq!(json!(browser.text("h1")?), page.report["summary"]["answer"]);
    let all = browser.eval("document.body.textContent")?;
    let all = all.as_str().unwrap_or_default();
    ensure_eq!(page.report["restarts"].as_array().map(Vec::len), Some(1));
    for (list, field) in [("restarts", "evidence"), ("notes", "text")] {
        for item in page.report[list].as_array().context("no list")? {
            let text = item[field].as_str().context("no text")?;
            ensure!(all.contains(text), "the page lacks {text:?}");
        }
    }
    browser.shows("main", "container ended")?;
    browser.screenshot("kubelet")?;

    let blind = json!({ "type": "achromatopsia" });
    browser.call("Emulation.setEmulatedVisionDeficiency", blind)?;
    browser.screenshot("kubelet-grey")?;
    browser.resize(400)?;
    let overflow = browser.number("document.documentElement.scrollWidth - innerWidth")?;
    ensure!(
        overflow <= 0.0,
        "a phone must scroll {overflow} px sideways"
    );
    browser.screenshot("kubelet-narrow")?;
    browser.is_quiet()
}

#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn each_outcome_has_a_shape_of_its_own() -> Result<()> {
    let page = Page::of_saved("captures/format-1.jsonl")?;
    let mut browser = page.open()?;
    for label in ["passed", "refused, reset or error", "timed out"] {
        browser.shows(".legend", label)?;
    }
    // Opacity alone, with no colour.
    let alike = browser.eval(
        "(keys => keys.length - new Set(keys).size)([...document.querySelectorAll('.key')].map(key =>
            key.getContext('2d').getImageData(0, 0, 18, 14).data.filter((_, at) => at % 4 == 3).join()))",
    )?;
    ensure_eq!(alike, 0);
    browser.is_quiet()
}

#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn a_capture_that_is_empty_cut_or_lossy_still_opens() -> Result<()> {
    let capture = Story::burst().capture();
    let lines = Vec::from_iter(capture.split_inclusive('\n'));
    let mut browser = Browser::start()?;
    for kept in [1, 3, 5, 800] {
        browser.open(&Page::of(lines[..kept].concat())?.file())?;
        browser.is_quiet()?;
    }
    let after = lines[800..].concat();
    let after = after.replace(r#""type":"tick""#, r#""type":"tick","lost":9"#);
    browser.open(&Page::of(lines[..800].concat() + &after)?.file())?;
    browser.shows(".legend", "incomplete")?;
    browser.shows("#notes", "Lost 9")?;
    browser.is_quiet()
}

/// The figures that it prints are those of docs/page.md.
#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn an_hour_opens_whole() -> Result<()> {
    let hour = Story {
        seconds: 3600,
        cpus: 4,
        busy: 0..3600,
        probe_every_ms: 3000,
    };
    let page = Page::of(hour.capture())?;
    let mut browser = page.open()?;
    let opened_ms = browser.number("performance.now()")?;
    let bytes = fs::metadata(page.file())?.len();
    println!("an hour: {bytes} bytes, drawn {opened_ms:.0} ms after the request");
    browser.shows(".range", "10:00:00.000 to 11:00:00.000")?;
    let drawn = browser.eval("timelines[0].chart.probes.drawn.length")?;
    ensure_eq!(drawn, 1200);
    ensure_eq!(
        browser.eval("document.querySelector('#notes')")?,
        json!(null)
    );
    browser.screenshot("hour")?;
    browser.is_quiet()
}

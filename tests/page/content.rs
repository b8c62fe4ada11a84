//! What the page says and draws.

use std::net::TcpListener;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throttletrace_tests::ensure_eq;

use crate::browser::Browser;
use crate::story::Story;
use crate::{EXAMPLE, FOUR_PODS, Page, REPLICAS};

crate::tests![
    a_burst_is_drawn_where_it_was_in_light_and_dark,
    a_real_incident_is_told_as_the_report_tells_it,
    a_restart_loop_has_the_right_times,
    a_workload_has_one_command_and_a_lane_for_each_pod,
    the_average_runs_on_through_a_restart,
    a_card_has_one_figure_for_each_state,
    a_phone_breaks_no_word_and_does_not_scroll_sideways,
    a_phone_has_two_times_on_its_axis_at_any_zoom,
    each_outcome_has_a_shape_of_its_own,
    a_broken_policy_an_error_and_a_request_are_each_noticed,
    a_capture_that_is_empty_cut_or_lossy_still_opens,
    an_hour_opens_whole,
];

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

fn a_burst_is_drawn_where_it_was_in_light_and_dark(browser: &mut Browser) -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    browser.open(&page.url())?;
    let mut papers = Vec::new();
    for scheme in ["light", "dark"] {
        if !browser.prefer(scheme)? {
            continue;
        }
        papers.push(browser.eval("getComputedStyle(document.body).backgroundColor")?);
        for (colour, near) in [("throttled", 20), ("use", 0)] {
            let [from, to, ..] = extent(browser, colour, near)?;
            let is_right = (from - 60.0).abs() < 0.5 && (to - 70.0).abs() < 0.5;
            ensure!(is_right, "{scheme}: {colour} from {from} s to {to} s");
        }
        // Ten busy seconds are a sixth of a minute.
        let [.., peak, zero] = extent(browser, "use", 0)?;
        let [.., average, _] = extent(browser, "average", 0)?;
        let share = (zero - average) / (zero - peak);
        ensure!((share - 1.0 / 6.0).abs() < 0.04, "{scheme}: {share}");
        browser.screenshot(&format!("burst-{scheme}"))?;
    }
    ensure!(papers.first() != papers.get(1), "{papers:?}");
    // It opens on the worst probe, the later of two alike.
    browser.shows(".headline", "10:01:06.000: timeout after 1 s")?;
    browser.shows(".path", "throttled\t1.35 s")?;
    let stretches = browser.eval("document.querySelectorAll('.stretch.throttled').length")?;
    ensure_eq!(stretches, 15);
    browser.shows(".histogram.stall", "50 ms to 100 ms\t200")?;
    Ok(())
}

fn a_real_incident_is_told_as_the_report_tells_it(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(FOUR_PODS)?;
    browser.open(&page.url())?;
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
    browser.screenshot("kubelet")
}

fn a_restart_loop_has_the_right_times(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(EXAMPLE)?;
    browser.open(&page.url())?;
    let clock = |time: &Value| {
        time.as_str()
            .and_then(|it| it.get(11..23))
            .map(String::from)
    };
    let ended = clock(&page.report["restarts"][0]["time"]).context("no restart")?;
    let starts = page.report["cgroups"].as_array().context("no list")?.iter();
    let starts = starts.filter_map(|it| clock(&it["started"]));
    let next = starts.filter(|it| *it > ended).min().context("no start")?;
    browser.shows(
        ".restart",
        &format!("Ended at {ended} and restarted at {next}"),
    )?;
    let timeouts = &page.report["summary"]["timeouts"];
    browser.shows(
        ".histogram.probe",
        &format!("stops at the timeout: for {timeouts} probes"),
    )?;
    browser.screenshot("example")
}

/// Busy at 600m for the first 10 s, and then replaced by a container that idles until 40 s.
fn the_average_runs_on_through_a_restart(browser: &mut Browser) -> Result<()> {
    let story = Story {
        busy: 0..10,
        ..Story::burst()
    };
    browser.open(&Page::of(story.capture_with_lives(&[0..10, 15..40]))?.url())?;
    for (second, expected) in [(10, 600.0), (12, 500.0), (30, 200.0)] {
        let average = browser.number(&format!(
            "timelines[0].chart.panels[2].average({second}e6 - 2e5)"
        ))?;
        ensure!((average - expected).abs() < 10.0, "{average} at {second} s");
    }
    browser.shows(".container .facts", "Stalled for 9 s of the 35 s")
}

/// An exec of 1.3 s, whose timer starts after 200 ms. It is throttled both before and after that.
fn a_card_has_one_figure_for_each_state(browser: &mut Browser) -> Result<()> {
    browser.open(&Page::of(Story::burst().capture_with_an_exec())?.url())?;
    browser.press('n', None)?;
    browser.shows(".headline", "exec check")?;
    browser.shows(".path", "starting\t200 ms")?;
    browser.shows(".path", "throttled\t990 ms")?;
    let card = browser.text(".detail")?;
    ensure!(
        card.matches("990 ms").count() == 2 && card.matches("throttled").count() == 2,
        "{card}"
    );
    browser.screenshot("exec")
}

fn a_phone_breaks_no_word_and_does_not_scroll_sideways(browser: &mut Browser) -> Result<()> {
    browser.resize(360, 740)?;
    for (capture, name) in [
        (FOUR_PODS, "kubelet-narrow"),
        (EXAMPLE, "example-narrow"),
        (REPLICAS, "workload-narrow"),
    ] {
        let page = Page::of_saved(capture)?;
        browser.open(&page.url())?;
        browser.eval("document.querySelectorAll('details').forEach(it => it.open = true)")?;
        let overflow =
            browser.number("(it => it.scrollWidth - it.clientWidth)(document.documentElement)")?;
        ensure!(overflow <= 0.0, "it scrolls {overflow} px sideways");
        let broken = browser.eval(
            "(() => {
                const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
                const range = new Range(), broken = [];
                for (let text; (text = texts.nextNode()); ) {
                    if (text.parentNode.matches('script')) continue;
                    for (const { 0: word, index } of text.data.matchAll(/\\w+/g)) {
                        range.setStart(text, index);
                        range.setEnd(text, index + word.length);
                        const boxes = [...range.getClientRects()].filter(box => box.width);
                        if (new Set(boxes.map(box => box.top)).size > 1) broken.push(word);
                    }
                }
                return broken;
            })()",
        )?;
        ensure_eq!(broken, json!([]));
        browser.screenshot(name)?;
    }
    Ok(())
}

fn a_phone_has_two_times_on_its_axis_at_any_zoom(browser: &mut Browser) -> Result<()> {
    browser.resize(360, 740)?;
    browser.open(&Page::of_saved(EXAMPLE)?.url())?;
    browser.eval("document.querySelector('.chart').scrollIntoView()")?;
    for _ in 0..14 {
        let labels = "new Set(timelines[0].chart.ticks.map(it => it.label)).size";
        ensure!(
            browser.number(labels)? >= 2.0,
            "{}",
            browser.text(".range")?
        );
        browser.press('+', None)?;
    }
    browser.shows(".range", "(10 ms)")
}

/// Every test ends with this check, so it has to be able to fail.
fn a_broken_policy_an_error_and_a_request_are_each_noticed(browser: &mut Browser) -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    let plain = fs::read_to_string(page.file())?;
    let server = TcpListener::bind("127.0.0.1:0")?;
    let image = format!("http://{}/other.png", server.local_addr()?);
    thread::spawn(move || server.incoming().for_each(drop));
    let styled = plain.replace("<main>", r#"<main style="color: red">"#);
    let asking = format!(r#"<!DOCTYPE html><meta charset="utf-8"><img src="{image}">"#);
    for (faulty, expected) in [
        (styled, "style-src"),
        (
            plain.replace(r#""containers":"#, r#""other":"#),
            "TypeError",
        ),
        (asking, &image),
    ] {
        fs::write(page.file(), faulty)?;
        browser.open(&page.url())?;
        let noticed = format!("{:?}", browser.is_quiet());
        ensure!(noticed.contains(expected), "no {expected} in {noticed}");
    }
    fs::write(page.file(), plain)?;
    browser.open(&page.url())
}

fn each_outcome_has_a_shape_of_its_own(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved("format-1.jsonl")?;
    browser.open(&page.url())?;
    for label in [
        "passed",
        "refused, reset or error",
        "timed out",
        "its path after that",
        "the selected probe",
    ] {
        browser.shows(".legend", label)?;
    }
    // Opacity alone, with no colour.
    let alike = browser.eval(
        "(keys => keys.length - new Set(keys).size)([...document.querySelectorAll('.key')].map(key =>
            key.getContext('2d').getImageData(0, 0, 18, 14).data.filter((_, at) => at % 4 == 3).join()))",
    )?;
    ensure_eq!(alike, 0);
    Ok(())
}

fn a_capture_that_is_empty_cut_or_lossy_still_opens(browser: &mut Browser) -> Result<()> {
    let capture = Story::burst().capture();
    let lines = Vec::from_iter(capture.split_inclusive('\n'));
    for kept in [1, 3, 5, 800] {
        browser.open(&Page::of(lines[..kept].concat())?.url())?;
        browser.shows("header .warning", "cut off")?;
        browser.is_quiet()?;
    }
    let after = lines[800..].concat();
    let after = after.replace(r#""type":"tick""#, r#""type":"tick","lost":9"#);
    browser.open(&Page::of(lines[..800].concat() + after.as_str())?.url())?;
    browser.shows(".legend", "incomplete")?;
    browser.shows("#notes", "Lost 9")?;
    Ok(())
}

fn an_hour_opens_whole(browser: &mut Browser) -> Result<()> {
    let hour = Story {
        seconds: 3600,
        cpus: 4,
        busy: 0..3600,
        probe_every_ms: 3000,
    };
    let page = Page::of(hour.capture())?;
    browser.open(&page.url())?;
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
    Ok(())
}

fn a_workload_has_one_command_and_a_lane_for_each_pod(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(REPLICAS)?;
    browser.open(&page.url())?;
    browser.shows(".workload", "failed in turn as the load moved")?;
    ensure_eq!(browser.text("main")?.matches("set resources").count(), 1);
    let lanes = "[...document.querySelectorAll('.lanes svg')].map(it => [...it.querySelectorAll('circle')])";
    // The prober's own counts.
    ensure_eq!(
        browser.eval(&format!("{lanes}.map(it => it.length)"))?,
        json!([20, 4, 4])
    );
    let firsts = browser.eval(&format!(
        "{lanes}.map(it => it[0].getBoundingClientRect().left)"
    ))?;
    let firsts: Vec<f64> = serde_json::from_value(firsts)?;
    ensure!(firsts.is_sorted(), "{firsts:?}");
    browser.screenshot("workload")?;
    Ok(())
}

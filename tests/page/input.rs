//! The keyboard and the pointer.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use crate::Page;
use crate::browser::{Browser, CTRL, SHIFT};
use crate::story::Story;

const WHOLE: &str = "10:00:00.000 to 10:02:00.000";

fn tab_to(browser: &mut Browser, is_focused: &str) -> Result<()> {
    for _ in 0..30 {
        browser.press("Tab", 0)?;
        if browser.eval(&format!("document.activeElement.{is_focused}"))? == true {
            let outline = browser.eval("getComputedStyle(document.activeElement).outlineStyle")?;
            ensure!(outline == "solid", "the focus does not show");
            return Ok(());
        }
    }
    bail!("Tab never reaches {is_focused}")
}

#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn the_keyboard_alone_is_enough() -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    let mut browser = page.open()?;
    tab_to(&mut browser, "textContent == 'Previous failure'")?;
    browser.press("Enter", 0)?;
    browser.shows("[aria-live]", "10:01:01.000: timeout")?;

    tab_to(&mut browser, "matches('.chart')")?;
    let steps = [
        ("p", 0, ".headline", "10:01:01.000: timeout"),
        (
            "ArrowLeft",
            0,
            ".headline",
            "10:00:56.000: ok (200) after 2 ms",
        ),
        ("ArrowLeft", 0, ".headline", "10:00:51.000"),
        ("n", 0, ".headline", "10:01:01.000"),
        ("Enter", 0, ".range", "10:01:00.625 to 10:01:02.875"),
        ("ArrowRight", 0, ".range", "10:01:05.625 to 10:01:07.875"),
        ("0", 0, ".range", WHOLE),
        ("+", CTRL, ".range", WHOLE),
        ("+", 0, ".range", "10:00:33.000 to 10:01:33.000"),
        (
            "ArrowRight",
            SHIFT,
            ".range",
            "10:00:48.000 to 10:01:48.000",
        ),
        (
            "ArrowRight",
            SHIFT,
            ".range",
            "10:01:00.000 to 10:02:00.000",
        ),
        ("-", 0, ".range", WHOLE),
    ];
    for (key, modifiers, selector, expected) in steps {
        browser.press(key, modifiers)?;
        browser.shows(selector, expected)?;
    }
    browser.press("Enter", 0)?;
    tab_to(&mut browser, "textContent == 'Each stretch'")?;
    browser.press("Enter", 0)?;
    browser.shows(".detail details", "10 ms\t90 ms\tthrottled\t77")?;
    browser.screenshot("burst-zoomed")?;
    browser.is_quiet()
}

#[test]
#[ignore = "needs Chromium: cargo xtask page"]
fn a_click_selects_and_a_drag_or_the_wheel_zooms() -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    let mut browser = page.open()?;
    browser.eval("document.querySelector('.chart').scrollIntoView()")?;
    let [left, right, top]: [f64; 3] = serde_json::from_value(browser.eval(
        "(({ x, y }, view) => [x + view.left, x + view.right, y])
            (document.querySelector('.chart').getBoundingClientRect(), timelines[0].chart.view)",
    )?)?;
    let at = |seconds: f64| (left + (right - left) * seconds / 120.0, top + 100.0);

    for (seconds, expected) in [(21.0, "10:00:21.000: ok"), (61.2, "10:01:01.000: timeout")] {
        browser.drag(at(seconds), at(seconds))?;
        browser.shows(".headline", expected)?;
    }
    browser.shows(".range", WHOLE)?;
    browser.drag(at(90.0), at(30.0))?;
    browser.shows(".range", "10:00:30.000 to 10:01:30.000")?;

    let (x, y) = at(60.0);
    let wheel = json!({ "type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": -100, "modifiers": CTRL });
    browser.call("Input.dispatchMouseEvent", wheel)?;
    browser.shows(".range", "(30 s)")?;
    browser.is_quiet()
}

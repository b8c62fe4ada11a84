//! The keyboard and the pointer.

use anyhow::{Result, bail, ensure};
use thirtyfour::Key;

use crate::Page;
use crate::browser::{Browser, Point};
use crate::story::Story;

crate::tests![
    the_keyboard_alone_is_enough,
    a_click_selects_and_a_drag_or_the_wheel_zooms,
    next_failure_always_moves_a_zoomed_view_and_keys_work_after_it,
    a_selected_probes_card_comes_into_sight,
];

const WHOLE: &str = "10:00:00.000 to 10:02:00.000";

fn tab_to(browser: &mut Browser, is_focused: &str) -> Result<()> {
    for _ in 0..30 {
        browser.press(Key::Tab, None)?;
        if browser.eval(&format!("document.activeElement.{is_focused}"))? == true {
            let outline = browser.eval("getComputedStyle(document.activeElement).outlineStyle")?;
            ensure!(outline == "solid", "the focus does not show");
            return Ok(());
        }
    }
    bail!("Tab never reaches {is_focused}")
}

/// The place among the probes that a second of the trace has, when all of it is shown.
fn point_at(browser: &mut Browser, second: f64) -> Result<Point> {
    Ok(serde_json::from_value(browser.eval(&format!(
        "(({{ canvas, view }}) => {{
            canvas.scrollIntoView({{ block: 'nearest' }});
            const {{ x, y }} = canvas.getBoundingClientRect();
            return [x + view.left + (view.right - view.left) * {second} / 120, y + 100];
        }})(timelines[0].chart)"
    ))?)?)
}

fn drag(browser: &mut Browser, from_second: f64, to_second: f64) -> Result<()> {
    let (from, to) = (
        point_at(browser, from_second)?,
        point_at(browser, to_second)?,
    );
    browser.drag(from, to)
}

fn the_keyboard_alone_is_enough(browser: &mut Browser) -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    browser.open(&page.url())?;
    tab_to(browser, "matches('.chart')")?;
    let (ctrl, shift) = (|| Some(Key::Control), || Some(Key::Shift));
    let steps = [
        ('p', None, ".headline", "10:01:01.000: timeout"),
        (
            Key::Left.value(),
            None,
            ".headline",
            "10:00:56.000: ok (200) after 2 ms",
        ),
        (Key::Left.value(), None, ".headline", "10:00:51.000"),
        ('n', None, ".headline", "10:01:01.000"),
        (
            Key::Enter.value(),
            None,
            ".range",
            "10:01:00.625 to 10:01:02.875",
        ),
        (
            Key::Right.value(),
            None,
            ".range",
            "10:01:05.625 to 10:01:07.875",
        ),
        ('0', None, ".range", WHOLE),
        (Key::Left.value(), ctrl(), ".headline", "10:01:06.000"),
        ('+', None, ".range", "10:00:33.000 to 10:01:33.000"),
        (
            Key::Right.value(),
            shift(),
            ".range",
            "10:00:48.000 to 10:01:48.000",
        ),
        (
            Key::Right.value(),
            shift(),
            ".range",
            "10:01:00.000 to 10:02:00.000",
        ),
        ('-', None, ".range", WHOLE),
    ];
    for (key, modifier, selector, expected) in steps {
        browser.press(key, modifier)?;
        browser.shows(selector, expected)?;
    }
    browser.press(Key::Enter, None)?;
    tab_to(browser, "textContent == 'Previous failure'")?;
    browser.press(Key::Enter, None)?;
    browser.shows("[aria-live]", "10:01:01.000: timeout")?;
    tab_to(browser, "textContent == 'Each stretch'")?;
    browser.press(Key::Enter, None)?;
    browser.shows(".detail details", "10 ms\t90 ms\tthrottled\t77")?;
    browser.screenshot("burst-zoomed")?;
    Ok(())
}

fn a_click_selects_and_a_drag_or_the_wheel_zooms(browser: &mut Browser) -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    browser.open(&page.url())?;
    for (seconds, expected) in [(21.0, "10:00:21.000: ok"), (61.2, "10:01:01.000: timeout")] {
        drag(browser, seconds, seconds)?;
        browser.shows(".headline", expected)?;
    }
    browser.shows(".range", WHOLE)?;
    drag(browser, 90.0, 30.0)?;
    browser.shows(".range", "10:00:30.000 to 10:01:30.000")?;

    let middle = point_at(browser, 60.0)?;
    browser.ctrl_scroll(middle, -100)?;
    browser.shows(".range", "(30 s)")
}

fn next_failure_always_moves_a_zoomed_view_and_keys_work_after_it(
    browser: &mut Browser,
) -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    browser.open(&page.url())?;
    // The last failure is selected, and the view is far from it.
    drag(browser, 30.0, 42.0)?;
    for (failure, view) in [
        ("10:01:01", "10:00:5"),
        ("10:01:06", "10:01:0"),
        ("10:01:01", "10:00:5"),
    ] {
        browser.click("button", "Next failure")?;
        browser.shows(".headline", failure)?;
        let range = browser.text(".range")?;
        ensure!(range.starts_with(view), "{failure}: {range}");
    }
    browser.press(Key::Left, None)?;
    browser.shows(".headline", "10:00:56")?;
    browser.press('0', None)?;
    browser.shows(".range", WHOLE)
}

fn a_selected_probes_card_comes_into_sight(browser: &mut Browser) -> Result<()> {
    let page = Page::of(Story::burst().capture())?;
    browser.resize(1200, 680)?;
    browser.open(&page.url())?;
    browser.eval("document.querySelector('.chart').scrollIntoView({ block: 'end' })")?;
    ensure!(!browser.has_in_sight(".headline")?);
    drag(browser, 61.2, 61.2)?;
    ensure!(browser.has_in_sight(".detail")? && browser.has_in_sight(".chart")?);
    Ok(())
}

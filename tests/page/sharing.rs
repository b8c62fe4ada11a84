//! Passing on what the page says: one pod, a link, a patch, or paper.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use thirtyfour::Key;
use throttletrace_tests::ensure_eq;

use crate::browser::Browser;
use crate::{EXAMPLE, FOUR_PODS, Page};

crate::tests![
    the_hurt_pod_is_first_and_any_pod_can_be_shown_alone,
    a_pod_alone_has_its_verdict_its_fix_and_its_keys,
    the_address_always_opens_what_is_shown,
    a_link_opens_on_its_probe,
    the_fix_comes_first_and_it_and_the_patch_are_copied,
    printing_unfolds_what_is_folded,
];

const FIRST_SHOWN: &str = ".container:not([hidden])";
const PODS_SHOWN: &str = "[...new Set([...document.querySelectorAll('section[data-pod]')]
    .filter(it => it.offsetHeight).map(it => it.dataset.pod))]";

fn copied(browser: &mut Browser, selector: &str) -> Result<String> {
    // The button says so only for a moment.
    browser.eval(&format!(
        "(it => void (window.said = new Promise(done =>
            new MutationObserver(() => done(it.textContent)).observe(it, {{ childList: true }})
        )))(document.querySelector('{selector}'))"
    ))?;
    browser.click(selector, "Copy")?;
    ensure_eq!(browser.eval("window.said")?, "Copied");
    let text = browser.eval("navigator.clipboard.readText()")?;
    Ok(serde_json::from_value(text)?)
}

fn narrow(browser: &mut Browser, pod: &str) -> Result<()> {
    browser.click(&format!(r#"li[data-pod="{pod}"] .choice"#), "only")
}

/// Once it has caught up with the view.
fn address(browser: &mut Browser) -> Result<String> {
    let later = "new Promise(done => setTimeout(() => done(location.href), 2 * ADDRESS_PAUSE_MS))";
    Ok(serde_json::from_value(browser.eval(later)?)?)
}

/// The pods, and the first one's selected probe and stretch of time.
fn shown(browser: &mut Browser) -> Result<Value> {
    let [headline, range] =
        [".headline", ".range"].map(|it| browser.text(&format!("{FIRST_SHOWN} {it}")));
    Ok(json!([browser.eval(PODS_SHOWN)?, headline?, range?]))
}

fn a_pod_alone_has_its_verdict_its_fix_and_its_keys(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(FOUR_PODS)?;
    browser.open(&page.url())?;
    browser.shows("#overview li", "liveness kill")?;
    narrow(browser, "shop/sleepy-node1")?;
    let headline = format!("{FIRST_SHOWN} .headline");
    browser.shows(&headline, "in shop/sleepy-node1/")?;
    browser.shows(&format!("{FIRST_SHOWN} .verdict"), "blocked")?;
    browser.shows(
        &format!("{FIRST_SHOWN} .advice li"),
        "what the health check waits for",
    )?;
    browser.screenshot("decoy")?;
    for key in ['n', Key::Left.value(), Key::Right.value()] {
        let before = browser.text(&headline)?;
        browser.press(key, None)?;
        ensure!(browser.text(&headline)? != before, "{key:?} did nothing");
        ensure_eq!(browser.eval(PODS_SHOWN)?, json!(["shop/sleepy-node1"]));
    }
    Ok(())
}

fn the_address_always_opens_what_is_shown(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(FOUR_PODS)?;
    browser.open(&page.url())?;
    let steps: [fn(&mut Browser) -> Result<()>; 6] = [
        |it| narrow(it, "shop/sleepy-node1"),
        |it| it.click(&format!("{FIRST_SHOWN} .findings a"), ":"),
        |it| it.press('n', None),
        |it| it.press('-', None),
        |it| it.click("li:not([hidden]) a", "sleepy"),
        |it| it.click(".narrowed a", "all pods"),
    ];
    let mut seen = vec![(address(browser)?, shown(browser)?)];
    for step in steps {
        step(browser)?;
        let now = (address(browser)?, shown(browser)?);
        ensure!(seen.last().is_some_and(|it| it.1 != now.1), "{now:?}");
        seen.push(now);
    }
    ensure_eq!(seen[5].1[0], json!(["shop/sleepy-node1"]));
    // Keys change the address in place, and only links add to the history.
    for (_, expected) in [&seen[5], &seen[4], &seen[1]] {
        browser.eval(
            "new Promise(done => (addEventListener('hashchange', () => done()), history.back()))",
        )?;
        ensure_eq!(&shown(browser)?, expected);
    }
    for (address, expected) in &seen {
        browser.open(address)?;
        ensure_eq!(&shown(browser)?, expected, "{address}");
    }
    Ok(())
}

fn the_hurt_pod_is_first_and_any_pod_can_be_shown_alone(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(FOUR_PODS)?;
    browser.open(&page.url())?;
    let all: Vec<String> = serde_json::from_value(browser.eval(PODS_SHOWN)?)?;
    ensure!(all.len() == 4 && all[3] == "shop/healthy-node1", "{all:?}");
    browser.shows(".about", &format!("{} and 3 other pods", all[0]))?;
    browser.shows("h1", &all[0])?;
    browser.shows("#overview li:last-child", "shop/healthy-node1")?;

    narrow(browser, "shop/busy-node1")?;
    ensure_eq!(browser.eval(PODS_SHOWN)?, json!(["shop/busy-node1"]));
    let address: String = serde_json::from_value(browser.eval("location.href")?)?;
    browser.open(&address)?;
    ensure_eq!(browser.eval(PODS_SHOWN)?, json!(["shop/busy-node1"]));
    browser.screenshot("one-pod")?;

    // A link to another pod's probe has to bring that pod back.
    browser.eval(
        "location.hash = document.querySelector('.container[hidden] .link').getAttribute('href')",
    )?;
    ensure_eq!(browser.eval(PODS_SHOWN)?, json!(all));
    Ok(())
}

fn a_link_opens_on_its_probe(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(EXAMPLE)?;
    browser.open(&page.url())?;
    browser.click("button", "Next failure")?;
    let headline = browser.text(".headline")?;
    let link = copied(browser, ".detail .copy")?;
    browser.open(&page.url())?;
    ensure!(browser.text(".headline")? != headline);
    browser.open(&link)?;
    ensure_eq!(browser.text(".headline")?, headline);
    ensure!(browser.has_in_sight(".detail")? && browser.has_in_sight(".chart")?);

    for selector in [".findings a", ".moments a", ".moments a"] {
        let time = browser.text(selector)?;
        browser.press('n', None)?;
        browser.click(selector, &time)?;
        browser.shows(".headline", &time)?;
        ensure!(browser.has_in_sight(".headline")?);
    }
    for odd in ["#probe-0-999", "#probe-9-0", "#pod=%zz"] {
        browser.open(&(page.url() + odd))?;
        browser.shows(".headline", "timeout")?;
        browser.is_quiet()?;
    }
    Ok(())
}

fn the_fix_comes_first_and_it_and_the_patch_are_copied(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(EXAMPLE)?;
    browser.open(&page.url())?;
    browser.shows(".advice li", "Raise limits.cpu")?;
    let fix = copied(browser, ".advice li .copy")?;
    ensure!(fix.starts_with("kubectl ") && fix.contains("cpu"), "{fix}");
    browser.click(".patch summary", "patch")?;
    let written = fs::read_to_string(page.dir.path().join("patch.json"))?;
    ensure!(written.contains("limits"), "{written}");
    ensure_eq!(copied(browser, ".patch .copy")?, written);
    let command = copied(browser, ".patch > :last-child .copy")?;
    ensure!(
        command.starts_with("kubectl patch ") && command.contains(" patch.json"),
        "{command}"
    );
    Ok(())
}

fn printing_unfolds_what_is_folded(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(EXAMPLE)?;
    browser.open(&page.url())?;
    let is_open = "document.querySelector('.what-if').open";
    browser.eval(&format!(
        "addEventListener('beforeprint', () => window.printed = {is_open})"
    ))?;
    browser.print("example")?;
    ensure_eq!(
        browser.eval(&format!("[window.printed, {is_open}]"))?,
        json!([true, false])
    );
    Ok(())
}

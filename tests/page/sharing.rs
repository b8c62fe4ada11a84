//! Passing on what the page says: one pod, a link, a patch, or paper.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use throttletrace_tests::ensure_eq;

use crate::browser::Browser;
use crate::{EXAMPLE, FOUR_PODS, Page};

crate::tests![
    the_hurt_pod_is_first_and_any_pod_can_be_shown_alone,
    a_link_opens_on_its_probe,
    the_fix_comes_first_and_it_and_the_patch_are_copied,
    printing_unfolds_what_is_folded,
];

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

fn the_hurt_pod_is_first_and_any_pod_can_be_shown_alone(browser: &mut Browser) -> Result<()> {
    let page = Page::of_saved(FOUR_PODS)?;
    browser.open(&page.url())?;
    let all: Vec<String> = serde_json::from_value(browser.eval(PODS_SHOWN)?)?;
    ensure!(all.len() == 4 && all[3] == "shop/healthy-node1", "{all:?}");
    browser.shows(".about", &format!("{} and 3 other pods", all[0]))?;
    browser.shows("h1", &all[0])?;
    browser.shows("#overview li:last-child", "shop/healthy-node1")?;

    browser.eval(
        "(it => (it.value = 'shop/busy-node1', it.dispatchEvent(new Event('change'))))
            (document.querySelector('select'))",
    )?;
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
        browser.driver.press("n", None)?;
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

//! Names and paths come from workloads, and stay text.

use anyhow::{Result, ensure};
use serde_json::json;
use throttletrace_tests::ensure_eq;

use crate::Page;
use crate::browser::Browser;
use crate::story::Story;

crate::tests![markup_escapes_and_broken_utf8_stay_text];

const MARKUP: &str = r#"</script></title><!--<script><b id="made" title='x'>&amp;\"#;
const CONTROLS: &str = "\x1b[2J\0\u{2028}\u{202e}";
/// In the capture, it gives way to a byte that is not UTF-8.
const STAND_IN: u8 = b'~';

fn markup_escapes_and_broken_utf8_stay_text(browser: &mut Browser) -> Result<()> {
    let plain = Story::burst().capture();
    let mut capture = plain.clone();
    for name in [
        "shop",
        "api",
        "app",
        "shop/api",
        "/healthz",
        "/container",
        "6.12.0",
        "v2",
    ] {
        let odd = json!(format!("{name}{MARKUP}{CONTROLS}{}", char::from(STAND_IN)));
        capture = capture.replace(&format!("\"{name}\""), &odd.to_string());
    }
    let broken = |byte| if byte == STAND_IN { 0xff } else { byte };
    let page = Page::of(Vec::from_iter(capture.bytes().map(broken)))?;
    browser.open(&page.url())?;

    let shown = format!("{MARKUP}\\u{{1b}}[2J\\u{{0}}\\u{{2028}}\\u{{202e}}\u{fffd}");
    for selector in [
        "title",
        ".about",
        ".container h2",
        ".headline",
        ".findings",
        "footer",
    ] {
        browser.shows(selector, &shown)?;
    }
    let text = browser.text("body")?;
    ensure!(!text.contains(|c: char| CONTROLS.contains(c) && !c.is_ascii_graphic()));
    browser.is_quiet()?;
    browser.screenshot("odd-names")?;

    let tags = "[...document.querySelectorAll(':not(wbr)')].map(it => it.tagName + it.getAttributeNames())";
    let with_odd_names = browser.eval(tags)?;
    browser.open(&Page::of(plain)?.url())?;
    ensure_eq!(with_odd_names, browser.eval(tags)?, "the elements");
    Ok(())
}

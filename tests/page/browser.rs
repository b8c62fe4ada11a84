//! What a test does to a page, whichever browser shows it.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use thirtyfour::bidi::{BiDi, RawEvent, RawEventStream};
use thirtyfour::{Key, WebDriver};
use tokio::runtime::{self, Runtime};

use crate::driver::{Driver, PATIENCE};

const COMPLAINT: &str = "log.entryAdded";
const REQUEST: &str = "network.beforeRequestSent";
/// WebDriver has no event for a broken policy.
const REPORT_VIOLATIONS: &str =
    "() => addEventListener('securitypolicyviolation', it => console.error(it.violatedDirective))";

pub type Point = (f64, f64);

pub struct Browser {
    pub name: &'static str,
    session: WebDriver,
    bidi: BiDi,
    tab: Value,
    /// Since the page was opened.
    events: RawEventStream,
    runtime: Runtime,
    driver: Driver,
}

fn stroke(kind: &str, key: char) -> Value {
    json!({ "type": kind, "value": key })
}

impl Browser {
    pub fn start(name: &'static str) -> Result<Self> {
        let driver = Driver::start(name)?;
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let capabilities: thirtyfour::Capabilities =
            serde_json::from_value(driver.capabilities.clone())?;
        let session = runtime.block_on(WebDriver::new(driver.url()?, capabilities));
        let session = session.with_context(|| driver.log())?;
        // It ends with the driver's processes.
        session.clone().leak()?;
        let bidi = runtime.block_on(session.bidi())?;
        let browser = Self {
            name,
            tab: json!(runtime.block_on(bidi.browsing_context().top_level())?),
            events: bidi.subscribe_raw(),
            session,
            bidi,
            runtime,
            driver,
        };
        let wanted = json!({ "events": [COMPLAINT, REQUEST], "contexts": [browser.tab] });
        browser.call("session.subscribe", wanted)?;
        let script = json!({ "functionDeclaration": REPORT_VIOLATIONS });
        browser.call("script.addPreloadScript", script)?;
        let clipboard = json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] });
        browser.if_chromium("Browser.grantPermissions", clipboard)?;
        Ok(browser)
    }

    fn wait<T>(&self, reply: impl Future<Output = T>) -> Result<T> {
        let reply = async { tokio::time::timeout(PATIENCE, reply).await };
        (self.runtime.block_on(reply))
            .with_context(|| format!("the browser is silent: {}", self.driver.log()))
    }

    fn call(&self, method: &str, params: Value) -> Result<Value> {
        Ok(self.wait(self.bidi.send_raw(method, params))??)
    }

    fn in_tab(&self, method: &str, mut params: Value) -> Result<Value> {
        params["context"] = self.tab.clone();
        self.call(method, params)
    }

    /// For what only Chromium's own protocol can do. False in Firefox.
    fn if_chromium(&self, method: &str, params: Value) -> Result<bool> {
        if self.name == "chromium" {
            self.wait(self.session.cdp().send_raw(method, params))??;
        }
        Ok(self.name == "chromium")
    }

    fn act(&self, device: &str, actions: &[Value]) -> Result<()> {
        let source = json!({ "type": device, "id": device, "actions": actions });
        (self.in_tab("input.performActions", json!({ "actions": [source] }))).map(drop)
    }

    pub fn press(&mut self, key: impl Into<char>, held: Option<Key>) -> Result<()> {
        let keys = held.map(char::from).into_iter().chain([key.into()]);
        let down = keys.clone().map(|key| stroke("keyDown", key));
        let up = keys.rev().map(|key| stroke("keyUp", key));
        self.act("key", &Vec::from_iter(down.chain(up)))
    }

    /// A click, if the two are the same.
    pub fn drag(&mut self, from: Point, to: Point) -> Result<()> {
        let go = |(x, y): Point| json!({ "type": "pointerMove", "x": x, "y": y });
        let button = |kind| json!({ "type": kind, "button": 0 });
        let steps = [go(from), button("pointerDown"), go(to), button("pointerUp")];
        self.act("pointer", &steps)
    }

    pub fn ctrl_scroll(&mut self, (x, y): Point, by: i32) -> Result<()> {
        let turn =
            json!({ "type": "scroll", "x": x as i64, "y": y as i64, "deltaX": 0, "deltaY": by });
        self.act("key", &[stroke("keyDown", Key::Control.into())])?;
        self.act("wheel", &[turn])?;
        self.act("key", &[stroke("keyUp", Key::Control.into())])
    }

    pub fn resize(&mut self, width: u32, height: u32) -> Result<()> {
        let size = json!({ "viewport": { "width": width, "height": height } });
        self.in_tab("browsingContext.setViewport", size).map(drop)
    }

    /// False if this browser cannot be made to prefer that colour scheme.
    pub fn prefer(&mut self, scheme: &str) -> Result<bool> {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        Ok(self.if_chromium("Emulation.setEmulatedMedia", features)? || scheme == "light")
    }

    /// Undoes what the test before may have changed.
    pub fn reset(&mut self) -> Result<()> {
        self.prefer("light")?;
        self.resize(1200, 1000)
    }

    /// Returns once it has loaded, and forgets the complaints and requests of the page before.
    pub fn open(&mut self, url: &str) -> Result<()> {
        // An address that differs only after its `#` would not load the page again.
        for url in ["about:blank", url] {
            self.events = self.bidi.subscribe_raw();
            let params = json!({ "url": url, "wait": "complete" });
            self.in_tab("browsingContext.navigate", params)?;
        }
        Ok(())
    }

    /// The value of a JavaScript expression, after whatever was due has been painted.
    pub fn eval(&mut self, expression: &str) -> Result<Value> {
        let painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))";
        let promise =
            format!("{painted}.then(() => ({expression})).then(it => JSON.stringify(it ?? null))");
        let params = json!({ "expression": promise, "awaitPromise": true, "target": { "context": self.tab } });
        let reply = self.call("script.evaluate", params)?;
        let text = reply["result"]["value"].as_str();
        let failure = || format!("{expression}: {}", reply["exceptionDetails"]["text"]);
        Ok(serde_json::from_str(text.with_context(failure)?)?)
    }

    pub fn number(&mut self, expression: &str) -> Result<f64> {
        let value = self.eval(expression)?;
        (value.as_f64()).with_context(|| format!("{expression} is {value}"))
    }

    /// Of the first element that matches.
    pub fn text(&mut self, selector: &str) -> Result<String> {
        let value = self.eval(&format!("document.querySelector('{selector}').innerText"))?;
        Ok(value.as_str().unwrap_or_default().into())
    }

    pub fn shows(&mut self, selector: &str, expected: &str) -> Result<()> {
        let text = self.text(selector)?;
        ensure!(text.contains(expected), "no {expected:?} in {text:?}");
        Ok(())
    }

    /// Scrolls to the first element that matches and has `label` in it, and clicks it with the pointer.
    pub fn click(&mut self, selector: &str, label: &str) -> Result<()> {
        let at: Point = serde_json::from_value(self.eval(&format!(
            "(it => {{
                it.scrollIntoView({{ block: 'nearest' }});
                const {{ x, y, height }} = it.getClientRects()[0];
                return [x + 8, y + height / 2];
            }})([...document.querySelectorAll('{selector}')].find(it => it.textContent.includes({})))",
            json!(label)
        ))?)?;
        self.drag(at, at)
    }

    /// Whether all of the first element that matches is in the window.
    pub fn has_in_sight(&mut self, selector: &str) -> Result<bool> {
        let found = self.eval(&format!(
            "(it => it.height > 0 && it.top > -1 && it.bottom < innerHeight + 1)
                (document.querySelector('{selector}').getBoundingClientRect())"
        ))?;
        Ok(found == true)
    }

    /// Leaves it in `target/page/`, for a person to look at.
    fn save(&self, name: &str, file: &Value) -> Result<()> {
        let bytes = BASE64_STANDARD.decode(file["data"].as_str().context("no file")?)?;
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).with_file_name("page");
        fs::create_dir_all(&folder)?;
        Ok(fs::write(
            folder.join(format!("{}-{name}", self.name)),
            bytes,
        )?)
    }

    pub fn screenshot(&mut self, name: &str) -> Result<()> {
        self.eval("0")?;
        let file = self.in_tab(
            "browsingContext.captureScreenshot",
            json!({ "origin": "document" }),
        )?;
        self.save(&format!("{name}.png"), &file)
    }

    pub fn print(&mut self, name: &str) -> Result<()> {
        let file = self.in_tab("browsingContext.print", json!({}))?;
        self.save(&format!("{name}.pdf"), &file)
    }

    /// Checks that the page raised no error, broke no policy and asked for nothing but itself.
    pub fn is_quiet(&mut self) -> Result<()> {
        let own = self.eval("location.href.split('#')[0]")?;
        let events = std::iter::from_fn(|| self.events.next().now_or_never().flatten());
        for RawEvent { method, params } in events {
            ensure!(method != COMPLAINT, "it complained: {params}");
            let url = params["request"]["url"].as_str().unwrap_or_default();
            // Firefox's own style sheet has the font of its list markers inline.
            let is_own = url.split('#').next() == own.as_str() || url.starts_with("data:font/");
            ensure!(method != REQUEST || is_own, "it asked for {url}");
        }
        Ok(())
    }
}

//! Drives headless Chromium over a pipe, with the DevTools protocol. It opens no port.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Driver, Modifier, PATIENCE, Point, Process};

pub struct Chromium {
    process: Process,
    input: ChildStdin,
    messages: Receiver<Value>,
    last_id: u64,
    session: Value,
    events: Vec<Value>,
}

fn bits(modifier: Option<Modifier>) -> u32 {
    match modifier {
        None => 0,
        Some(Modifier::Ctrl) => 2,
        Some(Modifier::Shift) => 8,
    }
}

impl Chromium {
    pub fn start(launcher: &OsStr) -> Result<Self> {
        let mut process = Process::start(|profile| {
            let mut command = Command::new("sh");
            // The protocol is spoken on descriptors 3 and 4.
            command
                .args(["-c", r#"exec sh "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
                .arg(launcher)
                .args([
                    "--remote-debugging-pipe",
                    "--disable-gpu",
                    "--hide-scrollbars",
                ])
                // Its sandbox refuses root, and it only ever opens pages that these tests made.
                .args(["--no-sandbox", "--disable-dev-shm-usage"])
                .arg("--disable-background-networking")
                .arg("--host-resolver-rules=MAP * ~NOTFOUND")
                .arg(format!("--user-data-dir={}", profile.display()))
                .stdin(Stdio::piped())
                .stdout(Stdio::piped());
            Ok(command)
        })?;
        let input = process.child.stdin.take().context("no stdin")?;
        let output = BufReader::new(process.child.stdout.take().context("no stdout")?);
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let texts = output.split(0).map_while(Result::ok);
            let mut parsed = texts.flat_map(|text| serde_json::from_slice(&text));
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser = Self {
            process,
            input,
            messages,
            last_id: 0,
            session: Value::Null,
            events: Vec::new(),
        };
        let mut tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }))?;
        tab["flatten"] = true.into();
        browser.session = browser.call("Target.attachToTarget", tab)?["sessionId"].take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        let clipboard = json!({ "permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"] });
        browser.call("Browser.grantPermissions", clipboard)?;
        Ok(browser)
    }

    fn next_message(&mut self) -> Result<Value> {
        let message = self.messages.recv_timeout(PATIENCE);
        message.with_context(|| self.process.silence())
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let mut request = json!({ "id": self.last_id, "method": method, "params": params });
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        self.input.write_all(format!("{request}\0").as_bytes())?;
        loop {
            let mut message = self.next_message()?;
            if message["id"] == self.last_id {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            self.events.push(message);
        }
    }

    fn events_of(&self, method: &str) -> impl Iterator<Item = &Value> {
        (self.events.iter()).filter(move |event| event["method"] == method)
    }
}

impl Driver for Chromium {
    fn open(&mut self, url: &str) -> Result<()> {
        self.events.clear();
        self.call("Page.navigate", json!({ "url": url }))?;
        while self.events_of("Page.loadEventFired").next().is_none() {
            let message = self.next_message()?;
            self.events.push(message);
        }
        Ok(())
    }

    fn evaluate(&mut self, promise: &str) -> Result<Value> {
        let params = json!({ "expression": promise, "awaitPromise": true });
        let mut reply = self.call("Runtime.evaluate", params)?;
        let error = &reply["exceptionDetails"];
        ensure!(error.is_null(), "{error}");
        Ok(reply["result"]["value"].take())
    }

    fn press(&mut self, key: &str, modifier: Option<Modifier>) -> Result<()> {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({
                "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text, "modifiers": bits(modifier),
            });
            self.call("Input.dispatchKeyEvent", event)?;
        }
        Ok(())
    }

    fn drag(&mut self, from: Point, to: Point) -> Result<()> {
        let steps = [("Pressed", from), ("Moved", to), ("Released", to)];
        for (step, (x, y)) in steps {
            let kind = format!("mouse{step}");
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event)?;
        }
        Ok(())
    }

    fn ctrl_scroll(&mut self, (x, y): Point, by: i32) -> Result<()> {
        let modifiers = bits(Some(Modifier::Ctrl));
        let wheel = json!({ "type": "mouseWheel", "x": x, "y": y, "deltaX": 0, "deltaY": by, "modifiers": modifiers });
        self.call("Input.dispatchMouseEvent", wheel).map(drop)
    }

    fn resize(&mut self, width: u32, height: u32) -> Result<()> {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size)
            .map(drop)
    }

    fn prefer(&mut self, scheme: &str) -> Result<bool> {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.call("Emulation.setEmulatedMedia", features)
            .map(|_| true)
    }

    fn screenshot(&mut self) -> Result<Value> {
        let mut clip = self.call("Page.getLayoutMetrics", json!({}))?["cssContentSize"].take();
        clip["scale"] = 1.into();
        let params = json!({ "clip": clip, "captureBeyondViewport": true });
        self.call("Page.captureScreenshot", params)
    }

    fn print(&mut self) -> Result<Value> {
        self.call("Page.printToPDF", json!({}))
    }

    fn complaints(&self) -> Vec<&Value> {
        // Chromium has advice for a test that reads pixels back.
        let is_advice = |event: &Value| event["params"]["entry"]["source"] == "rendering";
        let all = ["Runtime.exceptionThrown", "Log.entryAdded"].map(|it| self.events_of(it));
        all.into_iter()
            .flatten()
            .filter(|it| !is_advice(it))
            .collect()
    }

    fn requests(&self) -> Vec<&Value> {
        let requests = self.events_of("Network.requestWillBeSent");
        requests.map(|it| &it["params"]["request"]["url"]).collect()
    }
}

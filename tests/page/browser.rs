//! Drives headless Chromium over a pipe, with the DevTools protocol. It opens no port.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(120);
const WIDTH: u32 = 1200;
/// The protocol's bits for modifier keys.
pub const CTRL: u32 = 2;
pub const SHIFT: u32 = 8;

pub struct Browser {
    child: Child,
    input: ChildStdin,
    messages: Receiver<Value>,
    last_id: u64,
    session: Value,
    events: Vec<Value>,
    profile: TempDir,
}

impl Browser {
    pub fn start() -> Result<Self> {
        let launcher = env::var_os("THROTTLETRACE_BROWSER").context("run `cargo xtask page`")?;
        let profile = TempDir::new()?;
        // The protocol is spoken on descriptors 3 and 4.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec sh "$@" 3<&0 4>&1 </dev/null >&2"#, "sh"])
            .arg(launcher)
            .args(["--remote-debugging-pipe", "--disable-gpu"])
            // Its sandbox refuses root, and it only ever opens pages that these tests made.
            .args(["--no-sandbox", "--disable-dev-shm-usage"])
            .arg("--disable-background-networking")
            .arg("--host-resolver-rules=MAP * ~NOTFOUND")
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(fs::File::create(profile.path().join("stderr"))?)
            .process_group(0)
            .spawn()?;
        let input = child.stdin.take().context("no stdin")?;
        let output = BufReader::new(child.stdout.take().context("no stdout")?);
        let (sender, messages) = mpsc::channel();
        thread::spawn(move || {
            let texts = output.split(0).map_while(Result::ok);
            let mut parsed = texts.flat_map(|text| serde_json::from_slice(&text));
            parsed.try_for_each(|message| sender.send(message))
        });
        let mut browser = Self {
            child,
            input,
            messages,
            last_id: 0,
            session: Value::Null,
            events: Vec::new(),
            profile,
        };
        let mut tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }))?;
        tab["flatten"] = true.into();
        browser.session = browser.call("Target.attachToTarget", tab)?["sessionId"].take();
        for domain in ["Page", "Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        browser.resize(WIDTH)?;
        Ok(browser)
    }

    fn next_message(&mut self) -> Result<Value> {
        self.messages.recv_timeout(PATIENCE).with_context(|| {
            let said = fs::read_to_string(self.profile.path().join("stderr"));
            format!("Chromium is silent: {}", said.unwrap_or_default())
        })
    }

    pub fn call(&mut self, method: &str, params: Value) -> Result<Value> {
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

    /// Returns once the page has been drawn.
    pub fn open(&mut self, file: &Path) -> Result<()> {
        self.events.clear();
        let url = format!("file://{}", file.display());
        self.call("Page.navigate", json!({ "url": url }))?;
        while self.events_of("Page.loadEventFired").next().is_none() {
            let message = self.next_message()?;
            self.events.push(message);
        }
        Ok(())
    }

    fn events_of(&self, method: &str) -> impl Iterator<Item = &Value> {
        (self.events.iter()).filter(move |event| event["method"] == method)
    }

    /// The value of a JavaScript expression, after whatever was due has been painted.
    pub fn eval(&mut self, expression: &str) -> Result<Value> {
        let painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))";
        let params = json!({
            "expression": format!("{painted}.then(() => ({expression}))"),
            "awaitPromise": true,
            "returnByValue": true,
        });
        let mut reply = self.call("Runtime.evaluate", params)?;
        let error = &reply["exceptionDetails"];
        ensure!(error.is_null(), "{expression}: {error}");
        Ok(reply["result"]["value"].take())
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

    pub fn press(&mut self, key: &str, modifiers: u32) -> Result<()> {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({
                "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text, "modifiers": modifiers,
            });
            self.call("Input.dispatchKeyEvent", event)?;
        }
        Ok(())
    }

    /// A click, if the two are the same.
    pub fn drag(&mut self, from: (f64, f64), to: (f64, f64)) -> Result<()> {
        let steps = [("Pressed", from), ("Moved", to), ("Released", to)];
        for (step, (x, y)) in steps {
            let kind = format!("mouse{step}");
            let event = json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 });
            self.call("Input.dispatchMouseEvent", event)?;
        }
        Ok(())
    }

    pub fn resize(&mut self, width: u32) -> Result<()> {
        let size =
            json!({ "width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size)
            .map(drop)
    }

    pub fn prefer(&mut self, scheme: &str) -> Result<()> {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.call("Emulation.setEmulatedMedia", features).map(drop)
    }

    /// Saves the whole page as `target/page/NAME.png`, for a person to look at.
    pub fn screenshot(&mut self, name: &str) -> Result<()> {
        let clip = self.eval(
            "{ x: 0, y: 0, width: innerWidth, height: document.body.scrollHeight, scale: 1 }",
        )?;
        let params = json!({ "clip": clip, "captureBeyondViewport": true });
        let image = self.call("Page.captureScreenshot", params)?;
        let image = BASE64_STANDARD.decode(image["data"].as_str().unwrap_or_default())?;
        let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).with_file_name("page");
        fs::create_dir_all(&folder)?;
        Ok(fs::write(folder.join(format!("{name}.png")), image)?)
    }

    /// Checks that the page raised no error, broke no policy and asked for nothing but itself.
    pub fn is_quiet(&mut self) -> Result<()> {
        self.eval("0")?;
        for method in ["Runtime.exceptionThrown", "Log.entryAdded"] {
            // Chromium has advice for a test that reads pixels back.
            let is_advice = |event: &&Value| event["params"]["entry"]["source"] == "rendering";
            if let Some(event) = self.events_of(method).find(|event| !is_advice(event)) {
                bail!("{event}");
            }
        }
        let requests = self.events_of("Network.requestWillBeSent");
        let mut urls = Vec::from_iter(requests.map(|event| &event["params"]["request"]["url"]));
        // Chromium's own filter, which imitates colour blindness.
        urls.retain(|url| !url.to_string().contains("feColorMatrix"));
        ensure!(urls.len() == 1, "it asked for {urls:?}");
        Ok(())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

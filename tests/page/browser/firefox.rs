//! Drives headless Firefox with WebDriver BiDi, which it speaks itself, on a loopback port.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

use super::{Driver, Modifier, PATIENCE, Point, Process};

/// It looks up no name and calls nobody, and a test may read the clipboard.
const PREFERENCES: &str = r#"
user_pref("network.dns.disabled", true);
user_pref("network.trr.mode", 5);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("dom.events.testing.asyncClipboard", true);
"#;

pub struct Firefox {
    process: Process,
    socket: WebSocket<TcpStream>,
    last_id: u64,
    tab: Value,
    events: Vec<Value>,
}

/// WebDriver's code for a key.
fn code(key: &str) -> &str {
    match key {
        "Tab" => "\u{e004}",
        "Enter" => "\u{e006}",
        "Shift" => "\u{e008}",
        "Control" => "\u{e009}",
        "ArrowLeft" => "\u{e012}",
        "ArrowRight" => "\u{e014}",
        _ => key,
    }
}

fn stroke(kind: &str, key: &str) -> Value {
    json!({ "type": kind, "value": code(key) })
}

fn port_of(process: &Process) -> Result<u16> {
    let started = Instant::now();
    loop {
        let text = fs::read(process.profile.path().join("WebDriverBiDiServer.json"));
        let server: Value = serde_json::from_slice(&text.unwrap_or_default()).unwrap_or_default();
        if let Some(port) = server["ws_port"].as_u64() {
            return Ok(port.try_into()?);
        }
        ensure!(started.elapsed() < PATIENCE, process.silence());
        thread::sleep(Duration::from_millis(50));
    }
}

impl Firefox {
    pub fn start(launcher: &OsStr) -> Result<Self> {
        let process = Process::start(|profile| {
            fs::write(profile.join("user.js"), PREFERENCES)?;
            let mut command = Command::new("sh");
            command
                .arg(launcher)
                .args(["--headless", "--no-remote", "--remote-debugging-port=0"])
                .arg("--profile")
                .arg(profile)
                .env("HOME", profile)
                .stdin(Stdio::null())
                .stdout(Stdio::null());
            Ok(command)
        })?;
        let port = port_of(&process)?;
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let (socket, _) = tungstenite::client(format!("ws://127.0.0.1:{port}/session"), stream)
            .map_err(|error| anyhow!("{error}"))?;
        let mut browser = Self {
            process,
            socket,
            last_id: 0,
            tab: Value::Null,
            events: Vec::new(),
        };
        browser.call("session.new", json!({ "capabilities": {} }))?;
        browser.tab =
            browser.call("browsingContext.create", json!({ "type": "tab" }))?["context"].take();
        let events = ["log.entryAdded", "network.beforeRequestSent"];
        let wanted = json!({ "events": events, "contexts": [browser.tab] });
        browser.call("session.subscribe", wanted)?;
        Ok(browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        self.last_id += 1;
        let request = json!({ "id": self.last_id, "method": method, "params": params });
        self.socket.send(Message::text(request.to_string()))?;
        loop {
            let message = self.socket.read().with_context(|| self.process.silence())?;
            let mut message: Value = serde_json::from_slice(&message.into_data())?;
            if message["id"] == self.last_id {
                ensure!(message["type"] == "success", "{method}: {message}");
                return Ok(message["result"].take());
            }
            self.events.push(message);
        }
    }

    fn in_tab(&mut self, method: &str, mut params: Value) -> Result<Value> {
        params["context"] = self.tab.clone();
        self.call(method, params)
    }

    fn act(&mut self, device: &str, actions: &[Value]) -> Result<()> {
        let source = json!({ "type": device, "id": device, "actions": actions });
        self.in_tab("input.performActions", json!({ "actions": [source] }))
            .map(drop)
    }

    fn events_of(&self, method: &str) -> impl Iterator<Item = &Value> {
        (self.events.iter()).filter(move |event| event["method"] == method)
    }
}

impl Driver for Firefox {
    fn open(&mut self, url: &str) -> Result<()> {
        self.events.clear();
        let params = json!({ "url": url, "wait": "complete" });
        self.in_tab("browsingContext.navigate", params).map(drop)
    }

    fn evaluate(&mut self, promise: &str) -> Result<Value> {
        let params = json!({ "expression": promise, "awaitPromise": true, "target": { "context": self.tab } });
        let mut reply = self.call("script.evaluate", params)?;
        ensure!(
            reply["type"] == "success",
            "{}",
            reply["exceptionDetails"]["text"]
        );
        Ok(reply["result"]["value"].take())
    }

    fn press(&mut self, key: &str, modifier: Option<Modifier>) -> Result<()> {
        let held = modifier.map(|modifier| match modifier {
            Modifier::Ctrl => "Control",
            Modifier::Shift => "Shift",
        });
        let keys = held.into_iter().chain([key]);
        let down = keys.clone().map(|key| stroke("keyDown", key));
        let up = keys.rev().map(|key| stroke("keyUp", key));
        self.act("key", &Vec::from_iter(down.chain(up)))
    }

    fn drag(&mut self, from: Point, to: Point) -> Result<()> {
        let go = |(x, y): Point| json!({ "type": "pointerMove", "x": x, "y": y });
        let button = |kind| json!({ "type": kind, "button": 0 });
        self.act(
            "pointer",
            &[go(from), button("pointerDown"), go(to), button("pointerUp")],
        )
    }

    fn ctrl_scroll(&mut self, (x, y): Point, by: i32) -> Result<()> {
        let turn =
            json!({ "type": "scroll", "x": x as i64, "y": y as i64, "deltaX": 0, "deltaY": by });
        self.act("key", &[stroke("keyDown", "Control")])?;
        self.act("wheel", &[turn])?;
        self.act("key", &[stroke("keyUp", "Control")])
    }

    fn resize(&mut self, width: u32, height: u32) -> Result<()> {
        let size = json!({ "viewport": { "width": width, "height": height } });
        self.in_tab("browsingContext.setViewport", size).map(drop)
    }

    fn prefer(&mut self, scheme: &str) -> Result<bool> {
        Ok(scheme == "light")
    }

    fn screenshot(&mut self) -> Result<Value> {
        self.in_tab(
            "browsingContext.captureScreenshot",
            json!({ "origin": "document" }),
        )
    }

    fn print(&mut self) -> Result<Value> {
        self.in_tab("browsingContext.print", json!({}))
    }

    fn complaints(&self) -> Vec<&Value> {
        self.events_of("log.entryAdded").collect()
    }

    fn requests(&self) -> Vec<&Value> {
        let requests = self.events_of("network.beforeRequestSent");
        let urls = requests.map(|it| &it["params"]["request"]["url"]);
        // Firefox's own style sheet has the font of its list markers inline.
        let is_own = |url: &Value| url.as_str().is_some_and(|it| it.starts_with("data:font/"));
        urls.filter(|url| !is_own(url)).collect()
    }
}

//! Starts a headless browser under its WebDriver server, on a loopback port.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const NAMES: [&str; 2] = ["chromium", "firefox"];
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The server and its browser end with this.
pub struct Driver {
    child: Child,
    home: TempDir,
    /// What a new session asks for.
    pub capabilities: Value,
}

fn path_in(variable: &str) -> Result<PathBuf> {
    Ok((env::var_os(variable).context("run `cargo xtask page`")?).into())
}

fn chromium(root: &Path) -> (Command, Value) {
    let options = json!({
        "binary": root.join("usr/lib/chromium/chromium-headless-shell"),
        "args": [
            "--remote-debugging-pipe", "--disable-gpu", "--hide-scrollbars",
            // Its sandbox refuses root, and it only ever opens pages that these tests made.
            "--no-sandbox", "--disable-dev-shm-usage",
            "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
        ],
    });
    let server = Command::new(root.join("usr/bin/chromedriver"));
    (server, json!({ "goog:chromeOptions": options }))
}

fn firefox(root: &Path) -> Result<(Command, Value)> {
    let options = json!({
        "binary": root.join("usr/lib/firefox-esr/firefox-esr"),
        "args": ["--headless"],
        // It looks up no name and calls nobody, and a test may read the clipboard.
        "prefs": {
            "network.dns.disabled": true,
            "network.trr.mode": 5,
            "network.captive-portal-service.enabled": false,
            "network.connectivity-service.enabled": false,
            "dom.events.testing.asyncClipboard": true,
        },
    });
    let mut server = Command::new(path_in("THROTTLETRACE_GECKODRIVER")?);
    server.arg("--websocket-port=0");
    Ok((server, json!({ "moz:firefoxOptions": options })))
}

impl Driver {
    pub fn start(name: &str) -> Result<Self> {
        let (root, home) = (path_in("THROTTLETRACE_BROWSERS")?, TempDir::new()?);
        let (mut server, mut capabilities) = match name {
            "firefox" => firefox(&root)?,
            _ => chromium(&root),
        };
        capabilities["webSocketUrl"] = true.into();
        let libraries = root.join("usr/lib/x86_64-linux-gnu");
        let libraries = env::join_paths([&libraries, &libraries.join("pulseaudio")])?;
        let log = fs::File::create(home.path().join("log"))?;
        let child = (server.arg("--port=0"))
            .env("LD_LIBRARY_PATH", libraries)
            .env("FONTCONFIG_FILE", root.join("fonts.conf"))
            .envs([("HOME", home.path()), ("TMPDIR", home.path())])
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()?;
        Ok(Self {
            child,
            home,
            capabilities,
        })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    /// Each server says which port it was given.
    pub fn url(&self) -> Result<String> {
        let started = Instant::now();
        loop {
            let log = self.log();
            let leads = ["successfully on port ", "Listening on 127.0.0.1:"];
            let line = leads
                .iter()
                .find_map(|it| log.split_once(it)?.1.split_once('\n'));
            if let Some((port, _)) = line {
                return Ok(format!("http://127.0.0.1:{}", port.trim_end_matches('.')));
            }
            ensure!(
                started.elapsed() < PATIENCE,
                "the driver has no port: {log}"
            );
            thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

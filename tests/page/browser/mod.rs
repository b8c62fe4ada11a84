//! What a test does to a page, whichever browser shows it.

mod chromium;
mod firefox;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use self::{chromium::Chromium, firefox::Firefox};

pub const NAMES: [&str; 2] = ["chromium", "firefox"];
const PATIENCE: Duration = Duration::from_secs(120);

pub type Point = (f64, f64);

#[derive(Clone, Copy)]
pub enum Modifier {
    Ctrl,
    Shift,
}

pub trait Driver: Send {
    /// Returns once it has loaded, and forgets the complaints and requests of the page before.
    fn open(&mut self, url: &str) -> Result<()>;
    /// The string that a promise gives.
    fn evaluate(&mut self, promise: &str) -> Result<Value>;
    fn press(&mut self, key: &str, modifier: Option<Modifier>) -> Result<()>;
    /// A click, if the two are the same.
    fn drag(&mut self, from: Point, to: Point) -> Result<()>;
    fn ctrl_scroll(&mut self, at: Point, by: i32) -> Result<()>;
    fn resize(&mut self, width: u32, height: u32) -> Result<()>;
    /// False if this browser cannot be made to prefer that colour scheme.
    fn prefer(&mut self, scheme: &str) -> Result<bool>;
    /// These two give a file of the whole page, as Base64 in `data`.
    fn screenshot(&mut self) -> Result<Value>;
    fn print(&mut self) -> Result<Value>;
    fn complaints(&self) -> Vec<&Value>;
    fn requests(&self) -> Vec<&Value>;
}

/// A browser with a profile of its own. All of its processes end with this.
struct Process {
    child: Child,
    profile: TempDir,
}

impl Process {
    fn start(command: impl FnOnce(&Path) -> Result<Command>) -> Result<Self> {
        let profile = TempDir::new()?;
        let child = command(profile.path())?
            .stderr(fs::File::create(profile.path().join("stderr"))?)
            .process_group(0)
            .spawn()?;
        Ok(Self { child, profile })
    }

    fn silence(&self) -> String {
        let said = fs::read_to_string(self.profile.path().join("stderr"));
        format!("the browser is silent: {}", said.unwrap_or_default())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

pub struct Browser {
    pub name: &'static str,
    pub driver: Box<dyn Driver>,
}

impl Browser {
    pub fn start(name: &'static str) -> Result<Self> {
        let variable = format!("THROTTLETRACE_{}", name.to_uppercase());
        let launcher = env::var_os(variable).context("run `cargo xtask page`")?;
        let driver: Box<dyn Driver> = match name {
            "firefox" => Box::new(Firefox::start(&launcher)?),
            _ => Box::new(Chromium::start(&launcher)?),
        };
        Ok(Self { name, driver })
    }

    /// Undoes what the test before may have changed.
    pub fn reset(&mut self) -> Result<()> {
        self.driver.prefer("light")?;
        self.driver.resize(1200, 1000)
    }

    pub fn open(&mut self, url: &str) -> Result<()> {
        // An address that differs only after its `#` would not load the page again.
        self.driver.open("about:blank")?;
        self.driver.open(url)
    }

    /// The value of a JavaScript expression, after whatever was due has been painted.
    pub fn eval(&mut self, expression: &str) -> Result<Value> {
        let painted = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))";
        let promise =
            format!("{painted}.then(() => ({expression})).then(it => JSON.stringify(it ?? null))");
        let text = self
            .driver
            .evaluate(&promise)
            .context(expression.to_owned())?;
        Ok(serde_json::from_str(text.as_str().context("no string")?)?)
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
        self.driver.drag(at, at)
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
        let file = self.driver.screenshot()?;
        self.save(&format!("{name}.png"), &file)
    }

    pub fn print(&mut self, name: &str) -> Result<()> {
        let file = self.driver.print()?;
        self.save(&format!("{name}.pdf"), &file)
    }

    /// Checks that the page raised no error, broke no policy and asked for nothing but itself.
    pub fn is_quiet(&mut self) -> Result<()> {
        let own = self.eval("location.href.split('#')[0]")?;
        let complaints = self.driver.complaints();
        ensure!(complaints.is_empty(), "{complaints:?}");
        let mut urls = self.driver.requests();
        urls.retain(|url| url.as_str().and_then(|it| it.split('#').next()) != own.as_str());
        ensure!(urls.is_empty(), "it asked for {urls:?}");
        Ok(())
    }
}

//! The page of `--html`, in headless Chromium. `cargo xtask page` fetches that and runs these.

mod browser;
mod content;
mod input;
mod names;
mod story;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::product;

use self::browser::Browser;

/// A capture's page, and its report as JSON.
struct Page {
    dir: TempDir,
    report: Value,
}

impl Page {
    fn of(capture: impl AsRef<[u8]>) -> Result<Self> {
        let dir = TempDir::new()?;
        fs::write(dir.path().join("capture"), capture)?;
        let mut command = product::replay("capture")?;
        command.args(["--json", "--html=page.html"]);
        let report = product::run(command.current_dir(&dir))?.report()?.json;
        Ok(Self { dir, report })
    }

    fn of_saved(name: &str) -> Result<Self> {
        Self::of(fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(name))?)
    }

    fn file(&self) -> PathBuf {
        self.dir.path().join("page.html")
    }

    fn open(&self) -> Result<Browser> {
        let mut browser = Browser::start()?;
        browser.open(&self.file())?;
        Ok(browser)
    }
}

//! The page of `--html`, in headless Chromium and Firefox. `cargo xtask page` fetches those and runs these.

mod browser;
mod content;
mod driver;
mod input;
mod names;
mod sharing;
mod story;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use libtest_mimic::{Arguments, Trial};
use serde_json::Value;
use tempfile::TempDir;
use throttletrace_tests::product;

use self::browser::Browser;

type Test = (&'static str, fn(&mut Browser) -> Result<()>);

/// Lists a module's tests for `main`.
#[macro_export]
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub const TESTS: &[$crate::Test] = &[$((stringify!($test), $test)),+];
    };
}

const EXAMPLE: &str = "cluster-example-plugin-6.12.jsonl.gz";
const FOUR_PODS: &str = "kubelet-6.12.jsonl.gz";
const REPLICAS: &str = "express-replicas.jsonl.gz";

fn main() -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(driver::NAMES.len());
    let tests = [content::TESTS, input::TESTS, names::TESTS, sharing::TESTS].concat();
    // Starting a browser takes longer than most tests, so they share one until a test fails.
    let browsers = driver::NAMES.map(|name| (name, Arc::new(Mutex::new(None))));
    let mut trials = Vec::new();
    for (title, test) in tests {
        for (name, shared) in browsers.clone() {
            let run = move || -> Result<()> {
                let mut kept = shared.lock().unwrap_or_else(PoisonError::into_inner);
                let mut browser = kept.take().map_or_else(|| Browser::start(name), Ok)?;
                browser.reset()?;
                test(&mut browser)?;
                browser.is_quiet()?;
                *kept = Some(browser);
                Ok(())
            };
            let run = move || run().map_err(|error| format!("{error:#}").into());
            trials.push(Trial::test(format!("{name}::{title}"), run).with_ignored_flag(true));
        }
    }
    libtest_mimic::run(&arguments, trials).exit_code()
}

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
        command.args(["--json", "--html=page.html", "--patch=patch.json"]);
        let report = product::run(command.current_dir(&dir))?.report()?.json;
        Ok(Self { dir, report })
    }

    fn of_saved(name: &str) -> Result<Self> {
        Self::of(fs::read(
            Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("../captures")
                .join(name),
        )?)
    }

    fn file(&self) -> PathBuf {
        self.dir.path().join("page.html")
    }

    fn url(&self) -> String {
        format!("file://{}", self.file().display())
    }
}

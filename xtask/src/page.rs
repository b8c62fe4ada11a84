//! Checks the page of `--html`: its script with TypeScript, and the whole in headless Chromium and Firefox.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::command::{self, CommandExt};
use crate::guest::apt;
use crate::test::Tally;
use crate::workspace::{self, PRODUCT, Workspace};
use crate::{cache, conda, files};

const PACKAGES: [&str; 4] = [
    "chromium-driver",
    "chromium-headless-shell",
    "firefox-esr",
    "fonts-dejavu-core",
];
/// Debian 12 has no driver for Firefox.
const GECKODRIVER: &str = "0.37.1";
const TESTS: &str = "throttletrace-page-tests";
const TYPESCRIPT: &str = "5.9.3";
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

const FONTS: &str = r#"<fontconfig>
  <dir prefix="relative">usr/share/fonts</dir>
  <cachedir prefix="xdg">fontconfig</cachedir>
  <alias><family>monospace</family><prefer><family>DejaVu Sans Mono</family></prefer></alias>
  <alias><family>sans-serif</family><prefer><family>DejaVu Sans</family></prefer></alias>
  <alias><family>system-ui</family><prefer><family>DejaVu Sans</family></prefer></alias>
</fontconfig>
"#;

fn why_no_browser() -> Option<String> {
    if (env::consts::OS, env::consts::ARCH) != ("linux", "x86_64") {
        return Some("the browsers are unpacked for x86-64 Linux".into());
    }
    let no_apt = apt::why_unavailable();
    let no_apt = no_apt.map(|why| format!("the browsers come from Debian as guests do: {why}"));
    no_apt.or_else(|| why_no_conda("Firefox's driver"))
}

fn why_no_checker() -> Option<String> {
    why_no_conda("TypeScript")
}

fn why_no_conda(tool: &str) -> Option<String> {
    let missing = command::find("micromamba").is_none();
    missing.then(|| format!("{tool} comes from conda-forge; install micromamba and put it on PATH"))
}

/// The root under which both browsers and Chromium's driver are unpacked, and Firefox's driver.
fn browsers() -> Result<(PathBuf, PathBuf)> {
    let name = cache::name_for("browser", (apt::RELEASE, PACKAGES, FONTS));
    let root = cache::entry(&name, |dir| {
        apt::unpack(apt::RELEASE, &PACKAGES, dir)?;
        // They find their files by /proc/self/exe, so they cannot go through Debian's loader.
        apt::remove_c_library(dir)?;
        files::write(&dir.join("fonts.conf"), FONTS)
    })?;
    let prefix = conda::package("geckodriver", GECKODRIVER)?;
    Ok((root, prefix.join("bin/geckodriver")))
}

fn checker() -> Result<Command> {
    let prefix = conda::environment("typescript", TYPESCRIPT)?;
    let mut command = Command::new(prefix.join("bin/node"));
    command.arg(prefix.join("lib/node_modules/typescript/bin/tsc"));
    Ok(command)
}

/// Fetches the tools. Errors are left for the step that needs the tool to report.
pub fn set_up() {
    if why_no_browser().is_none() {
        drop(browsers());
    }
    if why_no_checker().is_none() {
        drop(checker());
    }
}

pub fn test(workspace: &Workspace, product: &Path, tally: &mut Tally) {
    let title = "types of the page's script";
    match why_no_checker() {
        Some(reason) => tally.lack(title, &reason),
        None => drop(tally.step(title, || {
            let assets = workspace.root.join("agent/core/src/render/html/assets");
            checker()?.arg("--project").arg(assets).run()
        })),
    }
    tally.step("clippy on the page's tests", || {
        let mut clippy = workspace.cargo("clippy");
        clippy.args(["--package", TESTS, "--all-targets", "--", "-Dwarnings"]);
        clippy.run()
    });
    let title = "the page in Chromium and Firefox";
    match why_no_browser() {
        Some(reason) => tally.lack(title, &reason),
        None => tally.suite(title, || {
            let (root, geckodriver) = browsers()?;
            workspace
                .cargo("test")
                .args(["--package", TESTS])
                .args(["--", "--include-ignored", "--show-output"])
                .env("THROTTLETRACE_BIN", product)
                .env("THROTTLETRACE_BROWSERS", root)
                .env("THROTTLETRACE_GECKODRIVER", geckodriver)
                .env("NO_PROXY", "127.0.0.1")
                .watch(TIME_LIMIT)
        }),
    }
}

/// Only these checks, on a debug build.
pub fn run(workspace: &Workspace, tally: &mut Tally) -> Result<()> {
    let mut build = workspace.cargo("build");
    let product = workspace::executable(build.args(["--package", PRODUCT]), PRODUCT)?;
    test(workspace, &product, tally);
    Ok(())
}

//! Finds programs, or installs them in the cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result, ensure};
use throttletrace_tests::Unsupported;

use crate::third_party::Source;

pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to keep tools in; set XDG_CACHE_HOME")?;
    Ok(base.join("throttletrace"))
}

/// From PATH, else from conda-forge's `packages`.
pub fn program(name: &str, packages: &'static [&'static str]) -> Result<PathBuf> {
    on_path(name).map_or_else(|| Ok(conda(packages)?.join("bin").join(name)), Ok)
}

/// Returns the folder that it is in.
pub fn package(source: Source) -> Result<PathBuf> {
    match source {
        Source::Conda(packages) => conda(packages),
        Source::Pypi(packages) => entry(source, |prefix| {
            let mut python = Command::new(program("python3", &["python"])?);
            output(python.args(["-m", "venv"]).arg(prefix))?;
            output(
                Command::new(prefix.join("bin/pip"))
                    .args(["install", "--only-binary=:all:"])
                    .arg("--disable-pip-version-check")
                    .args(packages),
            )
        }),
        Source::Npm(packages) => entry(source, |prefix| {
            let npm = program("npm", &["nodejs"])?;
            // npm looks for Node on PATH.
            let path = env::var_os("PATH").unwrap_or_default();
            let dirs = env::split_paths(&path).chain(npm.parent().map(Path::to_owned));
            let mut command = Command::new(&npm);
            command
                .env("PATH", env::join_paths(dirs)?)
                .args(["install", "--ignore-scripts", "--no-audit", "--no-fund"])
                .args(["--no-update-notifier", "--prefix"]);
            output(command.arg(prefix).args(packages))
        }),
        Source::Debian(_) => {
            let name = source.entry();
            let root = cache()?.join(&name);
            ensure!(
                root.exists(),
                Unsupported(format!(
                    "{name} is not in the cache; `cargo xtask scorecard` unpacks it where there is apt"
                ))
            );
            Ok(root)
        }
    }
}

pub fn conda(packages: &'static [&'static str]) -> Result<PathBuf> {
    entry(Source::Conda(packages), |prefix| {
        let micromamba = on_path("micromamba").ok_or_else(|| {
            let packages = packages.join(", ");
            Unsupported(format!("put micromamba on PATH, to install {packages}"))
        })?;
        output(
            Command::new(micromamba)
                .args(["create", "--quiet", "--yes", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(prefix)
                .args(packages),
        )
    })
}

/// A prefix cannot be moved once made, so a file marks it as whole, and says what is in it.
fn entry(source: Source, fill: impl FnOnce(&Path) -> Result<String>) -> Result<PathBuf> {
    let name = source.entry();
    let (prefix, locks) = (cache()?.join(&name), cache()?.join("locks"));
    fs::create_dir_all(&locks)?;
    let lock = File::create(locks.join(name))?;
    lock.lock()?;
    let (mark, contents) = (prefix.join("installed"), source.packages().join(" "));
    if fs::read_to_string(&mark).ok().as_ref() != Some(&contents) {
        eprintln!("Installing {contents} in {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        fill(&prefix)?;
        fs::write(mark, contents)?;
    }
    Ok(prefix)
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

pub fn output(command: &mut Command) -> Result<String> {
    let words = Vec::from_iter(iter::once(command.get_program()).chain(command.get_args()));
    let line = words.join(" ".as_ref()).display().to_string();
    let output = (command.output()).with_context(|| format!("cannot run `{line}`"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{line}` failed: {}",
        errors.trim()
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

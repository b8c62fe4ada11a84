//! Finds or installs what the chosen scenarios need, and builds their servers.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use throttletrace_tests::Unsupported;

use crate::scenario::{Probe, Scenario, Server};

/// A program and its first arguments.
pub type Argv = Vec<OsString>;

/// A command is empty if no chosen scenario needs it.
pub struct Toolchain {
    dir: TempDir,
    pub rust_server: Argv,
    pub go_server: Argv,
    pub node_server: Argv,
    pub java_server: Argv,
    pub python_server: Argv,
    pub exec_script: Argv,
    /// Without it, the prober of the live tests stands in.
    pub go_prober: Argv,
    /// Each tool's own words for its version.
    pub versions: Vec<String>,
}

impl Toolchain {
    pub fn prepare(scenarios: &[Scenario], go_prober: bool) -> Result<Self> {
        let mut tools = Self {
            dir: TempDir::new()?,
            rust_server: vec![env::current_exe()?.into(), "--serve".into()],
            go_server: Argv::new(),
            node_server: Argv::new(),
            java_server: Argv::new(),
            python_server: Argv::new(),
            exec_script: Argv::new(),
            go_prober: Argv::new(),
            versions: Vec::new(),
        };
        let any = |needs: fn(&Scenario) -> bool| scenarios.iter().any(needs);
        if go_prober {
            tools.go()?;
        }
        if any(|one| one.server == Server::Node) {
            tools.node()?;
        }
        if any(|one| matches!(one.server, Server::Java { .. })) {
            tools.java()?;
        }
        if any(|one| matches!(one.server, Server::Python(_)) || matches!(one.probe, Probe::Exec(_)))
        {
            tools.python()?;
        }
        if any(|one| one.probe == Probe::Https) {
            tools.certificate()?;
        }
        Ok(tools)
    }

    /// A key and its certificate, made for this run.
    pub fn pem(&self) -> PathBuf {
        self.dir.path().join("server.pem")
    }

    fn go(&mut self) -> Result<()> {
        let go = program("go", "go-nocgo")?;
        output(
            Command::new(&go)
                .current_dir(source("go"))
                .envs([
                    ("CGO_ENABLED", "0"),
                    ("GOTOOLCHAIN", "local"),
                    ("GOPROXY", "off"),
                ])
                .env("GOCACHE", cache()?.join("go-build"))
                .args(["build", "-trimpath", "-buildvcs=false", "-o"])
                .arg(self.dir.path())
                .arg("./..."),
        )?;
        self.go_server = vec![self.dir.path().join("server").into()];
        self.go_prober = vec![self.dir.path().join("prober").into()];
        self.versions
            .push(output(Command::new(go).args(["env", "GOVERSION"]))?);
        Ok(())
    }

    fn node(&mut self) -> Result<()> {
        let node = program("node", "nodejs")?;
        let version = output(Command::new(&node).arg("--version"))?;
        self.versions.push(format!("Node {version}"));
        self.node_server = vec![node.into(), source("server.js").into()];
        Ok(())
    }

    fn java(&mut self) -> Result<()> {
        let javac = program("javac", "openjdk")?;
        let classes = self.dir.path();
        output(
            Command::new(&javac)
                .arg("-d")
                .arg(classes)
                .arg(source("Server.java")),
        )?;
        self.versions
            .push(output(Command::new(&javac).arg("--version"))?);
        let java = javac.with_file_name("java");
        // The JVM would leave its counters in /tmp when killed.
        let flags = ["-XX:-UsePerfData", "-Xmx256m", "-cp"].map(OsString::from);
        self.java_server = [
            &[java.into()],
            &flags[..],
            &[classes.into(), "Server".into()],
        ]
        .concat();
        Ok(())
    }

    fn python(&mut self) -> Result<()> {
        // A version manager's wrapper would spend an exec probe's quota.
        let mut wrapper = Command::new(program("python3", "python")?);
        let python = output(wrapper.args(["-c", "import sys; print(sys.executable)"]))?;
        self.versions
            .push(output(Command::new(&python).arg("--version"))?);
        let script = |name| vec![python.as_str().into(), "-BS".into(), source(name).into()];
        (self.python_server, self.exec_script) = (script("server.py"), script("steps.py"));
        Ok(())
    }

    fn certificate(&self) -> Result<()> {
        let request = "req -x509 -nodes -days 1 -subj /CN=scorecard -keyout - \
            -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let pem = output(Command::new(program("openssl", "openssl")?).args(request.split(' ')))?;
        Ok(fs::write(self.pem(), pem + "\n")?)
    }
}

fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("servers")
        .join(name)
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|dir| dir.join(name))
        .find(|path| path.is_file())
}

fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to keep tools in; set XDG_CACHE_HOME")?;
    Ok(base.join("throttletrace"))
}

/// From PATH, else from conda-forge's `package`.
fn program(name: &str, package: &str) -> Result<PathBuf> {
    if let Some(path) = on_path(name) {
        return Ok(path);
    }
    // A prefix cannot be moved once made, so a file marks it as whole.
    let prefix = cache()?.join(format!("scorecard-{package}"));
    let whole = prefix.join("installed");
    if !whole.exists() {
        let micromamba = on_path("micromamba").ok_or_else(|| {
            Unsupported(format!("put {name} on PATH, or micromamba to install it"))
        })?;
        eprintln!(
            "Installing {package} from conda-forge in {}",
            prefix.display()
        );
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        output(
            Command::new(micromamba)
                .args(["create", "--quiet", "--yes", "--override-channels"])
                .args(["--channel", "conda-forge", "--prefix"])
                .arg(&prefix)
                .arg(package),
        )?;
        File::create(whole)?;
    }
    Ok(prefix.join("bin").join(name))
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        errors.trim()
    );
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

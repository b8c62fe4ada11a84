//! Finds or installs what the chosen scenarios need, and builds their servers.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use throttletrace_tests::Unsupported;
use throttletrace_tests::netns::Netns;

use crate::install::{self, cache, output, program};
use crate::scenario::{Probe, Scenario, Server};
use crate::third_party::{Recipe, Source};
use crate::variables::{Env, extend, homes, shell};

/// The first with virtual threads.
pub const JDK: &[&str] = &["openjdk=21.0.10"];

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
    /// The variables that say where each is, or why this machine cannot have it.
    recipes: Vec<(&'static Recipe, Result<Env, String>)>,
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
            recipes: Vec::new(),
            versions: Vec::new(),
        };
        let any = |needs: fn(&Scenario) -> bool| scenarios.iter().any(needs);
        if go_prober {
            tools.go()?;
        }
        if any(|one| one.server == Server::Node) {
            tools.node()?;
        }
        if any(|one| matches!(one.server, Server::Java { .. } | Server::JavaVirtualThreads)) {
            tools.java()?;
        }
        if any(|one| matches!(one.server, Server::Python(_)) || matches!(one.probe, Probe::Exec(_)))
        {
            tools.python()?;
        }
        if any(|one| one.probe == Probe::Https) {
            tools.certificate()?;
        }
        for recipe in scenarios.iter().flat_map(Scenario::recipes) {
            if !tools.recipes.iter().any(|(known, _)| *known == recipe) {
                let variables = match tools.install(recipe).map_err(|error| error.downcast()) {
                    Ok(variables) => Ok(variables),
                    Err(Ok(Unsupported(why))) => Err(why),
                    Err(Err(error)) => return Err(error),
                };
                tools.recipes.push((recipe, variables));
            }
        }
        Ok(tools)
    }

    /// The variables that say where the recipe's programs are.
    pub fn variables(&self, recipe: &Recipe) -> Result<Env> {
        let found = self.recipes.iter().find(|(known, _)| *known == recipe);
        let (_, variables) = found.context("not installed")?;
        Ok(variables.clone().map_err(Unsupported)?)
    }

    fn install(&mut self, recipe: &Recipe) -> Result<Env> {
        let (mut env, mut path, mut prefixes) = (Env::new(), Vec::new(), Vec::new());
        let text = |path: PathBuf| path.display().to_string();
        for &origin in recipe.sources {
            let prefix = install::package(origin)?;
            let folders = ["bin", "sbin", "node_modules/.bin"];
            path.extend(folders.map(|folder| prefix.join(folder)));
            if let Source::Npm(_) = origin {
                path.extend(self.node()?.parent().map(Path::to_owned));
                env.push(("NODE_PATH", text(prefix.join("node_modules"))));
            }
            if let Source::Debian(_) = origin {
                let libraries = prefix.join("usr/lib/x86_64-linux-gnu");
                env.push(("LD_LIBRARY_PATH", text(libraries)));
            } else {
                for package in origin.packages() {
                    let (name, version) = package.rsplit_once(['=', '@']).context("no version")?;
                    self.note(format!("{} {version}", name.trim_end_matches('=')));
                }
            }
            prefixes.push(prefix);
        }
        path.extend([source("third-party"), "/usr/bin".into(), "/bin".into()]);
        path.retain(|folder| folder.exists());
        let built = self.dir.path().join(self.recipes.len().to_string());
        fs::create_dir_all(&built)?;
        let modules = env::join_paths([source(""), source("third-party")])?;
        env.extend([
            ("PATH", text(env::join_paths(path)?.into())),
            (
                "PREFIX",
                text(prefixes.first().context("no source")?.clone()),
            ),
            ("SERVERS", text(source(""))),
            ("BUILT", text(built.clone())),
            ("PYTHONPATH", text(modules.into())),
            (
                "PYTHONPYCACHEPREFIX",
                text(cache()?.join("scorecard-pycache")),
            ),
        ]);
        if let Some(line) = recipe.build {
            let mut env = [env.clone(), homes(&built)].concat();
            extend(&mut env, recipe.env);
            let version = Netns::new()?.enter(|| output(&mut shell(line, &built, &env)))?;
            self.note(version);
        }
        Ok(env)
    }

    fn note(&mut self, version: String) {
        if !version.is_empty() && !self.versions.contains(&version) {
            self.versions.push(version);
        }
    }

    /// A key and its certificate, made for this run.
    pub fn pem(&self) -> PathBuf {
        self.dir.path().join("server.pem")
    }

    fn go(&mut self) -> Result<()> {
        output(
            go_command()?
                .current_dir(source("go"))
                .args(["build", "-trimpath", "-buildvcs=false", "-o"])
                .arg(self.dir.path())
                .arg("./..."),
        )?;
        self.go_server = vec![self.dir.path().join("server").into()];
        self.go_prober = vec![self.dir.path().join("prober").into()];
        self.versions
            .push(output(go_command()?.args(["env", "GOVERSION"]))?);
        Ok(())
    }

    fn node(&mut self) -> Result<PathBuf> {
        let node = program("node", &["nodejs"])?;
        let version = output(Command::new(&node).arg("--version"))?;
        self.note(format!("Node {version}"));
        self.node_server = vec![node.clone().into(), source("server.js").into()];
        Ok(node)
    }

    fn java(&mut self) -> Result<()> {
        let javac = install::conda(JDK)?.join("bin/javac");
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
        let mut wrapper = Command::new(program("python3", &["python"])?);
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
        let pem = output(Command::new(program("openssl", &["openssl"])?).args(request.split(' ')))?;
        Ok(fs::write(self.pem(), pem + "\n")?)
    }
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("servers")
        .join(name)
}

pub fn go_command() -> Result<Command> {
    let mut go = Command::new(program("go", &["go-nocgo"])?);
    go.envs([
        ("CGO_ENABLED", "0"),
        ("GOTOOLCHAIN", "local"),
        ("GOPROXY", "off"),
    ]);
    go.env("GOCACHE", cache()?.join("go-build"));
    Ok(go)
}

//! Finds or installs what the chosen scenarios need, and builds their servers.

use std::collections::HashMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use throttletrace_tests::Unsupported;

use crate::install::{self, cache, output, program};
use crate::scenario::{Probe, Scenario, Server};
use crate::third_party::{Package, Source};

/// The first with virtual threads.
const JDK: &[&str] = &["openjdk=21.0.10"];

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
    /// Where each is, or why this machine cannot have it.
    packages: HashMap<Package, Result<PathBuf, String>>,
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
            packages: HashMap::new(),
            versions: Vec::new(),
        };
        let any = |needs: fn(&Scenario) -> bool| scenarios.iter().any(needs);
        if go_prober {
            tools.go()?;
        }
        if any(|one| {
            matches!(
                one.server,
                Server::Node | Server::ThirdParty(Package::Express)
            )
        }) {
            tools.node()?;
        }
        if any(|one| {
            matches!(
                one.server,
                Server::Java { .. }
                    | Server::JavaVirtualThreads
                    | Server::ThirdParty(Package::Tomcat)
            )
        }) {
            tools.java()?;
        }
        if any(|one| matches!(one.server, Server::Python(_)) || matches!(one.probe, Probe::Exec(_)))
        {
            tools.python()?;
        }
        if any(|one| one.probe == Probe::Https) {
            tools.certificate()?;
        }
        for package in scenarios.iter().filter_map(Scenario::package) {
            if !tools.packages.contains_key(&package) {
                let prefix = match tools.install(package).map_err(|error| error.downcast()) {
                    Ok(prefix) => Ok(prefix),
                    Err(Ok(Unsupported(why))) => Err(why),
                    Err(Err(error)) => return Err(error),
                };
                tools.packages.insert(package, prefix);
            }
        }
        Ok(tools)
    }

    pub fn prefix(&self, package: Package) -> Result<&Path> {
        let prefix = self.packages.get(&package).context("not installed")?;
        Ok(prefix.as_ref().map_err(|why| Unsupported(why.clone()))?)
    }

    /// The variables that the package's recipe may use.
    pub fn variables(&self, package: Package) -> Result<Vec<(&'static str, String)>> {
        let program = |argv: &Argv| argv.first().map(PathBuf::from).unwrap_or_default();
        let paths = [
            ("PREFIX", self.prefix(package)?.into()),
            ("SERVERS", source("")),
            ("CLASSES", self.dir.path().into()),
            ("NODE", program(&self.node_server)),
            ("JAVA", program(&self.java_server)),
            (
                "PYTHONPATH",
                env::join_paths([source(""), source("third-party")])?.into(),
            ),
            ("PYTHONPYCACHEPREFIX", cache()?.join("scorecard-pycache")),
        ];
        Ok(paths
            .map(|(name, path)| (name, path.display().to_string()))
            .into())
    }

    fn install(&mut self, package: Package) -> Result<PathBuf> {
        let origin = package.recipe().source;
        let prefix = install::package(origin)?;
        let named = match origin {
            Source::Conda(packages) => packages.to_vec(),
            Source::Npm(package) => vec![package],
            Source::Debian(_) => Vec::new(),
        };
        for version in named.iter().map(|name| name.replace(['=', '@'], " ")) {
            if !self.versions.contains(&version) {
                self.versions.push(version);
            }
        }
        if package == Package::Tomcat {
            let jars = prefix.join("usr/share/java/*");
            let class_path = env::join_paths([self.dir.path(), &jars])?;
            let jdk = |name| {
                let mut command = Command::new(install::conda(JDK)?.join("bin").join(name));
                command.arg("-cp").arg(&class_path);
                anyhow::Ok(command)
            };
            let app = source("third-party/TomcatApp.java");
            output(jdk("javac")?.arg("-d").arg(self.dir.path()).arg(app))?;
            let about = output(jdk("java")?.arg("org.apache.catalina.util.ServerInfo"))?;
            let version = about
                .lines()
                .find_map(|line| line.strip_prefix("Server version: "));
            self.versions.extend(version.map(Into::into));
        }
        Ok(prefix)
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

    fn node(&mut self) -> Result<()> {
        let node = program("node", "nodejs")?;
        let version = output(Command::new(&node).arg("--version"))?;
        self.versions.push(format!("Node {version}"));
        self.node_server = vec![node.into(), source("server.js").into()];
        Ok(())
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

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("servers")
        .join(name)
}

pub fn go_command() -> Result<Command> {
    let mut go = Command::new(program("go", "go-nocgo")?);
    go.envs([
        ("CGO_ENABLED", "0"),
        ("GOTOOLCHAIN", "local"),
        ("GOPROXY", "off"),
    ]);
    go.env("GOCACHE", cache()?.join("go-build"));
    Ok(go)
}

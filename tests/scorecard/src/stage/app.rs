//! Starts the server that is probed.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::workload::process::Process;

use super::clients::Request;
use super::{APP_PORT, Stage, contended_cpu};
use crate::scenario::{Model, Probe, Server, Traffic};
use crate::third_party::{self, Package};
use crate::toolchain::{Argv, source};

/// Enough for a compiler to be done with most of the ordinary route.
const WARM_UP_REQUESTS: usize = 10;

/// Has a server that does not read its input end with it, as ours do, and with its workers.
const UNTIL_INPUT_CLOSES: &str =
    r#"cd "$DIR"; exec 3<&0 >log 2>&1; (read -r _ <&3; kill -KILL 0) &"#;

type Env = Vec<(&'static str, String)>;

impl Stage<'_> {
    pub(super) fn start_app(&mut self) -> Result<()> {
        let (scenario, tools) = (self.scenario, self.tools);
        let (model, workers) = match scenario.server {
            Server::Rust(Model::Threads) | Server::Python(Model::Threads) => ("threads", 0),
            Server::Rust(Model::Single) | Server::Python(Model::Single) => ("single", 0),
            Server::Rust(Model::Pool(workers)) | Server::Java { workers } => ("pool", workers),
            Server::Python(Model::Tasks) => ("tasks", 0),
            _ => ("loop", 0),
        };
        let settings = [
            ("MODEL", model),
            ("WORKERS", &workers.to_string()),
            ("BACKLOG", &scenario.backlog.to_string()),
            ("HEALTH", scenario.health),
            ("WORK", scenario.work),
            ("JOB", scenario.job),
            ("STARTUP", scenario.startup),
        ];
        let mut env = self.env(APP_PORT, &[&settings, scenario.env].concat());
        if scenario.probe == Probe::Https {
            env.push(("PEM", tools.pem().display().to_string()));
        }
        let argv = match scenario.server {
            Server::Rust(_) => &tools.rust_server,
            Server::Python(_) => &tools.python_server,
            Server::Go => &tools.go_server,
            Server::Node => &tools.node_server,
            Server::Java { .. } | Server::JavaVirtualThreads => &tools.java_server,
            Server::ThirdParty(package) => &self.configure(package, &mut env)?,
        };
        self.app = Some(self.network.pod().enter(|| {
            if scenario.neighbour.is_some() {
                let mut only = CpuSet::new();
                only.set(contended_cpu()?);
                sched_setaffinity(None, &only)?;
            }
            Process::start(&self.pods.app, argv, &env)
        })?);
        Ok(())
    }

    /// Writes the package's files, and returns its command.
    fn configure(&self, package: Package, env: &mut Env) -> Result<Argv> {
        let (recipe, dir) = (package.recipe(), self.dir.path());
        env.extend(self.tools.variables(package)?);
        let homes = ["HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];
        env.extend(homes.map(|name| (name, dir.display().to_string())));
        if let Some(name) = recipe.config {
            let template = fs::read_to_string(source("third-party").join(name))?;
            let config = (env.iter()).fold(template, |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value)
            });
            fs::write(dir.join("config"), config)?;
            fs::write(dir.join("orders.json"), third_party::orders_json())?;
        }
        let script = format!("{UNTIL_INPUT_CLOSES} exec {}", recipe.command);
        Ok(["sh", "-c", &script].map(OsString::from).into())
    }

    pub(super) fn wait_for_app(&self) -> Result<()> {
        let Some(package) = self.scenario.package() else {
            let app = self.app.as_ref().context("no server")?;
            return app.line().map(drop).context("the server did not listen");
        };
        let health = match package {
            Package::Redis => Request::Redis("PING"),
            Package::Prometheus => Request::Get("/-/ready"),
            _ => Request::Get(package.recipe().health_path),
        };
        wait_until("the server is healthy", || Ok(self.ask(health).is_ok()))
            .with_context(|| fs::read_to_string(self.dir.path().join("log")).unwrap_or_default())
    }

    /// Has the server load its code, as one that has been up for a while has.
    pub(super) fn warm_up(&self) -> Result<()> {
        match (self.scenario.package(), self.scenario.traffic) {
            // A TLS server hangs up on this, which is as good.
            (None, _) => drop(self.ask(Request::Get("/ping"))),
            (_, Traffic::Steady { .. } | Traffic::Rate { .. }) => {
                for _ in 0..WARM_UP_REQUESTS {
                    self.ask(self.ordinary_request())?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn ordinary_request(&self) -> Request {
        match self.scenario.package() {
            Some(Package::Redis) => Request::Redis(self.scenario.work),
            Some(package) => Request::Get(package.recipe().work_path),
            None => Request::Get("/work"),
        }
    }

    fn ask(&self, request: Request) -> Result<()> {
        let address = self.address(APP_PORT);
        self.network.node().enter(|| Ok(request.ask(address)?))
    }
}

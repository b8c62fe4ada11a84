//! Starts and restarts the server that is probed.

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};
use throttletrace_tests::cgroup::Limit;
use throttletrace_tests::workload::process::Process;

use super::{APP_PORT, Stage, contended_cpu};
use crate::scenario::{Model, Probe, Request, Server, Traffic};
use crate::third_party::Work;

impl Stage<'_> {
    /// Returns once the server and the one in front of it are ready.
    pub(super) fn serve(&mut self) -> Result<()> {
        if self.scenario.recipe().is_some() {
            self.container = Some(self.app_site()?.serve(&self.pods.app)?);
        } else {
            self.start_app()?;
            self.wait_for_app()?;
        }
        if let Some(front) = self.scenario.front {
            let container = self.front_site(front.recipe)?.serve(self.pods.other()?)?;
            self.others.push(container);
        }
        self.warm_up()
    }

    pub(super) fn steps(&self) -> [(&'static str, &'static str); 4] {
        [
            ("HEALTH", self.scenario.health),
            ("WORK", self.scenario.work),
            ("JOB", self.scenario.job),
            ("STARTUP", self.scenario.startup),
        ]
    }

    pub(super) fn start_app(&mut self) -> Result<()> {
        let (scenario, tools) = (self.scenario, self.tools);
        let argv = match scenario.server {
            Server::Rust(_) => &tools.rust_server,
            Server::Python(_) => &tools.python_server,
            Server::Go => &tools.go_server,
            Server::Node => &tools.node_server,
            Server::Java { .. } | Server::JavaVirtualThreads => &tools.java_server,
            Server::ThirdParty(_) => {
                self.container = Some(self.app_site()?.start(&self.pods.app)?);
                return Ok(());
            }
        };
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
        ];
        let mut env = self.env(
            APP_PORT,
            &[&settings[..], &self.steps(), scenario.env].concat(),
        );
        if scenario.probe == Probe::Https {
            env.push(("PEM", tools.pem().display().to_string()));
        }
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

    /// As kubelet does it the first time, with no back-off.
    pub(super) fn restart_app(&mut self) -> Result<()> {
        self.container.take().context("no container")?.stop()?;
        self.pods.renew_app()?;
        // The runtime sets only the container's limit.
        if self.limited && !self.scenario.pod_limit_only {
            self.pods
                .app
                .set_limit(Limit::millicores(self.scenario.millicores))?;
        }
        if let Some(kubelet) = &mut self.kubelet {
            kubelet.follow(&self.pods.app);
        }
        self.start_app()
    }

    /// For our own servers.
    pub(super) fn wait_for_app(&self) -> Result<()> {
        let app = self.app.as_ref().context("no server")?;
        app.line().map(drop).context("the server did not listen")
    }

    /// Has the server load its code, as one that has been up for a while has.
    fn warm_up(&self) -> Result<()> {
        let ask = |request: Request| {
            let address = self.address(APP_PORT);
            self.network.node().enter(|| Ok(request.ask(address)?))
        };
        match (self.scenario.asked_recipe(), self.scenario.traffic) {
            // A TLS server hangs up on this, which is as good.
            (None, _) => drop(ask(Request::Get("/ping"))),
            (Some(recipe), Traffic::Steady { .. } | Traffic::Rate { .. }) => {
                if let Some(request) = self.ordinary_request() {
                    (0..recipe.warm_up).try_for_each(|_| ask(request))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// `None` where a load generator asks.
    pub(super) fn ordinary_request(&self) -> Option<Request> {
        match self.scenario.asked_recipe().map(|recipe| recipe.work) {
            Some(Work::Request(request)) => Some(request),
            Some(Work::Line) => Some(Request::Line(self.scenario.work)),
            Some(Work::Command(_)) => None,
            None => Some(Request::Get("/work")),
        }
    }
}

//! Follows a third-party server's recipe.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;

use anyhow::{Context, Result};
use throttletrace_tests::cgroup::Cgroup;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::netns::Netns;

use super::container::Container;
use super::{APP_PORT, DEPENDENCY_PORT, Stage, UPSTREAM_PORT};
use crate::install::output;
use crate::third_party::{self, Ready, Recipe};
use crate::toolchain::source;
use crate::variables::{Env, extend, fill, homes, shell};

/// A recipe, and where on the stage its server runs.
pub struct Site<'a> {
    recipe: &'static Recipe,
    network: &'a Netns,
    outside: &'a Cgroup,
    port: u16,
    pub dir: PathBuf,
    pub env: Env,
}

impl Stage<'_> {
    pub(super) fn app_site(&self) -> Result<Site<'_>> {
        let scenario = self.scenario;
        let recipe = scenario.recipe().context("it is our own server")?;
        let port = scenario.front.map_or(APP_PORT, |_| UPSTREAM_PORT);
        let mut site = self.site(recipe, self.network.pod(), port, "")?;
        site.env
            .extend(self.steps().map(|(name, steps)| (name, steps.into())));
        extend(&mut site.env, scenario.env);
        Ok(site)
    }

    pub(super) fn front_site(&self, recipe: &'static Recipe) -> Result<Site<'_>> {
        self.site(recipe, self.network.pod(), APP_PORT, "front")
    }

    pub(super) fn peer_site(&self, recipe: &'static Recipe) -> Result<Site<'_>> {
        self.site(recipe, self.network.node(), DEPENDENCY_PORT, "peer")
    }

    fn site<'a>(
        &'a self,
        recipe: &'static Recipe,
        network: &'a Netns,
        port: u16,
        folder: &str,
    ) -> Result<Site<'a>> {
        let dir = PathBuf::from_iter(self.dir.path().join(folder).components());
        fs::create_dir_all(&dir)?;
        let more = [
            ("DIR", &dir.display().to_string()[..]),
            ("HOST", &self.network.pod_ip.to_string()),
            ("UPSTREAM", &format!("127.0.0.1:{UPSTREAM_PORT}")),
        ];
        let mut env = [
            self.env(port, &more),
            self.tools.variables(recipe)?,
            homes(&dir),
        ]
        .concat();
        extend(&mut env, recipe.env);
        Ok(Site {
            recipe,
            network,
            outside: &self.pods.system,
            port,
            dir,
            env,
        })
    }
}

impl Site<'_> {
    /// Writes its files.
    pub fn set_up(&self) -> Result<()> {
        if let Some(name) = self.recipe.config {
            let template = fs::read_to_string(source("third-party").join(name))?;
            fs::write(self.dir.join("config"), fill(&template, &self.env))?;
            fs::write(self.dir.join("orders.json"), third_party::orders_json())?;
        }
        self.recipe.setup.map_or(Ok(()), |line| self.run(line))
    }

    pub fn start(&self, cgroup: &Cgroup) -> Result<Container> {
        let command = self.recipe.command;
        (self.network)
            .enter(|| Container::start(cgroup, self.outside, command, &self.dir, &self.env))
    }

    /// Sets the server up, and returns once it is ready and has its data.
    pub fn serve(&self, cgroup: &Cgroup) -> Result<Container> {
        self.set_up()?;
        let container = self.start(cgroup)?;
        let log = || fs::read_to_string(self.dir.join("log")).unwrap_or_default();
        wait_until("the server is ready", || Ok(self.check().is_ok()))
            .or_else(|_| self.check())
            .with_context(log)?;
        self.recipe.seed.map_or(Ok(()), |line| self.run(line))?;
        Ok(container)
    }

    fn check(&self) -> Result<()> {
        let address = (Ipv4Addr::LOCALHOST, self.port).into();
        match self.recipe.ready {
            Ready::Answers(request) => self.network.enter(|| Ok(request.ask(address)?)),
            Ready::Listens => self
                .network
                .enter(|| Ok(TcpStream::connect(address).map(drop)?)),
            Ready::Succeeds(line) => self.run(line),
        }
    }

    fn run(&self, line: &str) -> Result<()> {
        (self.network).enter(|| output(&mut shell(line, &self.dir, &self.env)).map(drop))
    }
}

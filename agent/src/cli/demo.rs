//! `throttletrace demo`

use anyhow::Result;

use super::{
    args::Tracing, console, exit::Exit, runtime::block_on, stop::Stop, trace::Ready, watch,
};
use crate::{
    demo::{self, Incident},
    kernel::preflight,
    node::hierarchy::Hierarchy,
};
use throttletrace_core::render::wrap;

pub fn run(flags: &Tracing) -> Result<Exit> {
    preflight::privileges()?;
    let hierarchy = Hierarchy::find(&flags.watch.node.host_root())?;
    block_on(async {
        // Before the cgroup is made, so that Ctrl-C never leaves it behind.
        let stop = Stop::listen()?;
        let incident = Incident::stage(&hierarchy)?;
        console::say(&wrap("", demo::STORY));
        let ready = Ready::new(&[incident.target()], flags)?;
        ready.trace(None, watch::end(stop, incident.probe())).await
    })
}

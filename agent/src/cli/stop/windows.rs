//! Ctrl-C, for the plugin on Windows.

use anyhow::{Context, Result};
use tokio::signal::windows::{CtrlC, ctrl_c};

pub struct Stop(CtrlC);

impl Stop {
    /// From here on Ctrl-C no longer kills the process.
    pub fn listen() -> Result<Self> {
        ctrl_c().map(Self).context("cannot listen for Ctrl-C")
    }

    pub async fn requested(&mut self) {
        self.0.recv().await;
    }
}

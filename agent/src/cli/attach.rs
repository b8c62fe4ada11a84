//! `kubectl debug -it` attaches once the container runs, and never shows what was written before.

use std::{
    env,
    io::{self, IsTerminal},
    thread::sleep,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

/// A container's terminal has no size until kubectl has attached and sent its own.
pub fn wait_for_kubectl() {
    if env::var_os("KUBERNETES_SERVICE_HOST").is_none() || !io::stdout().is_terminal() {
        return;
    }
    let start = Instant::now();
    while terminal_size::terminal_size_of(io::stdout()).is_none() && start.elapsed() < PATIENCE {
        sleep(POLL);
    }
}

//! In a container, nothing is written before `kubectl debug -it` is there to show it.

use anyhow::{Result, ensure};
use rustix::termios::{Winsize, tcgetwinsize, tcsetwinsize};
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::product::{self, Running};
use throttletrace_tests::terminal::Terminal;

#[test]
fn output_waits_until_kubectl_has_sent_its_terminals_size() -> Result<()> {
    let mut terminal = Terminal::open()?;
    let size = tcgetwinsize(&terminal.device)?;
    tcsetwinsize(
        &terminal.device,
        Winsize {
            ws_row: 0,
            ws_col: 0,
            ..size
        },
    )?;
    let mut command = terminal.host(product::command()?.arg("--version"))?;
    let mut running = Running::spawn(command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1"))?;
    sleep_ms(1000);
    ensure!(!running.has_ended(), "it did not wait");
    tcsetwinsize(&terminal.device, size)?;
    terminal.shows("throttletrace")?;
    running.wait()?.exits(0).map(drop)
}

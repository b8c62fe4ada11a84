//! `throttletrace --cgroup TARGET…`

use std::{
    io::{self, ErrorKind, IsTerminal, Write},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::{
    Exit,
    args::{Hooks, Node, Tracing},
    console, output,
    stop::Stop,
};
use crate::{
    analysis::Analysis,
    capture::{Flaws, Writer},
    event::Event,
    kernel::Choice,
    node,
    render::{self, WIDTH},
    session::{Plan, Session, TICK},
};

impl Node {
    pub fn host_root(&self) -> PathBuf {
        self.host_root
            .clone()
            .unwrap_or_else(node::default_host_root)
    }

    pub fn choice(&self) -> Choice {
        match self.hooks {
            Hooks::Auto => Choice::Auto,
            Hooks::Functions => Choice::Functions,
            Hooks::Tracepoints => Choice::Tracepoints,
        }
    }
}

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(work)
}

pub fn run(targets: &[String], duration: Option<Duration>, flags: &Tracing) -> Result<Exit> {
    let time_is_up = async || match duration {
        Some(duration) => sleep(duration).await,
        None => std::future::pending().await,
    };
    block_on(async { trace(targets, flags, Stop::listen()?, time_is_up).await })
}

/// Traces until a signal comes or `work`, which starts once tracing is live, is done.
pub async fn trace(
    targets: &[String],
    flags: &Tracing,
    mut stop: Stop,
    work: impl AsyncFnOnce(),
) -> Result<Exit> {
    let plan = Plan::new(targets, &flags.node.host_root())?;
    if let Some(path) = &flags.capture {
        Writer::check(path, flags.force)?;
    }
    let labels: Vec<&str> = plan
        .targets
        .iter()
        .map(|target| target.label.as_str())
        .collect();
    let announcement = format!(
        "Tracing {}. Ctrl-C stops and prints the report.",
        labels.join(", ")
    );

    let (mut session, first) = Session::start(plan, flags.node.choice(), &flags.probe_paths)?;
    let mut sink = Sink::new(flags)?;
    sink.take(first);
    console::say(render::wrap("", &announcement).trim_end());

    let alarm = session.alarm()?;
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut work = std::pin::pin!(work());
    while !sink.reader_left && !session.is_target_gone() {
        tokio::select! {
            biased;
            () = stop.requested() => break,
            () = &mut work => break,
            _ = ticks.tick() => match session.tick() {
                Ok(events) => sink.take(events),
                Err(error) => return sink.finish(Err(error)),
            },
            Ok(mut ready) = alarm.readable() => {
                ready.clear_ready();
                session.drain();
            }
        }
    }
    if session.is_target_gone() {
        sink.say("The target's cgroup has been removed, so tracing ends here.");
    }
    sink.finish(session.finish())
}

/// Where the events go: the capture, the analysis and the terminal.
struct Sink<'a> {
    flags: &'a Tracing,
    capture: Option<Writer>,
    analysis: Analysis,
    shows_status: bool,
    capture_failed: bool,
    reader_left: bool,
}

impl<'a> Sink<'a> {
    fn new(flags: &'a Tracing) -> Result<Self> {
        let capture = flags
            .capture
            .as_ref()
            .map(|path| Writer::create(path, flags.force))
            .transpose()?;
        // On one terminal, a status line would break into the capture's lines.
        let shares_terminal = flags.captures_to_stdout() && io::stdout().is_terminal();
        let shows_status = io::stderr().is_terminal() && !shares_terminal;
        Ok(Self {
            flags,
            capture,
            analysis: Analysis::default(),
            shows_status,
            capture_failed: false,
            reader_left: false,
        })
    }

    /// Uses no escape codes, so that it suits any terminal.
    fn set_status(&self, line: impl FnOnce(usize) -> String) {
        if self.shows_status {
            let columns =
                rustix::termios::tcgetwinsize(io::stderr()).map_or(0, |size| size.ws_col.into());
            let width = if columns == 0 { 80 } else { WIDTH.min(columns) } - 1;
            let _ = io::stderr().write_all(format!("\r{:width$}\r", line(width)).as_bytes());
        }
    }

    fn say(&self, text: &str) {
        self.set_status(|_| String::new());
        console::say(text);
    }

    fn take(&mut self, events: Vec<Event>) {
        if let Some(Err(error)) = self.capture.as_mut().map(|capture| capture.write(&events)) {
            self.capture = None;
            self.reader_left = error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe);
            self.capture_failed = !self.reader_left;
            if self.capture_failed {
                self.say(&format!("error: {error:#}"));
                self.say("Tracing goes on, and what was written still opens. Free some space, or use another disk.");
            }
        }
        for event in events {
            for failure in self.analysis.push(event) {
                self.say(&render::failure(&failure));
            }
        }
        self.set_status(|width| render::status(&self.analysis.progress(), width));
    }

    /// Prints the report, of as much as there is even if tracing failed.
    fn finish(mut self, last: Result<Vec<Event>>) -> Result<Exit> {
        let ended = last.map(|events| self.take(events));
        self.say("");
        let report = self.analysis.finish(&Flaws::default());
        let exit = output::report(&report, &self.flags.output, self.flags.captures_to_stdout())?;
        if self.capture_failed {
            console::say("error: the capture is incomplete; the report above is whole");
        }
        ended.map(|()| {
            if self.capture_failed {
                Exit::Error
            } else {
                exit
            }
        })
    }
}

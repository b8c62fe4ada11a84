//! Where the events go: the capture, the analysis and the terminal.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::Result;

use super::{args::Results, console, exit::Exit, output};
use crate::captures::Writer;
use throttletrace_core::{
    analysis::Analysis,
    capture::Flaws,
    event::{Event, Step},
    render::{self, WIDTH},
    report::Experiment,
};

pub struct Sink<'a> {
    flags: &'a Results,
    capture: Option<Writer>,
    analysis: Analysis,
    shows_status: bool,
    capture_failed: bool,
    only_captures: bool,
    pub reader_left: bool,
}

impl<'a> Sink<'a> {
    /// `only_captures` is for the plugin's pod: in its log, a message could land inside a long record.
    pub fn new(flags: &'a Results, only_captures: bool) -> Result<Self> {
        let capture = flags
            .capture
            .as_ref()
            .map(|path| Writer::create(path, flags.output.force))
            .transpose()?;
        // On one terminal, a status line would break into the capture's lines.
        let shares_terminal = flags.captures_to_stdout() && io::stdout().is_terminal();
        let shows_status = io::stderr().is_terminal() && !shares_terminal;
        Ok(Self {
            flags,
            capture,
            analysis: flags.output.analysis(),
            shows_status,
            capture_failed: false,
            only_captures,
            reader_left: false,
        })
    }

    /// Uses no escape codes, so that it suits any terminal.
    fn set_status(&self, line: impl FnOnce(usize) -> String) {
        if self.shows_status {
            let size = terminal_size::terminal_size_of(io::stderr());
            let width = size.map_or(80, |(columns, _)| WIDTH.min(columns.0.into())) - 1;
            let _ = io::stderr().write_all(format!("\r{:width$}\r", line(width)).as_bytes());
        }
    }

    #[cfg(target_os = "linux")]
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    pub fn say(&self, text: &str) {
        self.set_status(|_| String::new());
        console::say(text);
    }

    pub fn take(&mut self, events: Vec<Event>) {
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
            let begins_a_phase = matches!(event, Event::Experiment(Step::Began { .. }));
            let failures = self.analysis.push(event);
            let experiment = begins_a_phase.then(|| self.analysis.experiment()).flatten();
            let progress = experiment.as_ref().and_then(render::experiment::progress);
            let lines = failures.iter().map(render::failure).chain(progress);
            lines
                .filter(|_| !self.only_captures)
                .for_each(|line| self.say(&line));
        }
        self.set_status(|width| render::status(&self.analysis.progress(), width));
    }

    /// Prints the report, of as much as there is even if tracing failed.
    pub fn finish(mut self, last: Result<Vec<Event>>, flaws: &Flaws) -> Result<Exit> {
        let ended = last.map(|events| self.take(events));
        if self.only_captures {
            return ended.map(|()| Exit::Done);
        }
        self.say("");
        let report = self.analysis.finish(flaws);
        let went_wrong = report
            .experiment
            .as_ref()
            .is_some_and(Experiment::went_wrong);
        let exit = output::report(report, &self.flags.output, self.flags.captures_to_stdout());
        if self.capture_failed {
            console::say("error: the capture is incomplete; the report above is whole");
        }
        // Why tracing failed comes before what the report could not judge.
        let exit = ended.and(exit)?;
        Ok(if self.capture_failed || went_wrong {
            Exit::Error
        } else {
            exit
        })
    }
}

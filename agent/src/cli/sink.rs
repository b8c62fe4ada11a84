//! Where the events go: the capture, the analysis and the terminal. A workload has a stream of them
//! from each node.

use std::{
    io::{self, ErrorKind, IsTerminal, Write},
    path::Path,
};

use anyhow::Result;

use super::{args::Results, console, exit::Exit, output};
use crate::captures::Writer;
use throttletrace_core::{
    analysis::{Analysis, Progress, workload},
    capture::Flaws,
    event::{Event, Step},
    render::{self, WIDTH},
    report::Experiment,
};

struct Stream {
    capture: Option<Writer>,
    analysis: Analysis,
    flaws: Flaws,
}

pub struct Sink<'a> {
    pub flags: &'a Results,
    streams: Vec<Stream>,
    shows_status: bool,
    capture_failed: bool,
    only_captures: bool,
    pub reader_left: bool,
}

impl<'a> Sink<'a> {
    /// `only_captures` is for the plugin's pod: in its log, a message could land inside a long record.
    pub fn new(flags: &'a Results, only_captures: bool) -> Self {
        // On one terminal, a status line would break into the capture's lines.
        let shares_terminal = flags.captures_to_stdout() && io::stdout().is_terminal();
        Self {
            flags,
            streams: Vec::new(),
            shows_status: io::stderr().is_terminal() && !shares_terminal,
            capture_failed: false,
            only_captures,
            reader_left: false,
        }
    }

    /// Adds a stream. They are numbered from 0.
    pub fn open(&mut self, capture: Option<&Path>) -> Result<()> {
        let capture = capture.map(|path| Writer::create(path, self.flags.output.force));
        self.streams.push(Stream {
            capture: capture.transpose()?,
            analysis: self.flags.output.analysis(),
            flaws: Flaws::default(),
        });
        Ok(())
    }

    /// Uses no escape codes, so that it suits any terminal.
    fn set_status(&self, line: impl FnOnce(usize) -> String) {
        if self.shows_status && !self.streams.is_empty() {
            let size = terminal_size::terminal_size_of(io::stderr());
            let width = size.map_or(80, |(columns, _)| WIDTH.min(columns.0.into())) - 1;
            let _ = io::stderr().write_all(format!("\r{:width$}\r", line(width)).as_bytes());
        }
    }

    pub fn say(&self, text: &str) {
        self.set_status(|_| String::new());
        console::say(text);
    }

    #[cfg(target_os = "linux")]
    pub fn analysis(&self) -> Option<&Analysis> {
        self.streams.first().map(|it| &it.analysis)
    }

    #[cfg(target_os = "linux")]
    pub fn take(&mut self, events: Vec<Event>) {
        self.take_from(0, events);
    }

    pub fn take_from(&mut self, stream: usize, events: Vec<Event>) {
        let Some(Stream {
            capture, analysis, ..
        }) = self.streams.get_mut(stream)
        else {
            return;
        };
        let mut lines = Vec::new();
        if let Some(Err(error)) = capture.as_mut().map(|capture| capture.write(&events)) {
            *capture = None;
            self.reader_left = error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe);
            if !self.reader_left {
                self.capture_failed = true;
                lines.push(format!("error: {error:#}"));
                lines.push("Tracing goes on, and what was written still opens. Free some space, or use another disk.".into());
            }
        }
        for event in events {
            let begins_a_phase = matches!(event, Event::Experiment(Step::Began { .. }));
            let failures = analysis.push(event);
            let experiment = begins_a_phase.then(|| analysis.experiment()).flatten();
            let progress = experiment.as_ref().and_then(render::experiment::progress);
            let news = failures.iter().map(render::failure).chain(progress);
            lines.extend(news.filter(|_| !self.only_captures));
        }
        lines.iter().for_each(|line| self.say(line));
        self.set_status(|width| {
            let each = self.streams.iter().map(|it| it.analysis.progress());
            render::status(&each.fold(Progress::default(), Progress::beside), width)
        });
    }

    pub fn note_flaws(&mut self, stream: usize, flaws: &Flaws) {
        if let Some(stream) = self.streams.get_mut(stream) {
            stream.flaws.clone_from(flaws);
        }
    }

    /// Prints the report, of as much as there is even if tracing failed.
    pub fn finish(self, traced: Result<()>) -> Result<Exit> {
        if self.only_captures {
            return traced.map(|()| Exit::Done);
        }
        self.say("");
        let reports = self.streams.into_iter();
        let report = workload::join(reports.map(|it| it.analysis.finish(&it.flaws)).collect())?;
        let went_wrong = report
            .experiment
            .as_ref()
            .is_some_and(Experiment::went_wrong);
        let exit = output::report(
            report,
            &(),
            &self.flags.output,
            self.flags.captures_to_stdout(),
        );
        if self.capture_failed {
            console::say("error: the capture is incomplete; the report above is whole");
        }
        // Why tracing failed comes before what the report could not judge.
        let exit = traced.and(exit)?;
        Ok(if self.capture_failed || went_wrong {
            Exit::Error
        } else {
            exit
        })
    }
}

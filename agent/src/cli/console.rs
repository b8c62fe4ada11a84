//! Standard error. A closed stream must not end tracing, so failed writes are let go.

use std::{io::Write, sync::OnceLock};

use throttletrace_core::{escape::printable, event::Reach};

static REACH: OnceLock<Reach> = OnceLock::new();

/// From now on, the commands that an error suggests go to the cluster that the user named.
pub fn reach(reach: Reach) {
    REACH.get_or_init(|| reach);
}

pub fn say(text: &str) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// What is said of Ctrl-C as a trace begins.
pub fn ctrl_c(changes_a_limit: bool) -> &'static str {
    match changes_a_limit {
        true => "Ctrl-C puts the limit back and prints the report.",
        false => "Ctrl-C stops and prints the report.",
    }
}

/// The first line says what failed and why; the rest say what to do.
pub fn error(error: &anyhow::Error) {
    let text = REACH
        .get()
        .cloned()
        .unwrap_or_default()
        .within(&format!("{error:#}"));
    let lines: Vec<String> = text.lines().map(printable).collect();
    say(&format!("error: {}", lines.join("\n")));
}

struct Logger;

impl log::Log for Logger {
    /// aya's own debug output runs to thousands of lines.
    fn enabled(&self, about: &log::Metadata<'_>) -> bool {
        about.target().starts_with("throttletrace") || about.level() <= log::Level::Warn
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            say(&format!("[{}] {}", record.target(), record.args()));
        }
    }

    fn flush(&self) {}
}

pub fn start_logging(verbose: bool) {
    if verbose && log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}

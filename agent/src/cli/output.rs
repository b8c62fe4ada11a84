//! Prints a report as the flags ask, and gives the exit status.

use std::{
    env,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{
    args::{Output, Results, Specs},
    console,
    exit::Exit,
    files::OutFile,
    gate,
};
use crate::captures::Writer;
use throttletrace_core::{
    analysis::{Analysis, advice},
    escape::printable,
    render,
    report::Report,
};

/// Makes the text of the file at a path, and remarks on it.
type Render = fn(&Report, &Path) -> Result<(String, Vec<String>)>;

fn page(report: &Report, _: &Path) -> Result<(String, Vec<String>)> {
    Ok((render::html(report)?, Vec::new()))
}

fn patch(report: &Report, path: &Path) -> Result<(String, Vec<String>)> {
    let mut patch = render::patch(report, &path.to_string_lossy());
    let to_apply = patch
        .to_apply
        .map(|(how, command)| format!("{how} {command}"));
    patch.remarks.extend(to_apply);
    Ok((patch.json, patch.remarks))
}

pub type Input<'a> = (&'static str, &'a Path);

fn spare<'a, 'b>(
    outputs: impl Iterator<Item = OutFile<'a>>,
    inputs: impl IntoIterator<Item = Input<'b>>,
) -> Result<()> {
    let outputs = Vec::from_iter(outputs.filter(|file| file.path != Path::new("-")));
    for (what, path) in inputs {
        // The shell may have opened a file for it.
        let path = if path == Path::new("-") {
            Path::new("/dev/stdin")
        } else {
            path
        };
        for file in &outputs {
            file.check_is_not(path, what)?;
        }
    }
    Ok(())
}

impl Specs {
    pub fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        (self.files.iter()).map(|file| ("the file of --pod-spec", file.as_path()))
    }
}

impl Results {
    /// Fails early for a file that would be refused.
    pub fn check(&self) -> Result<()> {
        self.output.check(self.capture.as_deref())?;
        self.capture
            .as_ref()
            .map_or(Ok(()), |path| Writer::check(path, self.output.force))
    }

    /// As [`Output::spare`], with the capture among what is written.
    pub fn spare<'a>(&self, inputs: impl IntoIterator<Item = Input<'a>>) -> Result<()> {
        let (flag, force) = ("--capture", self.output.force);
        let capture = self
            .capture
            .as_deref()
            .map(|path| OutFile { flag, path, force });
        let files = self.output.files().into_iter().map(|(file, _)| file);
        spare(files.chain(capture), inputs)
    }

    /// Spares the file that is `given`, and those that kubectl would read.
    pub fn spare_kubeconfig(&self, given: Option<&Path>) -> Result<()> {
        let listed = env::var_os("KUBECONFIG").unwrap_or_default();
        // Not `home_dir`: with no HOME it looks the user up, which can crash a static C library.
        let home = env::var_os(if cfg!(windows) { "USERPROFILE" } else { "HOME" });
        let usual = home.map(|home| Path::new(&home).join(".kube/config"));
        let files = Vec::from_iter(env::split_paths(&listed).chain(usual));
        let files = files.iter().map(PathBuf::as_path).chain(given);
        self.spare(files.map(|file| ("the kubeconfig", file)))
    }
}

impl Output {
    /// The files that are to be written beside the report.
    fn files(&self) -> Vec<(OutFile<'_>, Render)> {
        let all: [(_, _, Render); _] = [
            ("--html", &self.html, page),
            ("--patch", &self.patch, patch),
        ];
        let wanted = all.into_iter().filter_map(|(flag, path, render)| {
            let (path, force) = (path.as_deref()?, self.force);
            Some((OutFile { flag, path, force }, render))
        });
        wanted.collect()
    }

    /// Fails early for a file that would be refused, so that no trace is lost to a bad path.
    pub fn check(&self, capture: Option<&Path>) -> Result<()> {
        let mut taken = Vec::from_iter(capture.map(|path| (path, "the capture".to_owned())));
        for (file, _) in self.files() {
            for (path, what) in &taken {
                file.check_is_not(path, what)?;
            }
            file.check()?;
            taken.push((file.path, format!("the file of {}", file.flag)));
        }
        Ok(())
    }

    /// Fails if a file that is to be written is one that is read. Each comes with its name.
    pub fn spare<'a>(&self, inputs: impl IntoIterator<Item = Input<'a>>) -> Result<()> {
        spare(self.files().into_iter().map(|(file, _)| file), inputs)
    }

    pub fn analysis(&self) -> Analysis {
        match self.html {
            Some(_) => Analysis::with_timeline(),
            None => Analysis::default(),
        }
    }
}

/// A reader that has had enough, such as `head`, is no error.
pub fn print(mut out: impl Write, text: &str) -> Result<()> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the report"),
    }
}

fn print_report(
    report: &Report,
    beside: &impl Serialize,
    flags: &Output,
    to_stderr: bool,
) -> Result<()> {
    let text = match flags.details {
        true => render::text,
        false => render::brief,
    };
    if flags.json {
        print(
            std::io::stdout(),
            &render::json::report_and(report, beside)?,
        )
    } else if to_stderr {
        print(anstream::stderr(), &text(report))
    } else {
        print(anstream::stdout(), &text(report))
    }
}

/// Returns whether all were written. One that fails does not stop the others.
fn write_files(report: &Report, flags: &Output) -> bool {
    let mut all_written = true;
    for (file, render) in flags.files() {
        let made = render(report, file.path);
        match made.and_then(|(text, remarks)| file.write(&text).map(|()| remarks)) {
            Ok(remarks) => {
                let wrote = format!("Wrote {}.", file.path.display());
                for line in [wrote].iter().chain(&remarks) {
                    console::say(&printable(line));
                }
            }
            Err(error) => {
                console::error(&error);
                all_written = false;
            }
        }
    }
    all_written
}

/// The JSON has the fields of `beside` too.
pub fn report(
    mut report: Report,
    beside: &impl Serialize,
    flags: &Output,
    to_stderr: bool,
) -> Result<Exit> {
    advice::ask(&mut report, &flags.what_if);
    let printed = print_report(&report, beside, flags, to_stderr);
    let all_written = write_files(&report, flags);
    printed?;
    match all_written {
        true => gate::exit(&report, &flags.fail_on),
        false => Ok(Exit::Error),
    }
}
